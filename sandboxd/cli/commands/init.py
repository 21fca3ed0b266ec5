"""Set sandboxd up on this machine, and start the server.

It asks for API keys, a repository and what agents may reach, and proposes a set-up command, an image and
databases from the repository's files. Keys are kept in the data directory with mode 0600 and never enter a
sandbox. Run it again to add a key or a repository; the rest stays.

Example:
  sandboxd init
  sandboxd init --yes --repo acme/shop --allow public
"""

import getpass
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandboxd.checkouts import checkout
from sandboxd.cli.commands import doctor
from sandboxd.cli.commands.project import _proposal, _settings, _submodules
from sandboxd.cli.local import background, files
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.client import Client, Project, discovery
from sandboxd.errors import Invalid, Problem

if TYPE_CHECKING:
    from sandboxd.client.client import ProjectOptions


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--yes", action="store_true", help="ask nothing: take the keys in the environment, and each default"
    )
    parser.add_argument("--repo", help="owner/name on GitHub, or a git URL (default: this checkout's)")
    parser.add_argument("--setup", metavar="COMMAND", help="run in each new checkout (default: from the lock file)")
    parser.add_argument("--image", help="the image of its sandboxes (default: one that has its language's tools)")
    parser.add_argument("--allow", action="append", metavar="HOST", help="let agents reach this host, or `public`")
    parser.add_argument("--port", type=int, metavar="N", help="the server's port")


def run(args: Namespace) -> None:
    from sandboxd.config import load
    from sandboxd.models.catalog import Catalog
    from sandboxd.server import datadir

    data = Path(discovery.data_dir())
    terminal.note(f"{doctor.KEYS_OR_LOGINS}\n")
    reconfigured = _configure(data, args)
    here = checkout.find(os.getcwd())
    repo = _ask_repository(args, own := _settings.remote_of(here))
    harnesses = [one for one in Catalog(load(data / "config.toml")).providers() if one.upstream]
    terminal.note("")
    for one in harnesses:
        terminal.note(
            f"{one.name:<8}{f'runs {one.default_model}' if one.available else f'has no key for {one.upstream}'}"
        )

    pid = None
    if client := background.local_client():
        terminal.note(f"\nThe server already runs at {client.url}. `kill {datadir.holder(data)}` stops it.")
        if reconfigured:
            terminal.note("It has not read the new configuration: stop it, and run `sandboxd init --yes`.")
    else:
        client, pid = background.start(data / "server.log")
        terminal.note(f"\nThe server runs at {client.url}, and logs to {data / 'server.log'}. `kill {pid}` stops it.")
    if (elsewhere := discovery.find()[0]) != client.url:
        terminal.note(f"Commands still go to {elsewhere}: unset SANDBOXD_URL, or run `sandboxd login --forget`.")
    root = Path(here.root) if here and repo == own else None
    project = _save_project(client, args, repo, root) if repo else None
    faults = [check for check in client.get("/doctor")["items"] if check["status"] == "failed"]
    for fault in faults:
        terminal.note(f"To fix ({fault['name']}): {fault['detail']}")
    result = {
        "url": client.url,
        "pid": pid,
        "project": project.raw if project else None,
        "harnesses": [one.name for one in harnesses if one.available],
        "faults": faults,
    }
    terminal.show(args, result, f'Next: {"sandboxd doctor, then " * bool(faults)}sandboxd run "TASK"')


def _configure(data: Path, args: Namespace) -> bool:
    """Writes the keys and the configuration, and says whether the configuration changed."""
    import tomlkit

    from sandboxd.config import load
    from sandboxd.models.upstreams import VENDORS

    path = data / "config.toml"
    if path.exists():
        load(path)  # A faulty file is reported, not rewritten.
    before = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    document: Any = tomlkit.parse(before)
    if args.port is not None:
        document.setdefault("server", {})["port"] = args.port
    secrets = [(["upstreams", name], "api_key", vendor.variable) for name, vendor in VENDORS.items()]
    for sections, prefix, variable in [*secrets, (["github"], "token", "GITHUB_TOKEN")]:
        table = document
        for name in sections:
            table = table.get(name, {})
        if not (
            secret := _ask_secret(variable, kept=f"{prefix}_env" in table or f"{prefix}_file" in table, yes=args.yes)
        ):
            continue
        files.replace(data / "keys" / sections[-1], secret.encode(), private=True)
        table = document
        for name in sections:
            table = table.setdefault(name, {})
        table[f"{prefix}_file"] = str(data / "keys" / sections[-1])
    files.replace(path, tomlkit.dumps(document).encode())
    return tomlkit.dumps(document) != before


def _ask_secret(variable: str, *, kept: bool, yes: bool) -> str:
    found = "" if kept else os.environ.get(variable, "").strip()
    if yes:
        return found
    default = "keeps the present one" if kept else "takes the one in your environment, - skips" if found else "skips"
    question = f"{variable}{', for private repositories' * (variable == 'GITHUB_TOKEN')} (Enter {default}):"
    answer = getpass.getpass(f"{question} ").strip() if sys.stdin.isatty() else inputs.ask(question)
    return "" if answer == "-" else answer or found


def _answer(args: Namespace, given: str | None, question: str, default: str) -> str:
    chosen = given if given is not None else default if args.yes else inputs.ask(question, default)
    return "" if chosen in ("-", "nothing") else chosen


def _ask_repository(args: Namespace, own: str | None) -> str:
    repo = _answer(args, args.repo, "Repository (owner/name or a git URL, - for none):", own or "-")
    if not repo and (args.setup or args.allow or args.image):
        raise Invalid("usage", "--setup, --image and --allow need a repository; name it with --repo")
    return repo


def _ask_settings(args: Namespace, proposal: "_proposal.Proposal") -> "ProjectOptions":
    image = args.image
    if proposal["image"]:
        image = _answer(args, image, "Image (- for sandboxd's own):", proposal["image"])
    setup = _answer(args, args.setup, "Set-up command (- for none):", proposal["setup"] or "-")
    services = proposal["services"]
    if services:
        listed = ", ".join(f"{name} ({service['image']})" for name, service in services.items())
        if _answer(args, None, f"Run {listed} beside each sandbox (yes or no)?", "yes").lower() not in ("y", "yes"):
            services = {}
    if proposal["hosts"]:
        hosts = " ".join(proposal["hosts"])
        terminal.note(f"Set-up installs the packages. To add others, agents would need to reach: {hosts}")
    given = args.allow and " ".join(args.allow)
    reach = _answer(args, given, "What may agents reach (nothing, hosts, or public):", "nothing")
    return {"image": image or None, "setup": setup or None, "services": services, "egress": _settings.hosts([reach])}


def _save_project(client: Client, args: Namespace, repo: str, root: Path | None) -> Project:
    """Adds the project, unless it is there. `root` is a checkout of its repository."""
    if project := next(client.projects(repo=repo), None):
        terminal.note(f"The project {project.name} stays as it is; `sandboxd project set` changes it.")
        return project
    proposal, private = _proposal.from_checkout(root) if root else _proposal.nothing(), []
    try:
        private = _submodules.private(client, {"repo": repo})
        proposal = proposal if root else _proposal.from_server(client, repo)
    except Problem as problem:  # The rest of the set-up is worth keeping.
        terminal.note(f"To fix (repository): {problem.message}")
    project = _submodules.add_project(client, _ask_settings(args, proposal) | {"repo": repo}, private, yes=args.yes)
    terminal.note(f"Added the project {project.name}.\n{_settings.describe(client, project)}")
    return project

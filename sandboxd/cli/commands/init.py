"""Set sandboxd up on this machine, and start the server.

It asks for API keys, a repository and what agents may reach. Keys are kept in the data directory with
mode 0600 and never enter a sandbox. Run it again to add a key or a repository; the rest stays.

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
from sandboxd.cli.commands.project import _settings, _submodules
from sandboxd.cli.local import background, files
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.client import Client, Project, discovery
from sandboxd.errors import Invalid, Problem

if TYPE_CHECKING:
    from sandboxd.client.client import ProjectOptions

# The first lock file of each language that a checkout has decides that language's step.
_INSTALLS = (
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
    },
    {
        "uv.lock": "pip install uv && uv sync --frozen",
        "poetry.lock": "pip install poetry && poetry install",
        "Pipfile.lock": "pip install pipenv && pipenv sync --dev",
        "requirements.txt": "pip install -r requirements.txt",
    },
)
_NEED_AN_IMAGE = {"go.sum": "go mod download", "Cargo.lock": "cargo fetch --locked", "Gemfile.lock": "bundle install"}


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--yes", action="store_true", help="ask nothing: take the keys in the environment, and each default"
    )
    parser.add_argument("--repo", help="owner/name on GitHub, or a git URL (default: this checkout's)")
    parser.add_argument("--setup", metavar="COMMAND", help="run in each new checkout (default: from the lock file)")
    parser.add_argument("--allow", action="append", metavar="HOST", help="let agents reach this host, or `public`")
    parser.add_argument("--port", type=int, metavar="N", help="the server's port")


def run(args: Namespace) -> None:
    from sandboxd.config import load
    from sandboxd.models.catalog import Catalog
    from sandboxd.server import datadir

    data = Path(discovery.data_dir())
    terminal.note(f"{doctor.KEYS_OR_LOGINS}\n")
    reconfigured = _configure(data, args)
    settings = _ask_project(args)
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
    project = _save_project(client, settings, yes=args.yes) if settings else None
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


def _ask_project(args: Namespace) -> "ProjectOptions | None":
    def answer(given: str | None, question: str, default: str) -> str:
        chosen = given if given is not None else default if args.yes else inputs.ask(question, default)
        return "" if chosen in ("-", "nothing") else chosen

    here = checkout.find(os.getcwd())
    own = _settings.remote_of(here)
    if not (repo := answer(args.repo, "Repository (owner/name or a git URL, - for none):", own or "-")):
        if args.setup or args.allow:
            raise Invalid("usage", "--setup and --allow need a repository; name it with --repo")
        return None
    proposed = propose_setup(Path(here.root)) if here and repo == own else ""
    setup = answer(args.setup, "Set-up command (- for none):", proposed or "-")
    reach = answer(args.allow and " ".join(args.allow), "What may agents reach (nothing, hosts, or public):", "nothing")
    return {"repo": repo, "setup": setup or None, "egress": _settings.hosts([reach])}


def propose_setup(root: Path) -> str:
    for lock, command in _NEED_AN_IMAGE.items():
        if (root / lock).exists():
            terminal.note(f"{lock} calls for `{command}`, which needs an image with that tool: `project set --image`.")
    steps = (next((step for lock, step in language.items() if (root / lock).exists()), "") for language in _INSTALLS)
    return " && ".join(filter(None, steps))


def _save_project(client: Client, settings: "ProjectOptions", *, yes: bool) -> Project:
    if project := next(client.projects(repo=settings["repo"]), None):
        terminal.note(f"The project {project.name} stays as it is; `sandboxd project set` changes it.")
        return project
    try:
        proposed = _submodules.private(client, settings)
    except Problem as problem:  # The rest of the set-up is worth keeping.
        terminal.note(f"To fix (repository): {problem.message}")
        proposed = []
    project = _submodules.add_project(client, settings, proposed, yes=yes)
    terminal.note(f"Added the project {project.name}.")
    return project

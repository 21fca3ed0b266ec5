"""Add a project: a repository, with its set-up command and what its agents may reach.

It checks that the server can read the repository, and asks about each private submodule.

Example:
  sandboxd project add acme/shop --setup "npm ci" --allow registry.example.test
  sandboxd project add acme/shop --detect
"""

import os
from argparse import ArgumentParser, Namespace

from sandboxd.checkouts import checkout
from sandboxd.cli import connect
from sandboxd.cli.commands.project import _proposal, _services, _settings, _submodules
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "repo", nargs="?", metavar="REPO", help="owner/name on GitHub, or a git URL (default: this checkout's)"
    )
    _settings.add_options(parser)
    parser.add_argument(
        "--detect", action="store_true", help="take the set-up command, image and databases that `init` would propose"
    )
    parser.add_argument("--yes", action="store_true", help="allow every private submodule that it finds")


def run(args: Namespace) -> None:
    repo = _settings.remote_of(checkout.find(os.getcwd())) if args.repo in (None, ".") else args.repo
    if not repo:
        raise Invalid("usage", "this folder is not a checkout with a remote; name the repository")
    client, settings = connect(), _settings.given(args) | {"repo": repo, "egress": _settings.hosts(args.allow)}
    found = _proposal.from_server(client, repo) if args.detect else _proposal.nothing()
    settings.setdefault("setup", found["setup"])
    settings.setdefault("image", found["image"])
    services = found["services"] | _services.services(args, found["services"])
    settings |= {"env": _services.variables(args), "services": services}
    settings["delegates_to"] = args.delegate_to
    if args.mcp:
        settings["mcp"] = args.mcp
    project = _submodules.add_project(client, settings, _submodules.private(client, settings), yes=args.yes)
    terminal.show(args, project.raw, _settings.describe(client, project))

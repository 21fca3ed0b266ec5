"""Add a project: a repository, with its set-up command and what its agents may reach.

Example:
  sandboxd project add acme/shop --setup "npm ci" --allow registry.example.test
"""

import os
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, terminal
from sandboxd.cli.commands.project import _settings
from sandboxd.client import checkout
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "repo", nargs="?", metavar="REPO", help="owner/name on GitHub, or a git URL (default: this checkout's)"
    )
    _settings.add_options(parser)


def run(args: Namespace) -> None:
    repo = _settings.remote_of(checkout.find(os.getcwd())) if args.repo in (None, ".") else args.repo
    if not repo:
        raise Invalid("usage", "this folder is not a checkout with a remote; name the repository")
    project = connect().add_project(**_settings.given(args), repo=repo, egress=_settings.hosts(args.allow))
    terminal.show(args, project.raw, _settings.describe(project))

"""Build the image that a project's devcontainer.json describes, with its features.

It runs the default branch's build steps as root on this machine's Docker engine, with that engine's network. They get
none of this machine's variables or registry logins. It needs the `devcontainer` command, from npm's @devcontainers/cli.

Example:
  sandboxd project build shop
  sandboxd project build shop --push registry.example.test/acme --platform linux/amd64
"""

import re
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.project import _settings
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("project", metavar="NAME")
    add("--push", metavar="REGISTRY", help="push it under this registry and path, for a cluster or another engine")
    add("--platform", metavar="OS/ARCH", help="linux/amd64 or linux/arm64; default: the engine's own")
    add("--network", metavar="NAME", help="the network of the build's steps, such as host or none")
    add("--proxy", action="store_true", help="give the build this machine's proxy variables")
    add("--parent", action="append", metavar="IMAGE", help="a private or local image that the build may use")
    add("--fresh", action="store_true", help="run every step again")
    add("--verbose", action="store_true", help="show all of the builder's output")


def run(args: Namespace) -> None:
    def progress(line: str) -> None:
        if args.verbose:
            terminal.note(line)
        elif step := re.search(r"Step (\d+/\d+ : (?:RUN|FROM) .*)|#\d+ (\[.* \d+/\d+\] (?:RUN|FROM) .*)", line):
            terminal.note(f"  {terminal.line(step[1] or step[2], 100)}")

    client = connect()
    project = client.build_project(
        args.project,
        push=args.push,
        platform=args.platform,
        network=args.network,
        proxy=args.proxy,
        fresh=args.fresh,
        parents=args.parent or (),
        progress=progress,
    )
    terminal.show(args, project.raw, _settings.describe(client, project))

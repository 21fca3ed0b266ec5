"""List the services beside a sandbox, with their states.

Example:
  sandboxd sandbox services 52be
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.sandbox import _access
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    _access.add_optional_id(parser)


def run(args: Namespace) -> None:
    services = _access.named_or_own(connect(), args.id).services()
    if args.json:
        terminal.print_json([service.raw for service in services])
    elif services:
        rows = ((one.name, one.state, ",".join(map(str, one.ports)), one.image, one.detail) for one in services)
        terminal.table(("NAME", "STATUS", "PORTS", "IMAGE", "DETAIL"), rows)
    else:
        terminal.note("No services. A project gets one with `sandboxd project set PROJECT --service NAME=IMAGE`.")

"""Copy a file or a folder into or out of a sandbox.

One side is ID:PATH, where ID is a sandbox or a thread in it, and PATH starts at the workspace.
The copy goes into DESTINATION if that is a folder or ends in /, and otherwise gets that name.
SOURCE/. copies a folder's contents only.

Example:
  sandboxd sandbox cp 52be:dist ./dist
  sandboxd sandbox cp data.csv 52be:fixtures/
"""

import re
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.sandbox import _access
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("destination", metavar="DESTINATION")


def run(args: Namespace) -> None:
    from sandboxd.client import access

    source, destination = (re.fullmatch(r"([\w-]+):(.*)", path, re.DOTALL) for path in (args.source, args.destination))
    client = connect()
    if source and not destination:
        access.download(client, _access.sandbox_id(client, source[1]), source[2] or ".", args.destination)
    elif destination and not source:
        access.upload(client, _access.sandbox_id(client, destination[1]), args.source, destination[2] or ".")
    else:
        raise Invalid("usage", "exactly one side must be ID:PATH; start a local name that has a colon with ./")
    terminal.show(args, {"source": args.source, "destination": args.destination}, "")

"""List the harnesses, with the default model of each and whether it can run here.

Example:
  sandboxd provider list
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def run(args: Namespace) -> None:
    providers = list(connect().pages("/providers"))
    if args.json:
        terminal.print_json(providers)
        return
    rows = (
        (one["name"], one["default_model"], "yes" if one["available"] else f"no: {one['detail']}") for one in providers
    )
    terminal.table(("PROVIDER", "DEFAULT MODEL", "READY"), rows)

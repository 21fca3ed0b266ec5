"""Set a user's or a project's quota.

Example:
  sandboxd quota set --user ada --sandboxes 8 --monthly-usd 500
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import inputs, scopes
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    scopes.add_options(parser, everyone=False)
    parser.add_argument("--sandboxes", type=int, metavar="N", help="sandboxes awake at once; more wait in line")
    parser.add_argument("--monthly-usd", type=inputs.dollars, metavar="USD", help="spend in a calendar month (UTC)")
    parser.add_argument("--storage", metavar="SIZE", help="a user's volumes, logs and saved work, such as 200GiB")
    parser.add_argument("--reset", action="store_true", help="what is not given goes back to the server's default")


def run(args: Namespace) -> None:
    given = {"sandboxes": args.sandboxes, "monthly_usd": args.monthly_usd, "storage_bytes": args.storage}
    change = {name: value for name, value in given.items() if value is not None or args.reset}
    if not change:
        raise Invalid("usage", "give --sandboxes, --monthly-usd, --storage or --reset")
    quota = connect().request("PATCH", "/quotas", body=scopes.given(args) | change)
    text = f"{scopes.name(quota)}: {scopes.sandboxes(quota)} sandboxes awake, {scopes.spend(quota)} spent this month"
    terminal.show(args, quota, f"{text}, {scopes.storage(quota)} stored" if args.storage else text)

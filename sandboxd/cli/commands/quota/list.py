"""Show each quota, how much of it is used, and what is paused.

Example:
  sandboxd quota list
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.options import scopes
from sandboxd.cli.output import terminal


def run(args: Namespace) -> None:
    quotas = connect().get("/quotas")["items"]
    if args.json:
        return terminal.print_json(quotas)
    rows = (
        (
            scopes.name(quota),
            quota["name"] and scopes.sandboxes(quota),
            quota["name"] and scopes.spend(quota),
            scopes.storage(quota),
            quota["paused_by"],
        )
        for quota in quotas
        if quota["name"] or quota["paused_by"]
    )
    terminal.table(("FOR", "SANDBOXES", "THIS MONTH", "STORAGE", "PAUSED BY"), rows)

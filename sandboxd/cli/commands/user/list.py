"""List the users.

Example:
  sandboxd user list
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def run(args: Namespace) -> None:
    users = list(connect().pages("/users"))
    if args.json:
        return terminal.print_json(users)
    rows = (
        (
            user["name"],
            user["role"] + (", reads transcripts" if user["reads_transcripts"] else ""),
            "disabled" if user["disabled"] else "enabled",
            "sign-in" if user["sign_in"] else "added",
            ",".join(user["projects"]),
        )
        for user in users
    )
    terminal.table(("NAME", "ROLE", "STATE", "FROM", "PROJECTS"), rows)

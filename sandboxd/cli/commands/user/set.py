"""Change a user's role, or disable or enable them.

Disabling revokes their tokens, removes their machines and stops their trees. Their work is kept.

Example:
  sandboxd user set ada --disable
"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the user")
    parser.add_argument("--role", choices=("member", "operator", "admin"), help="their new role")
    parser.add_argument("--transcripts", action=BooleanOptionalAction, help="an operator's grant to read transcripts")
    state = parser.add_mutually_exclusive_group()
    state.add_argument("--disable", dest="disabled", action="store_const", const=True, help="end their access")
    state.add_argument("--enable", dest="disabled", action="store_const", const=False, help="they need a new token")


def run(args: Namespace) -> None:
    change = {"role": args.role, "reads_transcripts": args.transcripts, "disabled": args.disabled}
    if all(value is None for value in change.values()):
        raise Invalid("usage", "say what to change; see `sandboxd user set --help`")
    user = connect().request("PATCH", "/users/{}", args.name, body=change)
    terminal.show(args, user, f"{user['name']} ({user['role']}) is {'disabled' if user['disabled'] else 'enabled'}.")

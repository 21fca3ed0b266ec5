"""Show what a project's set-up last made, or why it failed.

The exit status is 1 if it failed.

Example:
  sandboxd project environment shop --log
  sandboxd project environment shop --reset
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, exits
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--log", action="store_true", help="print what set-up printed")
    choice.add_argument("--reset", action="store_true", help="drop its environments, so that set-up runs from nothing")


def run(args: Namespace) -> int:
    client = connect()
    if args.reset:
        client.reset_environment(args.project)
    found = client.environment(args.project)
    if found.state == "none":
        summary = "There is no environment. If the project has a set-up command, its next sandbox builds one."
    else:
        summary = f"{found.state}: {found.ref} at {str(found.commit)[:12]}, begun {str(found.created_at)[:19]}Z"
    if args.log and not args.json:
        terminal.say(found.log)
        terminal.note(summary)
    else:
        terminal.show(args, found.raw, f"{summary}\n{found.detail or ''}".strip())
    return exits.FAILED if found.state == "failed" else exits.OK

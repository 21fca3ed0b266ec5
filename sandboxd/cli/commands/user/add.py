"""Add a user. Then give them a token with `sandboxd token create`.

Example:
  sandboxd user add ada --project shop
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="letters, digits and . _ @ + -")
    parser.add_argument("--role", choices=("member", "operator", "admin"), default="member", help="default: member")
    parser.add_argument("--transcripts", action="store_true", help="let an operator read every transcript")
    parser.add_argument(
        "--project", action="append", default=[], metavar="NAME", help="make them a member (repeatable)"
    )


def run(args: Namespace) -> None:
    client = connect()
    projects = [client.get("/projects/{}", name)["id"] for name in args.project]
    name = client.post("/users", name=args.name, role=args.role, reads_transcripts=args.transcripts)["name"]
    for project in projects:
        client.request("PUT", "/projects/{}/members/{}", project, name)
    text = f"Added {name} ({args.role}). Their token: sandboxd token create --user {name}"
    terminal.show(args, client.get("/users/{}", name), text)

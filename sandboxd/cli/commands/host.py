"""Join this machine as a sandbox, until Ctrl-C.

Local threads run here as you, with your own logins and the harnesses on your PATH, and start only in the folders that
you name. Nothing isolates them from the rest of your account. Only you can give this machine work.

Example:
  sandboxd host ~/src/shop
  sandboxd thread spawn --where local --provider claude --prompt "Why does the cart test fail?"
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folders", metavar="FOLDER", nargs="+", help="where threads may work; the first is the default")
    parser.add_argument("--name", help="how lists show this machine (default: its host name)")
    parser.add_argument("--bypass-permissions", action="store_true", help="harnesses ask before nothing that they do")
    parser.add_argument("--allow-http", action="store_true", help="trust the network to a server without TLS")


def run(args: Namespace) -> None:
    from sandboxd.cli.local import machine

    joined = machine.join(connect(), args.folders, args.name, args.bypass_permissions, args.allow_http)
    facts = joined.facts
    asks = "bypassed" if args.bypass_permissions else "your own settings; answer with `sandboxd thread permit`"
    lines = [
        f"{facts['name']} is sandbox {joined.id}. Ctrl-C ends it, and its threads' processes.",
        f"folders      {', '.join(facts['folders'])}",
        f"providers    {', '.join(facts['providers'])}",
        f"permissions  {asks}",
    ]
    terminal.show(args, {"id": joined.id, **facts}, "\n".join(lines))
    joined.become_runner()

"""Open the web console, signed in as you.

The link works once, for a minute. Where no browser can be opened, as over SSH, it is printed instead.

Example:
  sandboxd console
  sandboxd console 7f3a --print
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="open at this thread")
    parser.add_argument("--print", action="store_true", help="print the link, and open no browser")


def run(args: Namespace) -> None:
    import webbrowser
    from urllib.parse import urlsplit

    client = connect()
    view = f"threads/{client.thread(args.id).id}" if args.id else ""
    ticket = client.post("/console/tickets")
    on_this_machine = urlsplit(client.url).hostname in ("localhost", "127.0.0.1", "::1")
    base = (client.url if on_this_machine else ticket["public_url"] or client.url).rstrip("/")
    url = base + ticket["path"].replace("#", f"{view}#")
    if not (args.print or args.json) and webbrowser.open(url):
        terminal.note(f"Opened {base}/console/{view} in your browser. If it did not appear, use --print.")
        return
    terminal.show(args, {"url": url, "expires_in": ticket["expires_in"]}, url)
    if not args.json:
        terminal.note(f"Open this link within {ticket['expires_in']} seconds. It signs one browser in as you.")

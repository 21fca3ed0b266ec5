"""Use a remote server from now on.

The token is asked for, or read from standard input. It is checked, then kept in the data directory with
mode 0600. SANDBOXD_URL and SANDBOXD_TOKEN still come first.

Example:
  sandboxd login https://sandboxd.example.test
  sandboxd login --forget
"""

import getpass
import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from sandboxd.cli import files, inputs, terminal
from sandboxd.client import Client, discovery
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("url", nargs="?", metavar="URL", help="the server")
    choice.add_argument("--forget", action="store_true", help="go back to the server on this machine")


def run(args: Namespace) -> None:
    saved = Path(discovery.login_file())
    if args.forget:
        saved.unlink(missing_ok=True)
        terminal.show(args, {"url": None}, "The saved login is gone.")
        return
    url = args.url if "://" in args.url else f"https://{args.url}"
    token = (getpass.getpass(f"Token for {url}: ") if sys.stdin.isatty() else inputs.read_text("-") or "").strip()
    if not token:
        raise Invalid("usage", "the token is empty; an administrator of that server can make you one")
    client = Client(url, token)
    me = client.get("/me")
    files.replace(saved, json.dumps({"url": client.url, "token": token}).encode(), private=True)
    terminal.show(args, {"url": client.url, **me}, f"Signed in to {client.url} as {me['user']} ({me['role']}).")
    for name in ("SANDBOXD_URL", "SANDBOXD_TOKEN"):
        if os.environ.get(name):
            terminal.note(f"{name} is set, and comes first; unset it to use this login.")

"""Use a remote server from now on.

If the server has company sign-in, a browser opens. Otherwise a token is asked for, or read from standard
input. The token is kept in the data directory with mode 0600.
SANDBOXD_URL and SANDBOXD_TOKEN still come first.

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

from sandboxd.cli.local import files
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.client import Client, discovery
from sandboxd.errors import Invalid


def arguments(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("url", nargs="?", metavar="URL", help="the server")
    choice.add_argument("--forget", action="store_true", help="go back to the server on this machine")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--browser", action="store_true", help="use company sign-in, also with no terminal")
    how.add_argument("--with-token", action="store_true", help="ask for a token, also if there is company sign-in")


def run(args: Namespace) -> None:
    saved = Path(discovery.login_file())
    if args.forget:
        saved.unlink(missing_ok=True)
        terminal.show(args, {"url": None}, "The saved login is gone.")
        return
    url = args.url if "://" in args.url else f"https://{args.url}"
    token = _token(args, url)
    client = Client(url, token)
    me = client.get("/me")
    files.replace(saved, json.dumps({"url": client.url, "token": token}).encode(), private=True)
    terminal.show(args, {"url": client.url, **me}, f"Signed in to {client.url} as {me['user']} ({me['role']}).")
    for name in ("SANDBOXD_URL", "SANDBOXD_TOKEN"):
        if os.environ.get(name):
            terminal.note(f"{name} is set, and comes first; unset it to use this login.")


def _token(args: Namespace, url: str) -> str:
    if args.browser or (sys.stdin.isatty() and not args.with_token):
        stranger = Client(url)
        stranger.token = None  # SANDBOXD_TOKEN may be another server's.
        if stranger.get("/auth/config")["oidc"]:
            from sandboxd.cli.local import browser_login

            return browser_login.sign_in(stranger)
        if args.browser:
            raise Invalid("no_oidc", f"{url} has no company sign-in; leave out --browser, and give a token")
    token = (getpass.getpass(f"Token for {url}: ") if sys.stdin.isatty() else inputs.read_text("-") or "").strip()
    if not token:
        raise Invalid("usage", "the token is empty; an administrator of that server can make you one")
    return token

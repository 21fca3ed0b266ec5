"""What the commands that show and change settings share."""

from __future__ import annotations

from sandboxd.cli import connect
from sandboxd.cli.output import terminal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from typing import Any


def add_scope(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scope",
        choices=("user", "global"),
        help="change it for yourself or for everyone (default: global with the server's own token, else user)",
    )


def settle(args: Namespace, key: str, value: object, *, reset: bool = False) -> Any:
    """Resets or sets the setting if asked to, and returns it as it then stands for the caller."""
    client = connect()
    if reset:
        return client.request("DELETE", "/settings/{}", key, query={"scope": args.scope})
    if value is None:
        return client.get("/settings")[key]
    return client.request("PUT", "/settings/{}", key, query={"scope": args.scope}, body={"value": value})


def show_list(args: Namespace, setting: Any) -> None:
    lines = [f"{number}. {entry}" for number, entry in enumerate(setting["value"], 1)]
    scope = [f"scope: {setting['scope']}"] if lines else []
    terminal.show(args, setting, "\n".join([*lines, *scope, setting["note"] or ""]))

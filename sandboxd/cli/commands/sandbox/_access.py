"""What the commands that work inside a sandbox share."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser

from sandboxd.errors import NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxd.client import Client, Sandbox
    from sandboxd.client.access import Process


def add_id(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the id of a sandbox or of a thread in it, or the start of one")


def add_optional_id(parser: ArgumentParser) -> None:
    parser.add_argument(
        "id", metavar="ID", nargs="?", help="the id of a sandbox or of a thread in it (default: the caller's own)"
    )


def named_or_own(client: Client, id: str | None) -> Sandbox:
    return client.sandbox(sandbox_id(client, id)) if id else client.own_sandbox()


def sandbox_id(client: Client, id: str) -> str:
    try:
        return client.sandbox(id).id
    except NotFound as missing:
        try:
            found: str | None = client.get("/threads/{}", id)["sandbox_id"]
        except NotFound:
            raise missing from None
        if not found:
            raise NotFound("no_sandbox", f"the thread {id} has no sandbox") from None
        return found


def pass_stdin(process: Process) -> None:
    import threading

    def copy() -> None:
        try:
            while data := os.read(sys.stdin.fileno(), 2**18):
                process.write(data)
        except OSError:  # input that breaks off must not look like its end
            process.close()
        else:
            process.close_stdin()

    threading.Thread(target=copy, daemon=True).start()

"""Reach a port of a sandbox on this machine's loopback address, until interrupted.

Example:
  sandboxd sandbox port-forward 52be 3000
  sandboxd sandbox port-forward 52be 8080:3000 0:5173
"""

import re
import socket
from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.sandbox import _access
from sandboxd.cli.output import terminal
from sandboxd.errors import Conflict, Invalid, Problem


def arguments(parser: ArgumentParser) -> None:
    _access.add_id(parser)
    parser.add_argument("ports", metavar="[LOCAL:]PORT", nargs="+", help="a LOCAL of 0 takes any free port")


def _pair(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    if not match or not 0 < int(match[2]) < 65536 or int(match[1] or 0) > 65535:
        raise Invalid("usage", f"{text!r} is not PORT or LOCAL:PORT, with numbers up to 65535")
    return int(match[1] or match[2]), int(match[2])


def run(args: Namespace) -> None:
    import select
    import threading

    from sandboxd.client import access

    pairs = [_pair(text) for text in args.ports]
    client = connect()
    id = _access.sandbox_id(client, args.id)

    def carry(connection: socket.socket, port: int) -> None:
        try:
            access.forward(client, id, port, connection)
        except Problem as problem:
            terminal.note(f"sandboxd: {problem.message}")

    ports = {}
    for local, port in pairs:
        try:
            listener = socket.create_server(("127.0.0.1", local))
        except OSError as error:
            raise Conflict("port_taken", f"cannot listen on {local} ({error.strerror}); try 0:{port}") from None
        ports[listener] = port
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        terminal.show(args, {"url": url, "port": port}, f"{url} -> port {port}")
    while True:
        for listener in select.select(list(ports), [], [])[0]:
            connection = listener.accept()[0]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=carry, args=[connection, ports[listener]], daemon=True).start()

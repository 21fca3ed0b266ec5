"""Joins its input and output to the runner's socket, for an engine that closes a container's input after one attach.

The engine runs this file's text in the container, so it stands alone. It runs as a user of its own, whose processes
no agent can read or end.

Its input is lines of base64, because Podman takes two control characters in an exec's input for a wish to detach.
"""

import os
import socket
import struct
import sys
import threading
import time
from binascii import a2b_base64

USER = 65534
ADDRESS = "\0sandboxd-link"
NO_RUNNER = "no runner listens"
_TRIES = 100


def peer(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end."""
    pid, uid, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _connect() -> socket.socket:
    runner = socket.socket(socket.AF_UNIX)
    for _ in range(_TRIES):  # It may have its bundle, and still be starting.
        if runner.connect_ex(ADDRESS) == 0:
            if peer(runner)[0] == 1:
                return runner
            break
        time.sleep(0.05)
    sys.exit(NO_RUNNER)


def _send(runner: socket.socket) -> None:
    try:
        for line in sys.stdin.buffer:
            if line.endswith(b"\n"):
                runner.sendall(a2b_base64(line))
    finally:
        os._exit(0)


def main() -> None:
    runner = _connect()
    threading.Thread(target=_send, args=[runner]).start()
    try:
        while data := runner.recv(1 << 18):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()

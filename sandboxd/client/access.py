"""Working in a sandbox directly: streamed commands, terminals, files and ports."""

import json
import select
import socket
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any, Literal, Self

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from sandboxd import errors
from sandboxd.client.api import Api, Unreachable, _target

CHUNK = 256 * 1024


def _connect(api: Api, path: str, *parts: str) -> ClientConnection:
    url = "ws" + api.url.removeprefix("http").rstrip("/") + _target(path, parts, None)
    try:
        # No pings: a reader that pauses, as a pager does, would miss their answers.
        return connect(
            url,
            additional_headers=api._headers(),
            compression=None,
            proxy=True if url.startswith("wss") else None,
            open_timeout=300,
            ping_interval=None,
            close_timeout=1,
            max_size=4 * 2**20,
            legacy=True,  # a connection, not a context manager
        )
    except InvalidStatus as refusal:
        api._check(max(refusal.response.status_code, 300), bytes(refusal.response.body))
        raise
    except (OSError, WebSocketException) as error:
        raise Unreachable("unreachable", f"no WebSocket connection to {api.url} ({error})") from error


def _verdict(api: Api, message: str) -> dict[str, Any]:
    """Parses a text message, which is a result or an empty heartbeat, and raises it if it is a problem."""
    verdict: dict[str, Any] = json.loads(message)
    api._check(verdict.get("status", 200), message.encode())
    return verdict


class Process:
    """A command in a sandbox. Iterate for its output; after that `exit_code` is set. Closing it early kills it."""

    def __init__(
        self,
        api: Api,
        sandbox_id: str,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        tty: tuple[int, int] | None = None,
    ) -> None:
        self.exit_code: int | None = None
        self._api = api
        self._socket = _connect(api, "/sandboxes/{}/process", sandbox_id)
        self._send(json.dumps({"argv": list(argv), "cwd": cwd, "env": dict(env or {}), "stdin": stdin, "tty": tty}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[tuple[Literal["stdout", "stderr"], bytes]]:
        with suppress(ConnectionClosed):
            for message in self._socket:
                if isinstance(message, bytes):
                    yield "stdout" if message[0] == 1 else "stderr", message[1:]
                elif verdict := _verdict(self._api, message):
                    self.exit_code = verdict["exit_code"]
                    return
        raise Unreachable("unreachable", f"lost the connection to {self._api.url}, which ends the command")

    def write(self, data: bytes) -> None:
        """Writes to the command's input.

        It waits while the command does not read, so write on one thread and iterate on another.
        """
        for piece in _as_room_comes(self._socket, data):
            self._send(b"\0" + piece)

    def close_stdin(self) -> None:
        self._send(b"\0")

    def resize(self, rows: int, columns: int) -> None:
        self._send(json.dumps({"tty": [rows, columns]}))

    def close(self) -> None:
        _hang_up(self._socket)

    def _send(self, message: str | bytes) -> None:
        with suppress(ConnectionClosed):  # iterating finds out why
            self._socket.send(message)


def _as_room_comes(connection: ClientConnection, data: bytes) -> Iterator[bytes]:
    """`data` in pieces, each once the socket has room for it. The library receives nothing while a send is blocked."""
    start = 0
    while start < len(data):
        size = CHUNK
        with suppress(OSError, ValueError):  # It is closed, which the send finds out.
            poll = select.poll()
            poll.register(connection.socket, select.POLLOUT)
            poll.poll()
            # Linux calls a socket writable once a third of its buffer is free.
            size = min(CHUNK, connection.socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) // 8)
        yield data[start : start + size]
        start += size


def _hang_up(connection: ClientConnection) -> None:
    """Closes the connection with a reset.

    A polite close would wait behind any write that the other end is not reading.
    """
    with suppress(OSError):
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.socket.shutdown(socket.SHUT_RDWR)
    connection.close_socket()


def upload(api: Api, sandbox_id: str, source: str, destination: str) -> None:
    from sandboxd.client import archive

    query, headers = {"path": destination}, {"Content-Type": "application/x-tar"}
    api.open("PUT", "/sandboxes/{}/files", sandbox_id, query=query, body=archive.pack(source), headers=headers).close()


def download(api: Api, sandbox_id: str, source: str, destination: str) -> None:
    from sandboxd.client import archive

    with api.open("GET", "/sandboxes/{}/files", sandbox_id, query={"path": source}) as response:
        try:
            archive.unpack(response, destination, archive.name_of(source))
        except (HTTPException, ConnectionError) as error:
            cause = "a file under it cannot be read, or the connection was lost"
            raise errors.Problem("copy_failed", f"the copy of {source} broke off: {cause}") from error


@contextmanager
def _port(api: Api, sandbox_id: str, port: int) -> Iterator[ClientConnection]:
    connection = _connect(api, "/sandboxes/{}/ports/{}", sandbox_id, str(port))
    try:
        with suppress(ConnectionClosed, OSError):
            _verdict(api, str(connection.recv()))
            yield connection
    finally:
        _hang_up(connection)


def forward(api: Api, sandbox_id: str, port: int, client: socket.socket) -> None:
    """Join a connected socket to a port in the sandbox, until either side is done. An empty message is a half close."""

    def inward(connection: ClientConnection) -> None:
        try:
            while data := client.recv(CHUNK):
                for piece in _as_room_comes(connection, data):
                    connection.send(piece)
            connection.send(b"")
        except (OSError, ConnectionClosed):
            _hang_up(connection)

    with client, _port(api, sandbox_id, port) as connection:
        threading.Thread(target=inward, args=[connection], daemon=True).start()
        try:
            for message in connection:
                if isinstance(message, str):
                    _verdict(api, message)
                elif message:
                    client.sendall(message)
                else:
                    client.shutdown(socket.SHUT_WR)
        finally:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

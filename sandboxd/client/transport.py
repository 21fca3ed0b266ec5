"""HTTP connections to one server. Every failure to exchange a request is an `OSError`."""

from __future__ import annotations

import re
import socket

from sandboxd.errors import Invalid

TYPE_CHECKING = False  # Importing `typing` would slow every command.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from http.client import HTTPConnection, HTTPResponse
    from typing import BinaryIO

CONNECT_SECONDS = 10


class NotSent(OSError):
    """No connection could be made, so the server cannot have seen the request."""


class Transport:
    """Keeps connections alive between calls, and may be shared by threads.

    Importing `http.client` takes longer than Python's own start. So with `one_shot`, for a process that makes a call
    or two and ends, JSON calls to a loopback address are plain HTTP/1.0 exchanges that do not need it.
    """

    def __init__(self, url: str, *, one_shot: bool = False) -> None:
        match = re.fullmatch(r"(https?)://(([\w.-]+)|\[([\w:.]+)\])(?::(\d{1,5}))?(/[!-~]*)?", url, re.ASCII)
        if not match or int(match[5] or 0) > 65535:
            raise Invalid("url", f"{url!r} is not a server's URL; one looks like http://127.0.0.1:7420")
        self.tls = match[1] == "https"
        self.host = match[3] or match[4]
        self.port = int(match[5] or (443 if self.tls else 80))
        self.prefix = match[6] or ""
        self._plain = one_shot and not self.tls and self.host == "127.0.0.1"
        self._idle: list[HTTPConnection] = []

    def exchange(
        self, method: str, target: str, headers: dict[str, str], body: bytes | None, timeout: float | None
    ) -> tuple[int, bytes]:
        """Sends one request, and returns the status and the whole body."""
        if self._plain and len(body or b"") < 2**20:
            return self._exchange_plainly(method, target, headers, body or b"", timeout)
        from http.client import HTTPException

        connection = self._take_idle() or self._connect()
        response = self._send(connection, method, target, headers, body, timeout)
        try:
            content = response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            raise ConnectionError(f"the answer was cut off: {error!r}") from error
        if not response.will_close:
            self._idle.append(connection)
        return response.status, content

    def open(
        self,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | Iterable[bytes] | None,
        timeout: float | None,
    ) -> HTTPResponse:
        """Sends one request on a connection of its own, which closes with the response."""
        connection = self._connect()
        response = self._send(connection, method, target, headers, body, timeout)
        if connection.sock:
            connection.sock.close()  # The response's own file keeps the socket open.
        return response

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> HTTPConnection | None:
        import select

        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            poll = select.poll()
            poll.register(connection.sock, select.POLLIN)
            if not poll.poll(0):  # An idle connection is readable only once the server has closed it.
                return connection
            connection.close()

    def _connect(self) -> HTTPConnection:
        import http.client

        connection = http.client.HTTPConnection(self.host, self.port, timeout=CONNECT_SECONDS)
        if self.tls:
            connection = self._secure_connection()
        try:
            connection.connect()
        except OSError as error:
            raise NotSent(str(error)) from error
        return connection

    def _secure_connection(self) -> HTTPConnection:
        import base64
        import http.client
        import ssl
        import urllib.parse
        import urllib.request

        tls = ssl.create_default_context()
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # With it, Python 3.13 refuses many companies' own authorities.
        address = urllib.request.getproxies().get("https")
        if not address or urllib.request.proxy_bypass(self.host):
            return http.client.HTTPSConnection(self.host, self.port, timeout=CONNECT_SECONDS, context=tls)
        proxy = urllib.parse.urlsplit(address if "//" in address else f"//{address}")
        headers = {}
        if proxy.username:
            login = urllib.parse.unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
            headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        connection = http.client.HTTPSConnection(
            proxy.hostname or "", proxy.port or 80, timeout=CONNECT_SECONDS, context=tls
        )
        connection.set_tunnel(self.host, self.port, headers)
        return connection

    def _send(
        self,
        connection: HTTPConnection,
        method: str,
        target: str,
        headers: dict[str, str],
        body: bytes | Iterable[bytes] | None,
        timeout: float | None,
    ) -> HTTPResponse:
        from contextlib import suppress
        from http.client import HTTPException

        try:
            connection.sock.settimeout(timeout)
            # A server that refuses a large body answers and hangs up before it is all sent; the answer says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self.prefix + target, body, headers)
            return connection.getresponse()
        except BaseException as error:
            connection.close()
            if isinstance(error, HTTPException):
                raise ConnectionError(f"no answer: {error!r}") from error
            raise

    def _exchange_plainly(
        self, method: str, target: str, headers: dict[str, str], body: bytes, timeout: float | None
    ) -> tuple[int, bytes]:
        fields = {**headers, "Host": f"{self.host}:{self.port}", "Content-Length": len(body)}
        lines = [f"{method} {self.prefix}{target} HTTP/1.0", *(f"{name}: {value}" for name, value in fields.items())]
        with socket.socket() as connection:
            connection.settimeout(timeout)
            try:
                connection.connect((self.host.encode(), self.port))  # Bytes spare loading the IDNA codec.
            except OSError as error:
                raise NotSent(str(error)) from error
            connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
            with connection.makefile("rb") as answer:
                status = answer.readline().split()
                length, chunked = -1, False
                while line := answer.readline().strip().lower():
                    if line.startswith(b"content-length:"):
                        length = int(line.partition(b":")[2])
                    chunked |= line.startswith(b"transfer-encoding:")  # Uvicorn sends chunks to HTTP/1.0 too.
                content = _read_chunks(answer) if chunked else answer.read(length)
        if len(status) < 2 or not status[1].isdigit() or len(content) < length:
            raise ConnectionError("the answer was cut off")
        return int(status[1]), content


def _read_chunks(answer: BinaryIO) -> bytes:
    chunks = []
    try:
        while size := int(answer.readline(), 16):
            chunks.append(answer.read(size))
            answer.readline()
    except ValueError:
        raise ConnectionError("the answer was cut off") from None
    return b"".join(chunks)

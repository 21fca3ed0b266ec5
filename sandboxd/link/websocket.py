"""Enough of a WebSocket client (RFC 6455) to carry a link. The standard library has none."""

import asyncio
import base64
import os
import struct
from urllib.parse import unquote, urlsplit

from sandboxd.link.loader import trust
from sandboxd.link.wire import SocketWire

_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_MAX_MESSAGE = 2**20


class HandshakeRefused(OSError):
    def __init__(self, status_line: str) -> None:
        super().__init__(f"the answer was {status_line[:100]!r}")
        self.status = "".join(status_line.split()[1:2])


class WebSocket(SocketWire):
    """A WebSocket connection as a byte stream.

    Message boundaries mean nothing to a link, so fragments are passed on as they come.
    """

    close_code: int | None = None
    _left = 0

    async def receive(self) -> bytes:
        while not self._left:
            first, size = await self.reader.readexactly(2)
            if size & 0x80 or first & 0x70:
                raise OSError("a malformed WebSocket frame")
            if size >= 126:
                size = int.from_bytes(await self.reader.readexactly(2 if size == 126 else 8))
            if (opcode := first & 0x0F) < _CLOSE:
                self._left = size
            elif size > 125:
                raise OSError("a malformed WebSocket frame")
            else:
                payload = await self.reader.readexactly(size)
                if opcode == _CLOSE:
                    self.close_code = int.from_bytes(payload[:2])
                    return b""
                if opcode == _PING:
                    self.writer.write(_frame(_PONG, payload))
        data = await self.reader.read(self._left)
        self._left -= len(data)
        return data

    async def send(self, data: bytes) -> None:
        for at in range(0, len(data), _MAX_MESSAGE):
            await super().send(_frame(_BINARY, data[at : at + _MAX_MESSAGE]))

    def say_goodbye(self, code: int) -> None:
        self.writer.write(_frame(_CLOSE, code.to_bytes(2)))


def _frame(opcode: int, payload: bytes) -> bytes:
    size, mask = len(payload), os.urandom(4)
    if size < 126:
        header = struct.pack(">BB", 0x80 | opcode, 0x80 | size)
    elif size < 2**16:
        header = struct.pack(">BBH", 0x80 | opcode, 0x80 | 126, size)
    else:
        header = struct.pack(">BBQ", 0x80 | opcode, 0x80 | 127, size)
    masked = int.from_bytes(payload, "little") ^ int.from_bytes((mask * (size // 4 + 1))[:size], "little")
    return b"".join((header, mask, masked.to_bytes(size, "little")))


async def connect(url: str, credential: str, ca: str | None = None, proxy: str | None = None) -> WebSocket:
    """Open a WebSocket. `url` is http or https. `proxy` is an HTTP proxy, which is asked for a tunnel."""
    target = urlsplit(url)
    secure = target.scheme == "https"
    port = target.port or (443 if secure else 80)
    hop = urlsplit(proxy if "//" in proxy else f"//{proxy}") if proxy else None
    address = (hop.hostname, hop.port or 80) if hop else (target.hostname, port)
    socket = WebSocket(*await asyncio.open_connection(*address, limit=2**19))
    try:
        if hop:
            authority = target.netloc if target.port else f"{target.netloc}:{port}"
            headers = {"Host": authority}
            if hop.username:
                login = f"{unquote(hop.username)}:{unquote(hop.password or '')}"
                headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
            try:
                await _ask(socket, f"CONNECT {authority}", headers, "200")
            except HandshakeRefused as refusal:
                raise OSError(f"the proxy refused: {refusal}") from None
        if secure:
            await socket.writer.start_tls(trust(ca), server_hostname=target.hostname)
        headers = {
            "Host": target.netloc,
            "Authorization": f"Bearer {credential}",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        await _ask(socket, f"GET {target.path}?{target.query}", headers, "101")
    except BaseException:
        socket.close()
        raise
    return socket


async def _ask(socket: WebSocket, request: str, headers: dict[str, str], expected: str) -> None:
    lines = [f"{request} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "\r\n"]
    socket.writer.write("\r\n".join(lines).encode())
    try:
        head = await socket.reader.readuntil(b"\r\n\r\n")
    except asyncio.LimitOverrunError:
        raise OSError("the answer was not HTTP") from None
    answer = HandshakeRefused(head.partition(b"\r\n")[0].decode("latin-1"))
    if answer.status != expected:
        raise answer

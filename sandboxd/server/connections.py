"""Bounds what connections can hold before they have shown a valid credential."""

import asyncio
from functools import partial

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sandboxd.api.middleware import client_address

MOST_ANONYMOUS = 2048
LARGEST_HEAD = 128 * 2**10


def bounded_protocol(most: int = MOST_ANONYMOUS) -> type[HttpToolsProtocol]:
    """An HTTP protocol that allows `most` connections that have shown no credential.

    One more closes the oldest, so that idle ones cannot lock anybody out.
    """
    anonymous: dict[asyncio.Transport, None] = {}

    class Protocol(HttpToolsProtocol):
        _head: int | None = 0
        """Bytes read of a request's line and headers; None while its body is read."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._uncount = partial(anonymous.pop, transport, None)
            self.app_state = {
                **self.app_state,
                client_address.STATE_KEY: client_address.Peer(self.client, self._uncount),
            }
            anonymous[transport] = None
            if len(anonymous) > most:
                del anonymous[oldest := next(iter(anonymous))]
                oldest.abort()

        def connection_lost(self, exc: Exception | None) -> None:
            self._uncount()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            if self._head is not None:
                self._head += len(data)
            super().data_received(data)
            if self._head and self._head > LARGEST_HEAD and not self.transport.is_closing():
                self.send_400_response(f"The request's headers are over {LARGEST_HEAD} bytes.")

        def on_headers_complete(self) -> None:
            self._head = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            self._head = 0
            super().on_message_complete()

    return Protocol

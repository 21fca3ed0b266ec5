"""A socket in front of the Docker engine's, which can fail in the ways that an engine or the way to it does."""

import asyncio
import json
import re
import threading
from contextlib import closing, suppress

from sandboxd.runtimes.docker import endpoint

_LISTING = re.compile(rb"GET /v[\d.]+/(containers/json|volumes)\?")
_INFO = re.compile(rb"GET /v[\d.]+/info ")
_INSPECT = re.compile(rb"GET /v[\d.]+/(containers|images)/\S+/json ")
_CREATED = re.compile(rb'HTTP/1.1 201 .*"Id":"(\w+)","Warnings"', re.DOTALL)


class FaultyEngine:
    def __init__(self, path, env):
        self.url = f"unix://{path}"
        self.down = False
        self.listing = None
        """None for the truth, "empty" or "error"."""
        self.lies = 0
        self.inspect_errors = []
        """The statuses that the next inspects of a container or an image get."""
        self.create_warnings = []
        """Added to the answer that a new container gets."""
        self.info = None
        """If set, all that the engine says of itself."""
        self._engine = endpoint.find(env).host.removeprefix("unix://")
        self._open, self._attached, self._silent = set(), set(), set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_unix_server(self._carry, path))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def cut(self):
        self._loop.call_soon_threadsafe(lambda: [writer.transport.abort() for writer in list(self._open)])

    def silence_links(self):
        """The attaches that are open now stay open, and carry nothing more."""
        self._silent |= self._attached

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()

    async def _carry(self, reader, near):
        with closing(near), suppress(OSError):
            if self.down:
                return
            self._open.add(near)
            far_reader, far = await asyncio.open_unix_connection(self._engine)
            await asyncio.gather(self._copy(reader, far, near), self._copy(far_reader, near, near))
        self._open.discard(near)

    async def _copy(self, reader, writer, near):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                if writer is not near and b"/attach?" in data[:300]:
                    self._attached.add(near)
                if writer is not near and self.listing and (listed := _LISTING.match(data)):
                    near.write(self._lie(listed[1]))
                elif writer is not near and self.inspect_errors and _INSPECT.match(data):
                    near.write(_answer(self.inspect_errors.pop(), '{"message": "the inspect failed"}'))
                elif writer is not near and self.info and _INFO.match(data):
                    near.write(_answer("200 OK", json.dumps(self.info)))
                elif writer is near and self.create_warnings and (made := _CREATED.match(data)):
                    body = {"Id": made[1].decode(), "Warnings": self.create_warnings}
                    near.write(_answer("201 Created", json.dumps(body)))
                elif near not in self._silent:
                    writer.write(data)
                    await writer.drain()

    def _lie(self, about):
        self.lies += 1
        status, body = "200 OK", '{"Volumes": null}' if about == b"volumes" else "[]"
        if self.listing == "error":
            status, body = "500 Internal Server Error", '{"message": "the listing failed"}'
        return _answer(status, body)


def _answer(status, body):
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()

"""A TCP forwarder with a thread of its own, whose open connections can be made to go silent."""

import asyncio
import contextlib
import threading


class Forwarder:
    def __init__(self, host, target):
        self._host, self._target = host, target
        self._generation = 0

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        assert ready.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()

    def stall(self):
        """Connections that are open now pass nothing more, and stay open."""
        self._generation += 1

    async def _serve(self, ready):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._forward, self._host, 0)
        self.port = server.sockets[0].getsockname()[1]
        ready.set()
        await self._done.wait()
        server.close()

    async def _forward(self, *near):
        generation = self._generation

        async def copy(reader, writer):
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while data := await reader.read(65536):
                    if generation == self._generation:
                        writer.write(data)
                        await writer.drain()

        with contextlib.suppress(asyncio.CancelledError):
            far = await asyncio.open_connection(*self._target)
            await asyncio.gather(copy(near[0], far[1]), copy(far[0], near[1]))

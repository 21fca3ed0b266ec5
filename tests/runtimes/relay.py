"""A relay between two sockets, for tests that put something of their own in front of a server."""

import asyncio
import contextlib


async def relay(near, far):
    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()

    await asyncio.gather(copy(near[0], far[1]), copy(far[0], near[1]))

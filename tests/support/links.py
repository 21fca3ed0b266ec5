"""Both ends of a link in one process."""

import asyncio
import socket

from sandboxd.link.session import Link
from sandboxd.link.wire import SocketWire


async def wire_pair():
    return [SocketWire(*await asyncio.open_connection(sock=end)) for end in socket.socketpair()]


async def link_pair(**options):
    """(the control plane's end, the runner's end). Call `serve` on both; closing one closes the other."""
    server, runner = await wire_pair()
    return Link(server, server=True, **options), Link(runner, server=False, **options)

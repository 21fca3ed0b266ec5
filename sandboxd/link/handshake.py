"""The control plane's half of an attach; `stdio` is the runner's."""

import asyncio
import secrets

from sandboxd.errors import Unavailable
from sandboxd.link import bundle, loader
from sandboxd.link.session import Link, LinkClosed
from sandboxd.link.wire import Wire

_MAX_GREETING = 128


class OldRunner(Unavailable):
    def __init__(self) -> None:
        super().__init__("old_runner", "the sandbox's runner speaks another version of the link, and must be restarted")


def new_key() -> str:
    """Make the key that marks each attach to a container.

    A container's marker is secret, so that no data that crosses its link can pass for an attach.
    """
    return secrets.token_hex(16)


async def attach(wire: Wire, key: str) -> Link:
    """Greet the loader or the runner, whichever runs. The caller sets the deadline, and closes the wire on failure."""
    nonce = bytes(byte | 0x80 for byte in secrets.token_bytes(loader.NONCE))
    await wire.send(loader.Scanner(key).marker + nonce)
    seen = b""
    while (at := seen.find(nonce)) < 0:  # what comes first was meant for an earlier attach
        seen = seen[-len(nonce) :] + await _more(wire)
    seen = seen[at + len(nonce) :]
    while b"\n" not in seen[:_MAX_GREETING]:
        if len(seen) >= _MAX_GREETING:
            raise LinkClosed("its peer sent a malformed greeting")
        seen += await _more(wire)
    line, _, rest = seen.partition(b"\n")
    protocol, _, python = line.decode(errors="replace").partition(" ")
    if protocol != str(loader.PROTOCOL):
        raise OldRunner
    if python:
        packed = await asyncio.to_thread(bundle.packed, python)
        await wire.send(b"".join(((len(packed) + 1).to_bytes(4), packed, b"\n")))
    return Link(wire, server=True, unread=rest)


async def _more(wire: Wire) -> bytes:
    if data := await wire.receive():
        return data
    raise EOFError("the sandbox ended")

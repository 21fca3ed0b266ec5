"""The latest diffs, each under a name that changes whenever the work does."""

import hashlib
import zlib
from collections.abc import AsyncIterator

_MOST_BYTES = 32 * 2**20
_CHUNK = 2**18


class DiffCache:
    """Holds them compressed, and drops the longest unused first. With the key None, nothing is kept or found."""

    def __init__(self) -> None:
        self._held: dict[bytes, bytes] = {}

    def _find(self, key: str | None) -> bytes | None:
        if key and (packed := self._held.pop(_digest(key), None)):
            self._held[_digest(key)] = packed
            return packed
        return None

    def _keep(self, key: str | None, packed: bytes) -> None:
        if key and len(packed) <= _MOST_BYTES // 2:
            self._held[_digest(key)] = packed
            while sum(len(each) + 1000 for each in self._held.values()) > _MOST_BYTES:
                del self._held[next(iter(self._held))]

    def get(self, key: str | None) -> bytes | None:
        return (packed := self._find(key)) and zlib.decompress(packed)

    def put(self, key: str | None, value: bytes) -> None:
        self._keep(key, zlib.compress(value, 1))

    def read(self, key: str | None) -> AsyncIterator[bytes] | None:
        async def chunks(rest: bytes) -> AsyncIterator[bytes]:
            unpacking = zlib.decompressobj()
            while not unpacking.eof:
                yield unpacking.decompress(rest, _CHUNK)
                rest = unpacking.unconsumed_tail

        return chunks(packed) if (packed := self._find(key)) else None

    async def keeping(self, key: str | None, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Pass a stream on, and keep it if it ends well."""
        packing, packed = zlib.compressobj(1), bytearray()
        async for chunk in chunks:
            if key and len(packed) <= _MOST_BYTES // 2:
                packed += packing.compress(chunk)
            yield chunk
        self._keep(key, bytes(packed + packing.flush()))


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()

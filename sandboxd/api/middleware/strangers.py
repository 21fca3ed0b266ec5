"""Keeps callers with no valid credential from crowding out those who have one."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from sandboxd.control.auth.identity import digest
from sandboxd.errors import TooMany, Unauthorized

FAILURES_AT_ONCE = 1000
FAILURES_PER_SECOND = 20
_CHECKS_AT_ONCE = 2
_REMEMBERED = 50_000


class Strangers:
    """Limits callers whose credentials have not worked here yet.

    Those are checked a few at a time, with addresses taking turns.

    A valid credential is never refused, since a whole company may come from one proxy's address.
    """

    def __init__(self) -> None:
        self._known: OrderedDict[str, None] = OrderedDict()
        self._forgiven_at: OrderedDict[str, float] = OrderedDict()
        """When each address's allowance of failures is whole again."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._checking = asyncio.Semaphore(_CHECKS_AT_ONCE)

    @asynccontextmanager
    async def checking(self, address: str, credential: str) -> AsyncIterator[None]:
        """Wait for a turn to check an unknown credential.

        The block looks the credential up, and raises `Unauthorized` if it is not valid.
        """
        key = digest(credential)
        try:
            if key not in self._known:
                async with self._turns.setdefault(address, asyncio.Lock()):
                    if key not in self._known:
                        async with self._checking:
                            yield
                        self._remember(key)
                        return
            self._remember(key)
            yield
        except Unauthorized:
            self._known.pop(key, None)
            self.count(address)
            raise

    def _remember(self, key: str) -> None:
        self._known[key] = None
        self._known.move_to_end(key)
        if len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)

    def count(self, address: str) -> None:
        """Count one request with no valid credential, and refuse it if its address has made too many."""
        now = time.monotonic()
        forgiven_at = max(now, self._forgiven_at.get(address, 0))
        if forgiven_at - now >= FAILURES_AT_ONCE / FAILURES_PER_SECOND:
            raise TooMany("rate", "this address has made too many requests with no valid token; slow down")
        self._forgiven_at[address] = forgiven_at + 1 / FAILURES_PER_SECOND
        self._forgiven_at.move_to_end(address)
        if len(self._forgiven_at) > _REMEMBERED:
            self._forgiven_at.popitem(last=False)

"""Harness processes started ahead of their threads."""

import asyncio
import os
import shutil
from contextlib import suppress

from sandboxd import harnesses
from sandboxd.harnesses import Harness, Spec
from sandboxd.runner.context import Context
from sandboxd.runner.harness_host import HarnessHost

MIN_FREE_MEMORY = 2**30
# An unprivileged process cannot take back a priority that it gave up, so a refill yields in time instead.
HEAD_START = 1.5


class WarmHarness:
    def __init__(self, context: Context, provider: str) -> None:
        self.host = HarnessHost(context, f"spare-{os.urandom(6).hex()}")
        self.harness = harnesses.create(Spec(provider), self.host)
        self.ready = asyncio.Event()


class WarmHarnesses:
    """The runner's warm harnesses: at most one for each provider that the control plane asked for."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_provider: dict[str, WarmHarness] = {}
        self._wanted: set[str] = set()
        self._starting = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def marks(self) -> list[int]:
        return [warmed.host.mark for warmed in self._by_provider.values()]

    async def warm(self, provider: str) -> bool:
        """Start a warm harness of this provider if there is none, and say whether one is ready."""
        if not self._context.settings.isolated or provider == "shell" or provider not in harnesses.installed():
            return False
        if not self._wanted:
            self._sweep()
        self._wanted.add(provider)
        if self._expiry:
            self.expire_later()
        return await self._fill(provider) is not None

    def expire_later(self) -> None:
        """End the warm harnesses after the idle time, once no turn runs.

        This is only for a sandbox that has threads: until then they are what it is for.
        """

        def expire() -> None:
            if self._context.turns_running:
                self.expire_later()
            else:
                self._context.background(self.clear())

        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(self._context.idle_seconds, expire)

    async def clear(self) -> None:
        """End every warm harness. None is started again until `warm` asks for it."""
        self._wanted.clear()
        ending, self._by_provider = self._by_provider, {}
        await asyncio.gather(*map(self._discard, ending.values()))

    async def claim(self, spec: Spec, thread_id: str) -> tuple[HarnessHost, Harness] | None:
        if spec.provider not in self._wanted:
            return None
        self._context.background(self._refill(spec.provider))
        warmed = self._by_provider.get(spec.provider)
        settings = self._context.settings
        if not warmed or spec.read_only or settings.folder(spec.cwd) != settings.workspace:
            return None
        await warmed.ready.wait()  # one that is half started is still ahead of a cold one
        if self._by_provider.get(spec.provider) is not warmed or not warmed.host.live or not warmed.harness.claim(spec):
            return None
        del self._by_provider[spec.provider]
        try:
            warmed.host.give_to(thread_id)
        except OSError:
            self._context.background(self._discard(warmed))
            raise
        return warmed.host, warmed.harness

    async def _fill(self, provider: str) -> WarmHarness | None:
        async with self._starting:
            if warmed := self._by_provider.get(provider):
                if warmed.host.live:
                    return warmed
                await self._discard(self._by_provider.pop(provider))
            if provider not in self._wanted or self._context.system.free_memory() < MIN_FREE_MEMORY:
                return None
            warmed = self._by_provider[provider] = WarmHarness(self._context, provider)
            try:
                async with asyncio.timeout(30):
                    await warmed.host.prepare(None, read_only=False)
                    await warmed.harness.warm()
            except Exception:  # its thread will start cold, and report what is wrong
                self._by_provider.pop(provider, None)
            finally:
                warmed.ready.set()
            if self._by_provider.get(provider) is not warmed:  # it failed, or `clear` came meanwhile
                await self._discard(warmed)
            return warmed if warmed.host.live else None

    async def _refill(self, provider: str) -> None:
        await asyncio.sleep(HEAD_START)
        await self._fill(provider)

    async def _discard(self, warmed: WarmHarness) -> None:
        await self._context.processes.end([warmed.host.mark], grace=0)
        with suppress(Exception):
            await warmed.harness.close()
        shutil.rmtree(warmed.host.folder, ignore_errors=True)

    def _sweep(self) -> None:
        """Remove the folders of warm harnesses that an earlier runner left unclaimed."""
        homes = self._context.settings.homes
        claimed = {os.readlink(path) for path in homes.iterdir() if path.is_symlink()}
        for folder in homes.glob("spare-*"):
            if folder.name not in claimed:
                shutil.rmtree(folder, ignore_errors=True)

"""Lends a sandbox's link to whoever must work in it, whichever replica holds that link."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sandboxd.control.auth.signing import Signer
from sandboxd.control.replica import Replica
from sandboxd.control.sandboxes.keepers import Keepers
from sandboxd.errors import Invalid, NotFound, Unavailable
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import hub, sandboxes
from sandboxd.store.base import Store, Tx

_UNREACHABLE_SECONDS = 60


@dataclass(frozen=True)
class LinkLender:
    store: Store
    replica: Replica
    signer: Signer
    keepers: Keepers

    async def ready(self, sandbox: Sandbox) -> Sandbox:
        """Wake the sandbox, and wait until this replica or another one has its link."""

        def wake(tx: Tx) -> None:
            with sandboxes.changing(tx, sandbox.id) as current:
                if current.state != "removed":
                    sandbox_states.wake(current)

        woken = sandbox.state != "failed"
        with self.store.hub.watch(hub.sandbox(sandbox.id)) as watch:
            watch.event.set()  # It may have changed since the caller read it.
            while True:
                keeper = self.keepers.get(sandbox.id)
                linked = sandbox.owner != self.replica.id or (keeper and keeper.link)
                if sandbox_states.takes_turns(sandbox) and linked:
                    return sandbox
                if sandbox.reason and (sandbox.state == "removed" or (sandbox.state == "failed" and woken)):
                    kind = Invalid if sandbox.reason in ("setup", "checkout", "service", "start") else Unavailable
                    raise kind(sandbox.reason, sandbox.detail or "the sandbox could not start")
                if sandbox.state == "removed" or sandbox.is_being_deleted:
                    raise NotFound("unknown_sandbox", f"sandbox {sandbox.id} has been removed")
                if sandbox.state in ("asleep", "failed"):
                    await self.store.write(wake)
                    woken = True
                stirred = await watch.wait(_UNREACHABLE_SECONDS if sandbox.state == "ready" else None)
                if self.store.hub.draining or not stirred:
                    raise _unreachable(sandbox)
                sandbox = await self.store.read(sandboxes.get, sandbox.id)

    @asynccontextmanager
    async def use(self, sandbox: Sandbox) -> AsyncIterator[Link]:
        """The sandbox's link, waking it if need be. It does not sleep meanwhile. `sandbox` is a row just read."""
        give_up = time.monotonic() + _UNREACHABLE_SECONDS
        while True:
            sandbox = await self.ready(sandbox)
            keeper = self.keepers.get(sandbox.id)
            if keeper and keeper.link:
                with keeper.lent() as link:
                    yield link
                return
            from sandboxd.control.links import relay  # Only replicas need a WebSocket client.

            async with relay.borrow(self.store, self.signer, sandbox) as borrowed:
                if borrowed:
                    yield borrowed
                    return
            if time.monotonic() > give_up:
                raise _unreachable(sandbox)
            await asyncio.sleep(0.2)  # Its replica is relinking, or has died and is about to be replaced.
            sandbox = await self.store.read(sandboxes.get, sandbox.id)


def _unreachable(sandbox: Sandbox) -> Unavailable:
    return Unavailable("link_closed", f"sandbox {sandbox.id} cannot be reached just now; try again")

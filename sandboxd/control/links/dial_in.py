"""Sandboxes that dial in: who may, and which replica then keeps them."""

import asyncio
import time
from contextlib import suppress

from starlette.websockets import WebSocket

from sandboxd.control.auth.signing import Signer, same
from sandboxd.control.replica import Replica
from sandboxd.control.sandboxes import lifecycle, machines
from sandboxd.control.sandboxes.keepers import Keepers
from sandboxd.control.sandboxes.runtimes import Runtimes
from sandboxd.control.trees import Trees
from sandboxd.control.waiting import until
from sandboxd.errors import Unauthorized
from sandboxd.link import dial
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import AWAKE, OFFLINE, Sandbox
from sandboxd.runtimes import Runtime
from sandboxd.runtimes.dialin import Addressed, DialIns
from sandboxd.store import hub, sandboxes, threads
from sandboxd.store.base import Store, Tx


def credential(signer: Signer, sandbox: Sandbox) -> str:
    return signer.sign("link", f"{sandbox.id}.{sandbox.host['join']}" if sandbox.kind == "host" else sandbox.id)


async def admit(
    store: Store, own_signer: Signer, runtimes: Runtimes, sandbox_id: str, token: str, address: str
) -> tuple[Sandbox, DialIns]:
    """The sandbox that this credential is good for, from this address, and where its dial is awaited."""
    signers = filter(None, (own_signer, own_signer.exposed))
    signer = next((each for each in signers if each.subject("link", token) is not None), None)
    sandbox = await store.read(sandboxes.find, sandbox_id) if signer else None
    if signer and sandbox and same(token, credential(signer, sandbox)):
        dialins = getattr(runtimes.of(sandbox), "dialins", None)
        expected = dialins and (sandbox.kind == "host" or sandbox.state != "removed")
        if (
            dialins
            and expected
            and (signer is own_signer or await _is_at(store, runtimes.configured, sandbox, address))
        ):
            return sandbox, dialins
    raise Unauthorized("unknown_sandbox", "that credential is not this sandbox's, or no longer is")


async def _is_at(store: Store, runtime: Runtime, sandbox: Sandbox, address: str) -> bool:
    """Whether a dial with a credential from release 0.1, which a backup gives away, is the sandbox's own."""
    if sandbox.kind == "cloud":
        return isinstance(runtime, Addressed) and address in await runtime.addresses(sandbox.id)
    grace = sandbox.host.get("grace")
    if not grace or grace["address"] != address or grace["until"] < time.time():
        return False
    return any(thread.status == "running" for thread in await store.read(threads.active_in, sandbox.id))


async def answer(
    trees: Trees, replica: Replica, keepers: Keepers, sandbox: Sandbox, dialins: DialIns, socket: WebSocket
) -> None:
    """Carry an admitted sandbox's link until it ends."""
    is_host = sandbox.kind == "host"
    if is_host and sandbox_states.is_machine_removed(sandbox):
        await socket.accept()
        return await socket.close(dial.LEAVE)

    async def keep_it_here() -> None:
        topics = [hub.sandbox(sandbox.id)]
        await until(
            trees.store, topics, lambda tx: sandboxes.get(tx, sandbox.id), lambda now: now.state != "sleeping", 30
        )
        if (claimed := await trees.store.write(_claim, trees, replica, sandbox.id)).owner == replica.id:
            keepers.keep(claimed)

    grace = sandbox.host.get("grace")
    with suppress(TimeoutError):
        async with asyncio.timeout(grace["until"] - time.time() if grace else None):
            if await dialins.accept(sandbox.id, socket, keep_it_here) == dial.LEAVE and is_host:
                await trees.store.write(machines.leave, trees, sandbox)


def _claim(tx: Tx, trees: Trees, replica: Replica, sandbox_id: str) -> Sandbox:
    """Make this replica the keeper of a sandbox that dialled it, since a load balancer chooses which it reaches."""
    lifecycle.lock_trees(tx, sandbox_id)
    with sandboxes.changing(tx, sandbox_id) as sandbox:
        if sandbox.state in AWAKE and sandbox.owner != replica.id:
            sandbox_states.take_over(sandbox, replica.id)
        elif sandbox.kind == "host" and not sandbox_states.is_machine_removed(sandbox):
            sandbox_states.start(sandbox, replica.id)
    if sandbox.state in AWAKE and sandbox.reason == OFFLINE:
        machines.mark_online(tx, trees, sandbox)
    return sandbox

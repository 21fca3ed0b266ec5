"""Sandboxes that dial in: who may, and which replica then keeps them."""

from starlette.websockets import WebSocket

from sandboxd.control import hosts, lifecycle, supervisor
from sandboxd.control.plane import Plane
from sandboxd.control.signing import same
from sandboxd.control.watching import until
from sandboxd.errors import Unauthorized
from sandboxd.link import dial
from sandboxd.model.sandbox import AWAKE, OFFLINE, Sandbox
from sandboxd.runtimes.dialin import DialIns
from sandboxd.store import hub, sandboxes
from sandboxd.store.base import Tx


def credential(plane: Plane, sandbox: Sandbox) -> str:
    return plane.signer.sign("link", f"{sandbox.id}.{sandbox.host['join']}" if sandbox.kind == "host" else sandbox.id)


async def admit(plane: Plane, sandbox_id: str, token: str) -> tuple[Sandbox, DialIns]:
    """The sandbox that this credential is good for, and where its dial is awaited."""
    genuine = plane.signer.subject("link", token) is not None
    sandbox = await plane.store.read(sandboxes.find, sandbox_id) if genuine else None
    if sandbox and same(token, credential(plane, sandbox)) and (sandbox.kind == "host" or sandbox.state != "removed"):
        dialins = getattr(plane.runtime_of(sandbox), "dialins", None)
        if dialins:
            return sandbox, dialins
    raise Unauthorized("unknown_sandbox", "that credential is not this sandbox's, or no longer is")


async def answer(plane: Plane, sandbox: Sandbox, dialins: DialIns, socket: WebSocket) -> None:
    """Carry an admitted sandbox's link until it ends."""
    is_host = sandbox.kind == "host"
    if is_host and hosts.is_removed(sandbox):
        await socket.accept()
        return await socket.close(dial.LEAVE)

    async def keep_it_here() -> None:
        topics = [hub.sandbox(sandbox.id)]
        await until(plane, topics, lambda tx: sandboxes.get(tx, sandbox.id), lambda now: now.state != "sleeping", 30)
        await plane.store.write(_claim, plane, sandbox.id)

    if await dialins.accept(sandbox.id, socket, keep_it_here) == dial.LEAVE and is_host:
        await plane.store.write(hosts.leave, plane, sandbox)


def _claim(tx: Tx, plane: Plane, sandbox_id: str) -> None:
    """A load balancer chooses the replica that a sandbox reaches, so that replica becomes its keeper."""
    lifecycle.lock_trees(tx, sandbox_id)
    sandbox = sandboxes.get(tx, sandbox_id, lock=True)
    if sandbox.state in AWAKE:
        if sandbox.owner != plane.replica:
            supervisor.take_over(tx, plane, sandbox)
        if sandbox.reason == OFFLINE:
            hosts.mark_online(tx, plane, sandbox)
    elif sandbox.kind == "host" and not hosts.is_removed(sandbox):
        supervisor.take_over(tx, plane, sandbox, state="starting")

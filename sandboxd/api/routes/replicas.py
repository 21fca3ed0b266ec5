"""What replicas ask of each other."""

from fastapi import APIRouter, WebSocket

from sandboxd.api.deps import Id, ThePlane, bearer
from sandboxd.control import relay
from sandboxd.errors import Unauthorized, Unavailable
from sandboxd.link.session import Link
from sandboxd.runtimes.dialin import WebSocketWire

router = APIRouter()


@router.websocket("/replica-links/{id}")
async def lend_link(socket: WebSocket, plane: ThePlane, id: Id) -> None:
    if plane.signer.subject("replica", bearer(socket)) != id:
        raise Unauthorized("bad_token", "only a replica can borrow a link")
    keeper = plane.keepers.get(id)
    if keeper is None or keeper.link is None:
        raise Unavailable("link_closed", f"this replica does not hold the link of sandbox {id}")
    with keeper.lent() as held:
        await socket.accept()
        await relay.lend(held, Link(WebSocketWire(socket), server=True))

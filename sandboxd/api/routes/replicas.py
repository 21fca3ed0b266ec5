"""What replicas ask of each other."""

from fastapi import APIRouter, WebSocket

from sandboxd.api.deps import Id, TheOpenRequest, ThePlane, bearer
from sandboxd.control.links import relay, relay_access
from sandboxd.errors import Unavailable
from sandboxd.link.session import Link
from sandboxd.runtimes.dialin import WebSocketWire

router = APIRouter()


@router.websocket("/replica-links/{id}")
async def lend_link(socket: WebSocket, plane: ThePlane, opened: TheOpenRequest, id: Id) -> None:
    claim = socket.headers.get(relay_access.CLAIM_HEADER, "")
    async with opened.among.strangers.checking(opened.address, token := bearer(socket)):
        borrower = await plane.store.read(relay_access.authenticate, plane.signer, id, token, claim)
    opened.who, opened.audited, opened.target, opened.facts = borrower.who, True, id, {"direct": borrower.direct}
    loan = await plane.store.read(relay_access.authorize, borrower, id)
    keeper = plane.keepers.get(id)
    if keeper is None or keeper.link is None:
        raise Unavailable("link_closed", f"this replica does not hold the link of sandbox {id}")
    with keeper.lent() as held:
        await socket.accept()
        await relay.lend(held, Link(WebSocketWire(socket), server=True), loan)

"""People's machines, and the links that they and pods dial. A link's bearer token is its sandbox's own credential."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response, WebSocket
from fastapi.requests import HTTPConnection

from sandboxd.api.deps import Id, ThePlane, Who, bearer
from sandboxd.api.middleware import client_address
from sandboxd.control.links import dial_in
from sandboxd.control.sandboxes import machines
from sandboxd.control.views import View
from sandboxd.link import bundle
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.runtimes.dialin import DialIns

router = APIRouter()


class Joined(View):
    id: str
    """The machine's sandbox."""
    credential: str
    """What it dials with, until it joins again."""


async def _admitted(plane: ThePlane, connection: HTTPConnection, id: Id) -> tuple[Sandbox, DialIns]:
    return await dial_in.admit(
        plane.store, plane.signer, plane.runtimes, id, bearer(connection), client_address.address_of(connection.scope)
    )


Dialler = Annotated[tuple[Sandbox, DialIns], Depends(_admitted)]


@router.post("/hosts", status_code=201)
async def join_machine(plane: ThePlane, who: Who, body: machines.Machine) -> Joined:
    """What `sandboxd host` calls before it dials. The machine takes threads from the caller alone."""
    sandbox = await plane.store.write(machines.join, plane.trees, who, body)
    return Joined(id=sandbox.id, credential=dial_in.credential(plane.signer, sandbox))


@router.get("/links/{id}/bundle", include_in_schema=False)
async def get_bundle(_: Dialler, python: Annotated[str, Query(max_length=100)] = "") -> Response:
    return Response(await asyncio.to_thread(bundle.packed, python), media_type="application/octet-stream")


@router.websocket("/links/{id}")
async def accept_link(plane: ThePlane, dialler: Dialler, socket: WebSocket) -> None:
    await dial_in.answer(plane.trees, plane.replica, plane.keepers, *dialler, socket)

"""The services beside a sandbox."""

from typing import Annotated

from fastapi import APIRouter, Query

from sandboxd.api.deps import ThePlane, Who
from sandboxd.control.services import reading
from sandboxd.control.views import Items

router = APIRouter()


@router.get("/sandboxes/{id}/services")
async def list_services(plane: ThePlane, who: Who, id: str) -> Items[reading.ServiceView]:
    """A thread may ask about its own sandbox, also as `self`."""
    sandbox, project = await plane.store.read(reading.find, who, id)
    return Items(items=await reading.listing(plane.runtimes.of(sandbox), sandbox, project))


@router.get("/sandboxes/{id}/services/{name}/logs")
async def get_service_log(
    plane: ThePlane, who: Who, id: str, name: str, lines: Annotated[int, Query(ge=1, le=10_000)] = 200
) -> reading.ServiceLog:
    """The last lines that a service has written since the sandbox woke. The name `start` gives the start command's."""
    sandbox, project = await plane.store.read(reading.find, who, id)
    return await reading.log(plane.runtimes.of(sandbox), plane.lender, sandbox, project, name, lines)

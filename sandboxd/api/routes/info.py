"""What this server is, whether it is up, and who is calling."""

import asyncio

from fastapi import APIRouter

from sandboxd import __version__
from sandboxd.api.deps import ThePlane, Who
from sandboxd.api.views import View
from sandboxd.control.spend import storage
from sandboxd.errors import NoRoom, Unavailable
from sandboxd.rules.access import Role
from sandboxd.store import settings

router = APIRouter()
root_router = APIRouter()


class Info(View):
    version: str
    installation: str
    runtime: str
    image: str


class Me(View):
    user: str
    role: Role
    thread_id: str | None


@router.get("/info")
async def info(plane: ThePlane, who: Who) -> Info:
    sandbox = plane.config.sandbox
    return Info(version=__version__, installation=plane.installation, runtime=sandbox.runtime, image=sandbox.image)


@router.get("/me")
async def me(who: Who) -> Me:
    return Me(user=who.user, role=who.role, thread_id=who.thread.id if who.thread else None)


@root_router.get("/healthz")
async def alive() -> dict[str, bool]:
    return {"alive": True}


@root_router.get("/readyz")
async def ready(plane: ThePlane, disk: bool = True) -> dict[str, bool]:
    """With `disk=false` a full disk does not count, so that a load balancer still lets a stop through."""
    if plane.store.hub.draining:
        raise Unavailable("draining", "the server is shutting down")
    try:
        async with asyncio.timeout(3):
            await plane.store.read(settings.get, settings.SYSTEM, "installation")
            if disk:
                await storage.require_room(plane.space)
    except NoRoom as problem:
        raise Unavailable(problem.code, problem.message) from None
    except TimeoutError:
        raise Unavailable("store", "the database does not answer") from None
    return {"ready": True}

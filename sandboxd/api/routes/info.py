"""What this server is, whether it is up, and who is calling."""

from fastapi import APIRouter

from sandboxd import __version__
from sandboxd.api.deps import ThePlane, Who
from sandboxd.control.observe import readiness
from sandboxd.control.views import View
from sandboxd.rules.users import Role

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
    await readiness.require_ready(plane.space, disk=disk)
    return {"ready": True}

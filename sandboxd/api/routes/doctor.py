"""The installation's health, for a person."""

from fastapi import APIRouter

from sandboxd.api.deps import ThePlane, Who
from sandboxd.control.observe import doctor as checkup
from sandboxd.control.views import Items

router = APIRouter()


@router.get("/doctor")
async def doctor(plane: ThePlane, who: Who) -> Items[checkup.Check]:
    """Checks the engine, images, keys, repositories and the collector. A failed check names its fix."""
    return Items(items=await checkup.running(plane.doctor_parts, who))

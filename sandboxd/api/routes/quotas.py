"""Quotas and pauses."""

from fastapi import APIRouter

from sandboxd.api.deps import TheOpenRequest, ThePlane, Who
from sandboxd.control.plane import Plane
from sandboxd.control.spend import quota_actions, quota_report, storage
from sandboxd.control.spend.quota_actions import Pause, QuotaChange
from sandboxd.control.spend.quota_report import QuotaView
from sandboxd.control.views import Items
from sandboxd.rules.principal import Principal

router = APIRouter()


async def _view(plane: Plane, who: Principal, scope: str) -> QuotaView:
    return await plane.store.read(quota_report.of_scope, plane.config.limits, who, scope)


@router.get("/quotas")
async def list_quotas(plane: ThePlane, who: Who) -> Items[QuotaView]:
    """A member gets their own and their projects'."""
    return Items(items=await plane.store.read(quota_report.listing, plane.config.limits, who))


@router.patch("/quotas")
async def set_quota(plane: ThePlane, who: Who, opened: TheOpenRequest, body: QuotaChange) -> QuotaView:
    opened.facts = body.model_dump(exclude_unset=True)
    scope = await plane.store.write(quota_actions.set_quota, who, body)
    await storage.measure(plane.space)
    return await _view(plane, who, scope)


@router.post("/pause")
async def pause(plane: ThePlane, who: Who, opened: TheOpenRequest, body: Pause) -> QuotaView:
    """Refuse new threads, sandboxes and model calls, and cut the calls in flight."""
    opened.facts = body.model_dump(exclude_defaults=True)
    return await _view(plane, who, await quota_actions.pause(plane.store, who, body))


@router.post("/resume")
async def resume(plane: ThePlane, who: Who, opened: TheOpenRequest, body: Pause) -> QuotaView:
    """Lift that one pause. Agents whose turns it ended go on."""
    opened.facts = body.model_dump(exclude_defaults=True)
    return await _view(plane, who, await quota_actions.resume(plane.trees, plane.config.limits, who, body))

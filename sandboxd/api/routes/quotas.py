"""Quotas and pauses."""

from fastapi import APIRouter

from sandboxd.api.deps import ThePlane, TheVisit, Who
from sandboxd.api.views import Items, View
from sandboxd.control.plane import Plane
from sandboxd.control.spend import quota_actions, quotas, storage
from sandboxd.control.spend.quota_actions import Pause, QuotaChange
from sandboxd.rules.ids import timestamp
from sandboxd.rules.users import EVERYONE
from sandboxd.store.base import Tx
from sandboxd.store.sandboxes import count_awake

router = APIRouter()


class QuotaView(View):
    scope: str
    """`user`, `project` or `all`. The last has a pause and nothing else."""
    name: str | None
    sandboxes: int | None
    awake: int | None
    monthly_usd: float | None
    spent_usd: float | None
    """Through the gateway, in this calendar month (UTC)."""
    storage_bytes: int | None
    stored_bytes: int | None
    """A user's volumes, logs, uploads and saved work."""
    paused_at: str | None
    paused_by: str | None


def _views(tx: Tx, plane: Plane, scopes: list[str]) -> list[QuotaView]:
    views = []
    for account in quotas.accounts(tx, plane.config.limits, scopes):
        kind, name = quotas.named(tx, account.scope)
        view = QuotaView(
            scope=kind,
            name=name or None,
            sandboxes=account.sandboxes,
            awake=None if kind == EVERYONE else count_awake(tx, account.scope),
            monthly_usd=account.monthly_usd,
            spent_usd=None if kind == EVERYONE else account.spent,
            storage_bytes=storage.quota_of(plane.config.limits, account) if kind == "user" else None,
            stored_bytes=account.stored_bytes or 0 if kind == "user" else None,
            paused_at=timestamp(account.paused_at) if account.paused_at else None,
            paused_by=account.paused_by,
        )
        views.append(view)
    return views


async def _view(plane: Plane, scope: str) -> QuotaView:
    return (await plane.store.read(_views, plane, [scope]))[0]


@router.get("/quotas")
async def list_quotas(plane: ThePlane, who: Who) -> Items[QuotaView]:
    """A member gets their own and their projects'."""
    return Items(items=await plane.store.read(lambda tx: _views(tx, plane, quota_actions.visible_scopes(tx, who))))


@router.patch("/quotas")
async def set_quota(plane: ThePlane, who: Who, opened: TheVisit, body: QuotaChange) -> QuotaView:
    opened.facts = body.model_dump(exclude_unset=True)
    scope = await plane.store.write(quota_actions.set_quota, who, body)
    await storage.measure(plane.space)
    return await _view(plane, scope)


@router.post("/pause")
async def pause(plane: ThePlane, who: Who, opened: TheVisit, body: Pause) -> QuotaView:
    """Refuse new threads, sandboxes and model calls, and cut the calls in flight."""
    opened.facts = body.model_dump(exclude_defaults=True)
    return await _view(plane, await quota_actions.pause(plane.store, who, body))


@router.post("/resume")
async def resume(plane: ThePlane, who: Who, opened: TheVisit, body: Pause) -> QuotaView:
    """Lift that one pause. Agents whose turns it ended go on."""
    opened.facts = body.model_dump(exclude_defaults=True)
    return await _view(plane, await quota_actions.resume(plane.trees, plane.config.limits, who, body))

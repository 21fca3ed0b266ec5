"""The audit log."""

from fastapi import APIRouter
from pydantic import AwareDatetime

from sandboxd.api.deps import Cursor, Limit, TheOpenRequest, ThePlane, Who
from sandboxd.control.auth import audit
from sandboxd.control.requests import Line
from sandboxd.control.views import Items, View
from sandboxd.rules.ids import timestamp

router = APIRouter()


class AuditEntry(View):
    id: str
    at: str
    user: str
    thread_id: str | None
    """Set if one of the user's threads did it."""
    token_id: str | None
    action: str
    request: str
    target: str | None
    status: int | None
    """The answer's HTTP status. None while the request runs, and if it got no answer."""
    address: str | None
    """The caller's IP address, or the id of the sandbox from which the request came."""
    facts: dict[str, object]


@router.get("/audit")
async def read_audit_log(
    plane: ThePlane,
    who: Who,
    opened: TheOpenRequest,
    user: Line | None = None,
    action: Line | None = None,
    target: Line | None = None,
    since: AwareDatetime | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Items[AuditEntry]:
    """Newest first."""
    await opened.among.recorded()
    start = since.timestamp() if since else None
    found = await plane.store.read(audit.listing, who, limit, cursor, start, user=user, action=action, target=target)
    items = [AuditEntry(**vars(entry), at=timestamp(entry.created_at)) for entry in found.items]
    return Items(items=items, next_cursor=found.next_cursor)

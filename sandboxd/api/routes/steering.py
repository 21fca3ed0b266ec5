"""Talking to a thread, and ending it."""

from typing import Annotated

from fastapi import APIRouter, Path

from sandboxd.api.deps import IdempotencyKey, ThePlane, Who, thread_to
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.plane import Plane
from sandboxd.control.requests import Attachments, Dollars, Request, Seconds, Text, once
from sandboxd.control.spend import storage
from sandboxd.control.threads import reading
from sandboxd.control.threads import thread_actions as control
from sandboxd.control.views import ThreadView, View

router = APIRouter()


class NewMessage(Request):
    text: Text
    attachments: Attachments = []
    """Files for the agent. Images are also shown to the model."""
    now: bool = False
    """Interrupt what the agent is doing, a running tool included, so that it reads this at once."""
    wait: bool = False
    """The parent is about to wait on this child, so its notice is held from now."""


class Accepted(View):
    thread_id: str
    message_id: str


class NewLimits(Request):
    budget_usd: Dollars | None = None
    """The total that the thread and its descendants may spend."""
    timeout: Seconds | None = None
    """Seconds from now."""


class Permission(Request):
    allow: bool
    message: Text | None = None


class StopFailure(View):
    thread_id: str
    detail: str


class StoppedThread(ThreadView):
    may_still_run: list[StopFailure]
    """The threads whose processes are not known to have ended."""


class StopReport(View):
    stopped: list[str]
    discarded: list[str]
    """Threads whose turn was cut."""
    undelivered: list[str]
    """Threads whose result their parent had not taken. It stays readable."""
    failed: list[StopFailure]
    """Threads whose processes may still run."""


def _failures(left: dict[str, str]) -> list[StopFailure]:
    return [StopFailure(thread_id=thread_id, detail=detail) for thread_id, detail in left.items()]


async def _stopped(plane: Plane, grant: ThreadGrant, left: dict[str, str]) -> StoppedThread:
    return StoppedThread(**vars(await plane.store.read(reading.view, grant)), may_still_run=_failures(left))


@router.post("/threads/{id}/messages", status_code=202)
async def tell(
    plane: ThePlane,
    who: Who,
    grant: Annotated[ThreadGrant, thread_to("message")],
    body: NewMessage,
    idempotency_key: IdempotencyKey = None,
) -> Accepted:
    """Steers a running turn, answers an open question, or starts the next turn."""
    key = once(who, f"tell {grant.id}", idempotency_key, body)
    sent = await control.tell(plane.trees, plane.space, grant, body.text, key, body.wait, body.attachments, body.now)
    return Accepted(thread_id=grant.id, message_id=sent)


@router.post("/threads/{id}/stop")
async def stop(plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("stop")]) -> StoppedThread:
    """Stops the thread and its descendants. It answers once their processes are gone, or says which may still run."""
    result = await control.stop(plane.trees, plane.gateway, grant)
    return await _stopped(plane, grant, result.failed)


@router.post("/threads/{id}/emergency-stop")
async def emergency_stop(plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("stop")]) -> StopReport:
    """A person's stop of a whole tree, with a report."""
    result = await control.emergency_stop(plane.trees, plane.gateway, grant)
    return StopReport(**vars(result.halt), failed=_failures(result.failed))


@router.post("/threads/{id}/archive")
async def archive(plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("archive")]) -> StoppedThread:
    """Archives the thread and its descendants. A sandbox left with no thread is removed once its work is saved."""
    return await _stopped(plane, grant, await control.archive(plane.trees, plane.gateway, grant))


@router.delete("/threads/{id}", status_code=204)
async def delete_tree(plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("archive")]) -> None:
    """Removes an archived root and its descendants for good, with their logs and saved work."""
    await storage.delete_tree(plane.space, grant)


@router.post("/threads/{id}/limits")
async def raise_limits(
    plane: ThePlane, grant: Annotated[ThreadGrant, thread_to("decide")], body: NewLimits
) -> ThreadView:
    """Raises the thread's limits, and goes on with the work that they cut short."""
    await control.raise_limits(plane.trees, grant, body.budget_usd, body.timeout)
    return await plane.store.read(reading.view, grant)


@router.post("/threads/{id}/permissions/{request_id}", status_code=204)
async def permit(
    plane: ThePlane,
    grant: Annotated[ThreadGrant, thread_to("decide")],
    request_id: Annotated[str, Path(max_length=200)],
    body: Permission,
) -> None:
    await control.permit(plane.trees, grant, request_id, body.allow, body.message or "")

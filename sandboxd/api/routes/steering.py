"""Talking to a thread, and ending it."""

from typing import Annotated

from fastapi import APIRouter, Path

from sandboxd.api.deps import IdempotencyKey, ThePlane, Who, once, thread_to
from sandboxd.api.views import ThreadView, View, thread_view
from sandboxd.control.plane import Plane
from sandboxd.control.requests import Dollars, Request, Seconds, Text
from sandboxd.control.spend import storage
from sandboxd.control.threads import thread_actions as control
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import threads

router = APIRouter()


class NewMessage(Request):
    text: Text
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


async def _now(plane: Plane, who: Principal, thread: Thread) -> ThreadView:
    return await plane.store.read(lambda tx: thread_view(tx, who, threads.get(tx, thread.id)))


def _failures(left: dict[str, str]) -> list[StopFailure]:
    return [StopFailure(thread_id=thread_id, detail=detail) for thread_id, detail in left.items()]


async def _stopped(plane: Plane, who: Principal, thread: Thread, left: dict[str, str]) -> StoppedThread:
    return StoppedThread(**vars(await _now(plane, who, thread)), may_still_run=_failures(left))


@router.post("/threads/{id}/messages", status_code=202)
async def tell(
    plane: ThePlane,
    who: Who,
    thread: Annotated[Thread, thread_to("message")],
    body: NewMessage,
    idempotency_key: IdempotencyKey = None,
) -> Accepted:
    """Steers a running turn, answers an open question, or starts the next turn."""
    key = once(who, f"tell {thread.id}", idempotency_key, body)
    return Accepted(
        thread_id=thread.id,
        message_id=await control.tell(plane.trees, plane.space, who, thread, body.text, key, body.wait),
    )


@router.post("/threads/{id}/stop")
async def stop(plane: ThePlane, who: Who, thread: Annotated[Thread, thread_to("stop")]) -> StoppedThread:
    """Stops the thread and its descendants. It answers once their processes are gone, or says which may still run."""
    result = await control.stop(plane.trees, plane.gateway, thread, who.thread)
    return await _stopped(plane, who, thread, result.failed)


@router.post("/threads/{id}/emergency-stop")
async def emergency_stop(plane: ThePlane, who: Who, thread: Annotated[Thread, thread_to("stop")]) -> StopReport:
    """A person's stop of a whole tree, with a report."""
    result = await control.emergency_stop(plane.trees, plane.gateway, who, thread)
    return StopReport(**vars(result.halt), failed=_failures(result.failed))


@router.post("/threads/{id}/archive")
async def archive(plane: ThePlane, who: Who, thread: Annotated[Thread, thread_to("archive")]) -> StoppedThread:
    """Archives the thread and its descendants. A sandbox left with no thread is removed once its work is saved."""
    return await _stopped(plane, who, thread, await control.archive(plane.trees, plane.gateway, thread, who.thread))


@router.delete("/threads/{id}", status_code=204)
async def delete_tree(plane: ThePlane, who: Who, thread: Annotated[Thread, thread_to("archive")]) -> None:
    """Removes an archived root and its descendants for good, with their logs and saved work."""
    await storage.delete_tree(plane.space, who, thread)


@router.post("/threads/{id}/limits")
async def raise_limits(
    plane: ThePlane, who: Who, thread: Annotated[Thread, thread_to("decide")], body: NewLimits
) -> ThreadView:
    """Raises the thread's limits, and goes on with the work that they cut short."""
    await control.raise_limits(plane.trees, thread, body.budget_usd, body.timeout)
    return await _now(plane, who, thread)


@router.post("/threads/{id}/permissions/{request_id}", status_code=204)
async def permit(
    plane: ThePlane,
    who: Who,
    thread: Annotated[Thread, thread_to("decide")],
    request_id: Annotated[str, Path(max_length=200)],
    body: Permission,
) -> None:
    await control.permit(plane.trees, who, thread, request_id, body.allow, body.message or "")

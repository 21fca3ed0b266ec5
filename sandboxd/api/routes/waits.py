"""Waiting for results, notices and answers, and saying that they have been read."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi import Request as HttpRequest
from pydantic import Field, GetPydanticSchema, StringConstraints

from sandboxd.api.deps import IdempotencyKey, ReadThread, ThePlane, Timeout, Who, thread_to, while_connected
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.event_schema import for_pydantic
from sandboxd.control.requests import Request, Text, once
from sandboxd.control.threads import thread_actions, waits
from sandboxd.control.views import Items, ThreadView, View, thread_view
from sandboxd.rules.event_types import UnreadMessage

router = APIRouter()

OwnThread = Annotated[ThreadGrant, thread_to("act")]
Unread = Annotated[UnreadMessage, GetPydanticSchema(lambda _, make: make(for_pydantic(UnreadMessage, extra="allow")))]


class WaitResult(ThreadView):
    needs_answer: list[str]
    """The caller's children whose questions it has not seen yet."""
    notices: list[Unread] | None
    """An external thread's unread notices, questions and messages."""


class Ack(Request):
    turn: Annotated[int, Field(ge=0, lt=2**31)]


class Read(Request):
    ids: Annotated[list[Annotated[str, StringConstraints(pattern=r"^[0-9]{1,18}$")]], Field(max_length=1000)]


class Question(Request):
    text: Text


class Answer(View):
    message_id: str | None = None
    text: str | None = None


@router.get("/threads/{id}/wait")
async def wait(
    request: HttpRequest,
    plane: ThePlane,
    who: Who,
    grant: ReadThread,
    timeout: Timeout = 50,
    peek: Annotated[bool, Query(description="Leave an external thread's notices unread.")] = False,
) -> WaitResult:
    """Answers once the thread is done or has a question, or as it stands at the timeout."""
    seen = await while_connected(request, waits.wait(plane.trees, grant, timeout, peek))
    view = await plane.store.read(thread_view, who, seen.thread)
    return WaitResult(**vars(view), needs_answer=seen.needs_answer, notices=seen.notices)


@router.post("/threads/{id}/ack", status_code=204)
async def acknowledge(plane: ThePlane, grant: ReadThread, body: Ack) -> None:
    """The parent has taken this child's result, so its notice wakes nobody. From anyone else it changes nothing."""
    await thread_actions.acknowledge(plane.trees, grant, body.turn)


@router.get("/threads/{id}/inbox")
async def inbox(plane: ThePlane, grant: ReadThread) -> Items[Unread]:
    """An external thread's oldest 100 unread messages."""
    return Items(items=await plane.store.read(waits.inbox, grant))


@router.post("/threads/{id}/inbox/read", status_code=204)
async def mark_read(plane: ThePlane, grant: OwnThread, body: Read) -> None:
    await thread_actions.mark_read(plane.trees, grant, body.ids)


@router.post("/threads/{id}/ask", status_code=204)
async def ask(
    plane: ThePlane, who: Who, grant: OwnThread, body: Question, idempotency_key: IdempotencyKey = None
) -> None:
    """Sends the thread's parent a question."""
    await thread_actions.ask(
        plane.trees, plane.space, grant, body.text, once(who, f"ask {grant.id}", idempotency_key, body)
    )


@router.get("/threads/{id}/answer")
async def answer(request: HttpRequest, plane: ThePlane, grant: OwnThread, timeout: Timeout = 50) -> Answer:
    """Waits for the answer to the thread's question. Unless it is then marked read, it also comes as a message."""
    return Answer.model_validate(await while_connected(request, waits.answer(plane.trees, grant, timeout)) or {})

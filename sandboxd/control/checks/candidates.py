"""Reads the figures by which the candidates of a best-of are compared."""

import time
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, GetPydanticSchema

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.event_schema import for_pydantic
from sandboxd.errors import NotFound
from sandboxd.rules.event_types import Candidate
from sandboxd.rules.trees import best_of, prompts
from sandboxd.rules.trees.thread import Thread, Turn
from sandboxd.store import events, threads
from sandboxd.store.base import Tx


class Comparison(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    candidates: list[Annotated[Candidate, GetPydanticSchema(lambda _, make: make(for_pydantic(Candidate)))]]
    done: bool
    """All of them have ended."""
    text: str
    """The same as a table, as their parent is told it."""


def comparison(tx: Tx, grant: ThreadGrant) -> Comparison:
    member = grant.require("read")
    if member.best_of is None or (grant.who.thread and grant.who.thread.id == member.id):
        raise NotFound("no_comparison", f"thread {member.id} is no candidate of a best-of that you can read")
    members = threads.candidates(tx, member)
    rows = [row_of(tx, each) for each in members]
    return Comparison(candidates=rows, done=all(each.done for each in members), text=prompts.comparison(rows))


def row_of(tx: Tx, thread: Thread, unsaved: Sequence[Turn] = ()) -> Candidate:
    """A candidate's figures. `unsaved` are its turns that have settled in this transaction."""
    turn = unsaved[-1] if unsaved else threads.turn(tx, thread.id, thread.turn)
    answer = turn.answer if turn else None
    if answer is None:
        answer = events.written(tx, thread.id, thread.turn, thread.turn_seq, limit=prompts.CANDIDATE_CHARACTERS)
    return best_of.candidate(thread, answer, (turn.settled_at if turn else time.time()) - thread.created_at)

"""Finding threads."""

from dataclasses import replace
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from sandboxd.control.auth import authorize
from sandboxd.control.requests import Line
from sandboxd.control.threads import indexing
from sandboxd.errors import Invalid
from sandboxd.rules import search_terms
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import Status, Thread
from sandboxd.store import threads
from sandboxd.store.base import Store, Tx
from sandboxd.store.paging import Page

_MOST_WORDS = 32
_ROUNDING = 1e-6  # A thread's `created_at` is shown to the microsecond, and must find that thread.


class Filter(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    parent_id: Line | None = None
    root_id: Line | None = None
    roots: bool = False
    """Only threads with no parent."""
    status: Status | None = None
    project: Line | None = None
    sandbox_id: Line | None = None
    run: Line | None = None
    """A run's stem."""
    key: Line | None = None
    """The key of one of the caller's external roots."""
    search: Line | None = None
    """Words that are all in the transcript, in any order and letter case. Archived threads are included."""
    file: Line | None = None
    """A file that it changed: its path, its name or a folder that holds it. Archived threads are included."""
    since: AwareDatetime | None = None
    """Only threads created at or after this time."""
    until: AwareDatetime | None = None
    """Only threads created before this time."""
    archived: bool = False
    """Include archived threads."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Line | None = None


async def prepare(store: Store, who: Principal, wanted: Filter) -> None:
    """Bring the index up to date, if `find` will use it."""
    if _terms(wanted):
        await indexing.catch_up(store, _among(who, wanted))


def _terms(wanted: Filter) -> list[str]:
    words = search_terms.words(wanted.search or "")
    if wanted.search and not 1 <= len(words) <= _MOST_WORDS:
        raise Invalid("search", f"a search takes 1 to {_MOST_WORDS} words of letters or digits")
    return words + ([search_terms.path_term(wanted.file)] if wanted.file else [])


def _among(who: Principal, wanted: Filter) -> threads.Among:
    """The threads that may be listed. A match tells of a transcript, so a search covers only readable ones."""
    visible = authorize.visible_threads(who)
    if not (wanted.search or wanted.file):
        return visible
    if who.thread:
        return replace(visible, delegated_to=[*who.projects, *filter(None, [who.thread.project_id])])
    return visible if who.role != "operator" or who.reads_transcripts else replace(visible, user=who.user)


def find(tx: Tx, who: Principal, wanted: Filter) -> Page[Thread]:
    equal = {
        "parent_id": wanted.parent_id and authorize.thread(tx, who, "see", wanted.parent_id).id,
        "root_id": wanted.root_id and authorize.thread(tx, who, "see", wanted.root_id).id,
        "project_id": wanted.project and authorize.project(tx, who, wanted.project).id,
        # A stem is made from the prompt's first words, which an operator must not be able to confirm.
        "user": who.user if wanted.key or (wanted.run and who.role == "operator") else None,
        **wanted.model_dump(include={"status", "sandbox_id", "run", "key"}),
    }
    archived = wanted.archived or wanted.status == "archived" or bool(wanted.run or wanted.search or wanted.file)
    return threads.listing(
        tx,
        _among(who, wanted),
        equal,
        roots=wanted.roots,
        archived=archived,
        limit=wanted.limit,
        cursor=wanted.cursor,
        terms=_terms(wanted),
        since=wanted.since.timestamp() - _ROUNDING if wanted.since else None,
        until=wanted.until.timestamp() - _ROUNDING if wanted.until else None,
    )

"""Finding threads."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from sandboxd.control.auth import authorize
from sandboxd.control.requests import Line
from sandboxd.rules.access import Principal
from sandboxd.rules.trees.thread import Status, Thread
from sandboxd.store import threads
from sandboxd.store.base import Tx
from sandboxd.store.paging import Page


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
    archived: bool = False
    """Include archived threads."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Line | None = None


def find(tx: Tx, who: Principal, wanted: Filter) -> Page[Thread]:
    equal = {
        "parent_id": wanted.parent_id and authorize.thread(tx, who, "see", wanted.parent_id).id,
        "root_id": wanted.root_id and authorize.thread(tx, who, "see", wanted.root_id).id,
        "project_id": wanted.project and authorize.project(tx, who, wanted.project).id,
        # A stem is made from the prompt's first words, which an operator must not be able to confirm.
        "user": who.user if wanted.key or (wanted.run and who.role == "operator") else None,
        **wanted.model_dump(include={"status", "sandbox_id", "run", "key"}),
    }
    archived = wanted.archived or wanted.status == "archived" or bool(wanted.run)
    return threads.listing(
        tx,
        authorize.visible_threads(who),
        equal,
        roots=wanted.roots,
        archived=archived,
        limit=wanted.limit,
        cursor=wanted.cursor,
    )

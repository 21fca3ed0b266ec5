"""Finds what a caller names, and refuses what that caller may not do with it."""

import difflib
from dataclasses import dataclass
from typing import Literal

from sandboxd.errors import NotFound, Unavailable
from sandboxd.rules import access
from sandboxd.rules.access import Action, Principal
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import projects, sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.store.threads import Among


@dataclass(frozen=True)
class ThreadGrant:
    """What one caller may do with one thread.

    Routes hold this in place of the thread. A function in `control` gets the thread by naming what it will do with it.
    """

    who: Principal
    _thread: Thread
    _ancestors: list[str]

    def require(self, action: Action) -> Thread:
        """The thread as it was found, if the caller may do this with it."""
        access.check_thread(self.who, action, self._thread, self._ancestors)
        return self._thread

    @property
    def id(self) -> str:
        return self._thread.id

    @property
    def is_another_users(self) -> bool:
        return self._thread.user != self.who.user


def thread(tx: Tx, who: Principal, action: Action, given: str) -> Thread:
    return thread_grant(tx, who, action, given).require(action)


def thread_grant(tx: Tx, who: Principal, action: Action, given: str) -> ThreadGrant:
    """Find a thread by id or prefix, and refuse at once if the caller may not do `action`."""
    found = threads.find(tx, given)
    if found is None:
        near = Among(root_id=who.thread.root_id) if who.thread else visible_threads(who)
        found = threads.lookup(tx, given, near)
    grant = ThreadGrant(who, found, threads.ancestors(tx, found) if who.thread else [])
    grant.require(action)
    return grant


def only_user(who: Principal) -> str | None:
    """The user to whom a person's lists are limited, or None if they show everyone's."""
    return None if who.sees_everyone else who.user


def visible_threads(who: Principal) -> Among:
    """The threads that are in the caller's lists."""
    if who.thread is None:
        return Among(user=only_user(who))
    top = who.thread.parent_id if who.thread.side and who.thread.parent_id else who.thread.id
    return Among(root_id=who.thread.root_id, below=top)


def sandbox(tx: Tx, who: Principal, action: Literal["see", "use", "delete"], given: str) -> Sandbox:
    access.require_person(who, "reach sandboxes")
    found = sandboxes.get(tx, given, user=only_user(who))
    access.check_sandbox(who, action, found)
    if found.state == "removed" and not (action == "delete" and found.saved):
        raise NotFound("unknown_sandbox", f"sandbox {found.id} has been removed")
    return found


def project(tx: Tx, who: Principal, given: str) -> Project:
    found = projects.find(tx, given)
    if found and access.may_use_project(who, found.id):
        return found
    if who.thread:
        raise NotFound("unknown_project", f"this thread cannot reach a project {given}; {_why_not(tx, who.thread)}")
    names = [known.name for known in projects.every(tx) if access.may_use_project(who, known.id)]
    near = difflib.get_close_matches(given, names, n=1)
    hint = f"did you mean {near[0]}?" if near else "see `sandboxd project list`, or add it with `sandboxd project add`"
    raise NotFound("unknown_project", f"there is no project {given} that you can reach; {hint}")


def _why_not(tx: Tx, caller: Thread) -> str:
    """What keeps a thread from another project. It is the same whether or not that project exists."""
    if caller.restricted:
        return "it is restricted, since it began from an outsider's code"
    if not (own := projects.find(tx, caller.project_id)):
        return "it has no project of its own"
    command = f"sandboxd project set {own.name} --delegate-to PROJECT"
    return f"its user must be a member there, and an administrator must allow it with `{command}`"


def require_project(who: Principal, found: Project) -> None:
    if not access.may_use_project(who, found.id):
        raise NotFound("unknown_project", f"there is no project {found.id} that you can reach")


def require_kept_rights(before: Principal, now: Principal) -> None:
    """Refuse to go on with a long request if its caller has lost a right since it began."""
    if access.has_lost(before, now):
        raise Unavailable("access_changed", "your access changed during this request; try again")

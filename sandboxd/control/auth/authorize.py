"""Finds what a caller names, and refuses what that caller may not do with it."""

import difflib
from typing import Literal

from sandboxd.errors import NotFound
from sandboxd.rules import access
from sandboxd.rules.access import Action, Principal
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import projects, sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.store.threads import Among


def thread(tx: Tx, who: Principal, action: Action, given: str) -> Thread:
    found = threads.find(tx, given)
    if found is None:
        near = Among(root_id=who.thread.root_id) if who.thread else visible_threads(who)
        found = threads.lookup(tx, given, near)
    access.check_thread(who, action, found, threads.ancestors(tx, found) if who.thread else [])
    return found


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
        raise NotFound("unknown_project", f"a thread can name only its own project, not {given}")
    names = [known.name for known in projects.every(tx) if access.may_use_project(who, known.id)]
    near = difflib.get_close_matches(given, names, n=1)
    hint = f"did you mean {near[0]}?" if near else "see `sandboxd project list`, or add it with `sandboxd project add`"
    raise NotFound("unknown_project", f"there is no project {given} that you can reach; {hint}")

"""People's own machines as sandboxes: joining, leaving, and which threads one takes."""

import secrets
import time
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field, StringConstraints

from sandboxd.control.requests import Line, Name, Request
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.trees import Trees
from sandboxd.errors import Conflict, Forbidden, Invalid
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes import sandbox_states
from sandboxd.rules.sandboxes.sandbox import AWAKE, OFFLINE, MachineFacts, Sandbox
from sandboxd.rules.trees.scheduling import show_waiting_in_sandbox
from sandboxd.rules.trees.settling import lose_sandbox
from sandboxd.store import sandboxes
from sandboxd.store.accounts import users
from sandboxd.store.base import Tx

_LEFT = "`sandboxd host` was ended during this turn; start it again, and the next message goes on from here"
_REVOKED = "the token that this machine joined with was revoked; run `sandboxd host` again, and send a message"


class Machine(Request):
    id: Line | None = None
    """The sandbox that this machine was the last time, whose threads it takes up again."""
    name: Line
    folders: Annotated[
        list[Annotated[str, StringConstraints(max_length=1000, pattern=r"^/[^\x00-\x1f\x7f]*$")]],
        Field(min_length=1, max_length=100),
    ]
    """Absolute paths. Threads start only in these."""
    providers: Annotated[list[Name], Field(max_length=100)]
    """The harnesses that are installed."""
    bypass_permissions: bool = False


def join(tx: Tx, trees: Trees, who: Principal, machine: Machine) -> Sandbox:
    """Register a machine, which then dials in. Each join has a new credential, so an earlier one stops working."""
    access.require_person(who, "join a machine")
    access.require_worker(who, "join a machine")
    users.lock_token(tx, who.token_id)
    host = MachineFacts(
        name=machine.name,
        folders=machine.folders,
        providers=machine.providers,
        bypass_permissions=machine.bypass_permissions,
        join=secrets.token_hex(4),
        token_id=who.token_id,
    )
    known = sandboxes.find(tx, machine.id) if machine.id else None
    if known and known.kind == "host" and known.user == who.user:
        sandbox = _take_down(tx, trees, known.id)
        if not sandbox_states.is_machine_removed(sandbox):
            with sandboxes.changing(tx, sandbox):
                sandbox.host = host
                sandbox_states.rejoin_machine(sandbox)
            return sandbox
    sandbox = Sandbox(new_id("sb"), time.time(), who.user, kind="host", standalone=True, used=True, host=host)
    sandboxes.add(tx, sandbox)
    return sandbox


def leave(tx: Tx, trees: Trees, left: Sandbox) -> None:
    """Disconnect a machine that has said that it ended.

    One that merely goes silent may be asleep, and loses nothing.
    """
    lifecycle.lock_trees(tx, left.id)
    if sandboxes.get(tx, left.id, lock=True).host == left.host:  # or it has joined again since
        _take_down(tx, trees, left.id)


def disconnect(tx: Tx, trees: Trees, token_ids: set[str]) -> None:
    """End the credentials of the machines that joined with these tokens. Their threads stay."""
    for machine in sandboxes.machines(tx):
        # A disabled user's machine is removed instead, and learns that over its link.
        if machine.host.get("token_id") in token_ids and users.principal(tx, machine.user or ""):
            with sandboxes.changing(tx, _take_down(tx, trees, machine.id, _REVOKED)) as down:
                down.host = {**down.host, "join": secrets.token_hex(4)}


def _take_down(tx: Tx, trees: Trees, sandbox_id: str, why: str = _LEFT) -> Sandbox:
    lifecycle.lock_trees(tx, sandbox_id)
    with sandboxes.changing(tx, sandbox_id) as sandbox:
        was_connected = sandbox_states.disconnect_machine(sandbox)
    if was_connected:
        lifecycle.in_trees(tx, trees, sandbox_id, lambda tree: lose_sandbox(tree, sandbox_id, "sandbox_lost", why))
        sandboxes.drop_commands(tx, sandbox_id)
    return sandbox


def mark_offline(tx: Tx, trees: Trees, kept: Sandbox, detail: str) -> None:
    """Mark a silent machine offline. It keeps its turns, and is offered no new thread until it dials again."""
    lifecycle.lock_trees(tx, kept.id)
    with lifecycle.fenced(tx, kept) as machine:
        sandbox_states.go_offline(machine, detail)
    lifecycle.in_trees(tx, trees, kept.id, lambda tree: show_waiting_in_sandbox(tree, kept.id, detail))


def mark_online(tx: Tx, trees: Trees, sandbox: Sandbox) -> None:
    """Mark a machine online again. The caller has locked `sandbox` and its trees."""
    with sandboxes.changing(tx, sandbox):
        sandbox_states.come_online(sandbox)
    lifecycle.in_trees(tx, trees, sandbox.id, lambda tree: show_waiting_in_sandbox(tree, sandbox.id, None))


def choose(tx: Tx, user: str, cwd: str | None) -> Sandbox:
    """The user's connected machine that shares `cwd`, or else the one that connected last."""
    joined = (machine for machine in sandboxes.machines(tx, user) if machine.state in ("pending", *AWAKE))
    machines = [
        machine for machine in joined if machine.reason != OFFLINE and not sandbox_states.is_machine_removed(machine)
    ]
    if not machines:
        raise Conflict("no_host", "no machine of yours is connected; run `sandboxd host FOLDER` on it")
    return next((machine for machine in reversed(machines) if cwd and _holds(machine, cwd)), machines[-1])


def folder(machine: Sandbox, cwd: str | None, provider: str) -> str:
    """A local thread's folder, if that machine can take the thread."""
    name, folders, providers = machine.host["name"], machine.host["folders"], machine.host["providers"]
    if provider not in providers:
        fix = "install it and run `sandboxd host` again, or use --where fresh"
        raise Invalid("missing_harness", f"{name} has {', '.join(providers)}, but not {provider}; {fix}")
    if cwd and not _holds(machine, cwd):
        raise Forbidden("folder", f"{cwd} is outside the folders that `sandboxd host` was given: {', '.join(folders)}")
    return cwd or folders[0]


def _holds(machine: Sandbox, cwd: str) -> bool:
    """Whether `cwd` is in a folder of the machine, by name alone. The runner checks again, with links resolved."""
    path = PurePosixPath(cwd)
    return ".." not in path.parts and any(path.is_relative_to(folder) for folder in machine.host["folders"])

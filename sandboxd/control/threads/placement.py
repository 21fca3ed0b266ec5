"""Which sandbox a new thread runs in."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass

from sandboxd.config import Config
from sandboxd.control import requests
from sandboxd.control.auth import authorize
from sandboxd.control.projects import devcontainer
from sandboxd.control.requests import NewSandbox, Spawn
from sandboxd.control.sandboxes import machines, spares
from sandboxd.control.sandboxes.fleet import StoredFleet
from sandboxd.control.spend import quotas, storage
from sandboxd.control.threads import start_point
from sandboxd.control.threads.spawn_parts import SpawnParts
from sandboxd.errors import Conflict, Forbidden, Invalid
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import new_id
from sandboxd.rules.link_messages import GitIdentity
from sandboxd.rules.sandboxes import capacity, devcontainer_notes, sandbox_states
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.trees.thread import Thread, Where
from sandboxd.rules.users import scopes
from sandboxd.store import projects, sandboxes, settings
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs
from sandboxd.tasks import background


@dataclass(frozen=True)
class FreshSandbox:
    """All that a new sandbox needs, checked before anything is made."""

    project: Project | None
    image: str
    spare_key: str
    origin: start_point.StartPoint
    git: GitIdentity
    config: Config
    restricted: bool


def _identity(given: requests.GitIdentity | None) -> GitIdentity:
    return {"name": given.name, "email": given.email} if given else {}


async def plan(
    parts: SpawnParts,
    request: NewSandbox,
    project: Project | None,
    parent: Thread | None,
    carries: storage.Carries,
    given: start_point.StartPoint | None = None,
) -> FreshSandbox:
    """Check the image and find the start point of a new sandbox, before anything is made."""
    image = spares.image_of(parts.config.sandbox, project)
    from_file = project is not None and project.effective.image != project.image  # Then it may have changed.
    git = _identity(request.git)
    if not git and parent and parent.sandbox_id:
        git = (await parts.store.read(sandboxes.get, parent.sandbox_id)).git

    async def find() -> start_point.StartPoint:
        return given or await start_point.origin(parts.workspaces, parts.lender, request, project, parent, carries)

    # Neither goes on, perhaps packing work, once the other has refused the spawn.
    async with (
        background(find()) as finding,
        background(asyncio.sleep(0, "") if from_file else parts.runtime.check(image)) as checking,
    ):
        image_id, origin = await asyncio.gather(checking, finding)
    # A project that had no devcontainer.json waits for no fetch here. Its sandbox notices a new one.
    if project and project.effective.devcontainer_file and (source := origin.source):
        project = await devcontainer.refresh_at(parts.store, parts.workspaces, project, source.trunk, source.state)
        if problem := devcontainer_notes.obstacle(project):
            raise problem
        if from_file or image != spares.image_of(parts.config.sandbox, project):
            image = spares.image_of(parts.config.sandbox, project)
            image_id = await parts.runtime.check(image, anonymous=project.repository_names(image))
    git = git or _identity(origin.git)
    restricted = origin.restricted or bool(
        (parent and parent.restricted) or (origin.source and origin.source.restricted)
    )
    return FreshSandbox(
        project, image, spares.key(parts.config, image_id, project), origin, git, parts.config, restricted
    )


def provide(
    tx: Tx,
    fresh: FreshSandbox,
    user: str,
    *,
    standalone: bool = False,
    ancestors: Collection[str] = (),
    now: bool = True,
) -> Sandbox:
    """Claim a spare, or put a new sandbox in line. Unless it is wanted `now`, it sleeps until its thread may run.

    `ancestors` are the sandboxes of the new thread's active ancestors.
    """
    project_id, source = fresh.project.id if fresh.project else None, fresh.origin.source
    fleet = StoredFleet(tx, fresh.config, quotas.admit(tx, fresh.config.limits, user, project_id, spends=False))
    if limit := capacity.limit_held_by(fleet, [sandboxes.get(tx, id) for id in ancestors], user, project_id):
        message = f"this thread's own ancestors hold all the sandboxes that it may have ({limit.name})"
        raise Conflict("sandbox_limit", f"{message}; use --where shared")
    for blob_id in filter(None, (fresh.origin.carry, fresh.origin.saved, fresh.origin.saved_homes)):
        blobs.keep(tx, blob_id, user)
    if fresh.project and time.time() - (fresh.project.used_at or 0) > 60:
        projects.mark_used(tx, fresh.project.id, time.time())

    def furnish(sandbox: Sandbox) -> Sandbox:
        sandbox.created_at, sandbox.standalone, sandbox.restricted = time.time(), standalone, fresh.restricted
        sandbox.git, sandbox.carry = fresh.git, fresh.origin.carry
        sandbox.saved, sandbox.saved_homes = fresh.origin.saved, fresh.origin.saved_homes
        if source:
            sandbox.source, sandbox.branch = source, f"sandboxd/{sandbox.id}"
        return sandbox

    # A spare has had the secrets, so a restricted sandbox is always new.
    if now and not fresh.restricted and (spare := _find_spare(tx, fleet, fresh.spare_key, user, project_id)):
        with sandboxes.changing(tx, spare):
            sandbox_states.claim(spare, user, as_it_is=not (source or fresh.git or fresh.origin.saved))
            return furnish(spare)
    sandbox = Sandbox(new_id("sb"), 0, user, project_id, image=fresh.image, state="pending" if now else "asleep")
    sandbox.anonymous_image = spares.is_anonymous(fresh.image, fresh.project)
    sandboxes.add(tx, furnish(sandbox))
    return sandbox


def _find_spare(tx: Tx, fleet: StoredFleet, key: str, user: str, project_id: str | None) -> Sandbox | None:
    if any(map(fleet.limit, scopes(user, project_id))):
        settings.lock_installation(tx)  # So that her quotas still have room when the claim commits.
    return sandboxes.claim_spare(tx, key) if capacity.may_claim_spare(fleet, user, project_id) else None


def existing(tx: Tx, who: Principal, request: Spawn, parent: Thread | None) -> tuple[Where, Sandbox | None]:
    """Where the thread goes, and its sandbox unless that is to be a new one."""
    if request.where == "fresh":
        if request.sandbox_id or request.side_of:
            raise Invalid("where", "a fresh thread gets a new sandbox, so it can neither name one nor be a side chat")
        return "fresh", None
    if request.sandbox_id:
        sandbox = authorize.sandbox(tx, who, "use", request.sandbox_id)
    elif parent and parent.sandbox_id and (request.where != "local" or parent.where == "local"):
        sandbox = sandboxes.get(tx, parent.sandbox_id)
    elif request.where == "local":
        if who.thread:
            raise Forbidden("cloud_to_local", "a cloud thread cannot start anything on a person's machine")
        sandbox = machines.choose(tx, who.user, request.cwd)
    elif request.where == "shared":
        raise Invalid("where", "`shared` needs a parent that has a sandbox; use `fresh`")
    else:
        return "fresh", None
    if sandbox.user != (parent.user if parent else who.user) or (sandbox.kind == "host" and sandbox.user != who.user):
        raise Forbidden("forbidden", f"sandbox {sandbox.id} takes only the threads of its own user")
    if request.where == "local" and sandbox.kind != "host":
        raise Invalid("where", f"sandbox {sandbox.id} is not a person's machine")
    if request.ref or request.pr or request.carry:
        raise Invalid("where", "a ref, a pull request or carried work needs a checkout of its own; add --where fresh")
    if request.trust:
        raise Invalid("where", "--trust vouches for the code of a new checkout; add --where fresh")
    return ("local" if sandbox.kind == "host" else "shared"), sandbox

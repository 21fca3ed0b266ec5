"""Which sandbox a new thread runs in."""

import asyncio
import time
from dataclasses import dataclass

from sandboxd.config.limits import LimitsConfig
from sandboxd.control import hosts, quotas, reach, sources, spares, storage
from sandboxd.control.plane import Plane
from sandboxd.control.requests import NewSandbox, Spawn
from sandboxd.errors import Forbidden, Invalid
from sandboxd.model.access import Principal
from sandboxd.model.ids import new_id
from sandboxd.model.sandbox import Project, Sandbox
from sandboxd.model.thread import Thread, Where
from sandboxd.store import blobs, projects, sandboxes
from sandboxd.store.base import Tx


@dataclass(frozen=True)
class Fresh:
    """All that a new sandbox needs, checked before anything is made."""

    project: Project | None
    image: str
    spare_key: str
    origin: sources.Origin
    git: dict[str, str]
    limits: LimitsConfig
    restricted: bool


async def plan(
    plane: Plane, request: NewSandbox, project: Project | None, parent: Thread | None, carries: storage.Carries
) -> Fresh:
    image = spares.image_of(plane, project)
    git = request.git.model_dump() if request.git else {}
    if not git and parent and parent.sandbox_id:
        git = (await plane.store.read(sandboxes.get, parent.sandbox_id)).git
    finding = asyncio.ensure_future(sources.origin(plane, request, project, parent, carries))
    try:
        image_id, origin = await asyncio.gather(plane.runtime.check(image), finding)
    finally:
        finding.cancel()  # It must not go on packing work for a spawn that is refused.
    git = git or (origin.git.model_dump() if origin.git else {})
    restricted = bool((parent and parent.restricted) or (origin.source and origin.source.restricted))
    return Fresh(project, image, spares.key(plane, image_id, project), origin, git, plane.config.limits, restricted)


def provide(tx: Tx, fresh: Fresh, user: str, *, standalone: bool = False) -> Sandbox:
    """Claim a spare, or put a new sandbox in line. A spare has had the secrets, so a restricted one is always new."""
    project_id = fresh.project.id if fresh.project else None
    quotas.admit(tx, fresh.limits, user, project_id, spends=False)
    may_claim = not fresh.restricted and quotas.has_room(tx, fresh.limits, user, project_id)
    spare = sandboxes.claim_spare(tx, fresh.spare_key) if may_claim else None
    sandbox_id = spare.id if spare else new_id("sb")
    source = fresh.origin.source
    if fresh.origin.carry:
        blobs.keep(tx, fresh.origin.carry, user)
    if fresh.project and time.time() - (fresh.project.used_at or 0) > 60:
        projects.update(tx, fresh.project, used_at=time.time())
    own = {
        "user": user,
        "standalone": standalone,
        "source": source and source.to_json(),
        "branch": source and f"sandboxd/{sandbox_id}",
        "git": fresh.git,
        "carry": fresh.origin.carry,
        "restricted": fresh.restricted,
    }
    if spare is None:
        sandbox = Sandbox(sandbox_id, time.time(), project_id=project_id, image=fresh.image, **own)  # type: ignore[arg-type]
        sandboxes.add(tx, sandbox)
        return sandbox
    # With no checkout to move and nothing to tell its runner, a ready spare is ready for its user too.
    ready = spare.state == "ready" and not source and not fresh.git
    state = {"state": "ready", "used": True} if ready else {"state": "starting", "prepared": False}
    sandboxes.update(tx, spare, spare_key=None, created_at=time.time(), **own, **state)
    return spare


def existing(tx: Tx, who: Principal, request: Spawn, parent: Thread | None) -> tuple[Where, Sandbox | None]:
    """Where the thread goes, and its sandbox unless that is to be a new one."""
    if request.where == "fresh":
        if request.sandbox_id or request.side_of:
            raise Invalid("where", "a fresh thread gets a new sandbox, so it can neither name one nor be a side chat")
        return "fresh", None
    if request.sandbox_id:
        sandbox = reach.sandbox(tx, who, "use", request.sandbox_id)
    elif parent and parent.sandbox_id and (request.where != "local" or parent.where == "local"):
        sandbox = sandboxes.get(tx, parent.sandbox_id)
    elif request.where == "local":
        if who.thread:
            raise Forbidden("cloud_to_local", "a cloud thread cannot start anything on a person's machine")
        sandbox = hosts.choose(tx, who.user, request.cwd)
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

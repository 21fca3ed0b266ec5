"""Decides what a new volume starts as: a clone of an environment, the build of one, or neither."""

import time
from dataclasses import dataclass, replace

from sandboxd.errors import Problem
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes import environment as rules
from sandboxd.rules.sandboxes.environment import Environment
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.source import Source
from sandboxd.store import projects
from sandboxd.store.base import Store, Tx
from sandboxd.store.work import environments
from sandboxd.workspaces import Workspaces

_RECHECK_SECONDS = 1
"""Nobody is told when a builder is deleted or fails to start."""
_USE_SECONDS = 60
"""How exactly an environment's last use is recorded."""


@dataclass(frozen=True)
class Choice:
    user: str | None
    """Whose the sandbox was when this was chosen. A spare may have been claimed since."""
    source: Source | None
    clone_of: Environment | None = None
    build: Environment | None = None
    """The environment that this sandbox is to build, and that others may be waiting for."""

    @property
    def frozen_id(self) -> str | None:
        """The environment that the runtime is to clone. One in a blob is unpacked instead."""
        return self.clone_of.id if self.clone_of and not self.clone_of.blob else None


def may_build(sandbox: Sandbox, source: Source) -> bool:
    """Whether what set-up makes in this sandbox may be shared. What a person carries or vouches for never is."""
    carried = sandbox.carry is not None and source.carry_trusted and source.is_trusted
    return source.trust != "vouched" and not carried and source.trusted_commit is not None


async def wanted(
    workspaces: Workspaces, sandbox: Sandbox, project: Project, source: Source, image_id: str
) -> Environment | None:
    """The environment that the source's trusted commit calls for. None if there is no such commit to be had."""
    if not (project.setup and (commit := source.trusted_commit)):
        return None
    try:
        inputs = await workspaces.setup_inputs(source, commit, project.setup, ask_remote=sandbox.saved is not None)
    except Problem:  # The checkout says why, or does without the remote.
        return None
    now, on_trunk = time.time(), commit == source.trunk
    return Environment(
        id=new_id("en"),
        project_id=project.id,
        recipe=rules.recipe(project, image_id, restricted=sandbox.restricted),
        inputs=inputs,
        commit=commit,
        ref=source.ref,
        on_trunk=on_trunk,
        restricted=sandbox.restricted,
        builder=sandbox.id,
        created_at=now,
        based_at=now,
        used_at=now,
    )


async def choose(store: Store, sandbox: Sandbox, source: Source, new: Environment) -> Choice | Environment:
    """Choose for a sandbox that wants the environment `new`, or return the build that it must wait for."""
    plain = Choice(sandbox.user, source)
    known = await store.read(environments.of_project, new.project_id)
    found = rules.ready(known, new.recipe, new.inputs, now := time.time())
    if found and found is rules.latest(known) and now - found.used_at < _USE_SECONDS:
        return replace(plain, clone_of=found)
    return await store.write(_choose, plain, new, may_build(sandbox, source))


def _choose(tx: Tx, plain: Choice, new: Environment, shares: bool) -> Choice | Environment:
    projects.lock(tx, new.project_id)  # So that one sandbox builds, and a change of secrets finds its build.
    known, now = environments.of_project(tx, new.project_id), time.time()
    if found := rules.ready(known, new.recipe, new.inputs, now):
        environments.update(tx, found.id, used_at=now, on_trunk=found.on_trunk or (shares and new.on_trunk))
        return replace(plain, clone_of=found)
    building = [each for each in known if each.state == "building"]
    # An earlier try broke off, or failed on what another set-up had left. This one starts from nothing.
    earlier = [each.id for each in building if each.builder == new.builder]
    environments.remove(tx, earlier)
    seed = None if earlier else rules.seed(known, new.recipe, now)
    if not shares:
        return replace(plain, clone_of=seed)
    others = environments.live_builders(tx) - {new.builder}
    for each in building:
        if (each.recipe, each.inputs) == (new.recipe, new.inputs) and each.builder in others:
            return each
    build = replace(new, created_at=now, used_at=now, based_at=seed.based_at if seed else now)
    environments.add(tx, build)
    return replace(plain, clone_of=seed, build=build)


async def wait_for(store: Store, build: Environment) -> Environment | None:
    """Wait until a build has ended, and return it. None if it was given up."""

    def look(tx: Tx) -> Environment | None:
        found = next((each for each in environments.of_project(tx, build.project_id) if each.id == build.id), None)
        if found and found.state == "building" and found.builder not in environments.live_builders(tx):
            return None
        return found

    with store.hub.watch(environments.CHANGED) as watch:
        while (found := await store.read(look)) and found.state == "building":
            await watch.wait(_RECHECK_SECONDS)
        return found

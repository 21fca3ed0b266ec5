"""Fills a sandbox's volume before its first turn."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from sandboxd.control.environments import build_log, choosing, freezing
from sandboxd.control.environments.choosing import Choice
from sandboxd.control.projects import devcontainer
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.control.sandboxes.setup_command import SetUp, show
from sandboxd.control.trees import Trees
from sandboxd.control.work import carried, restoring, trust
from sandboxd.errors import Invalid, Problem
from sandboxd.link.session import Link
from sandboxd.rules.event_types import DevContainerLeftOut, SandboxStep
from sandboxd.rules.sandboxes import devcontainer_notes, sandbox_states
from sandboxd.rules.sandboxes.environment import LOST, Environment, recipe
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.source import Source
from sandboxd.runner.services.sockets import USED_BY_SETUP
from sandboxd.store import projects
from sandboxd.store.work import blobs, environments
from sandboxd.workspaces import setup

logger = logging.getLogger(__name__)

_WAITING = "sandboxd: another sandbox is running this set-up; see `sandboxd project environment {project} --log`\n"
_CURRENT_SECONDS = 2
"""For this long, the answer that a spawn got from the remote stands."""


@asynccontextmanager
async def step(trees: Trees, sandbox: Sandbox, name: str, *, quiet: bool = False) -> AsyncIterator[None]:
    """Time one step of a start, for the log and the trace of each thread that waits. A `quiet` one only if it fails."""
    began = time.monotonic()

    async def log(error: str | None) -> None:
        event = SandboxStep(type="sandbox.step", step=name, duration=time.monotonic() - began, error=error)
        await trees.store.write(lambda tx: lifecycle.log_to_waiting(tx, trees, sandbox.id, event))

    try:
        yield
    except Problem as problem:
        if problem.code not in ("capacity", "new_volume"):
            await log(problem.code)
        raise
    if sandbox.user and not quiet:
        await log(None)


class NeedsNewVolume(Problem):
    """The volume holds no work and is to be replaced: set-up needs a clean one, or a clone will do better."""

    def __init__(self) -> None:
        super().__init__("new_volume", "its volume is replaced before set-up")


async def choose_volume(parts: ProvisionParts, sandbox: Sandbox) -> Choice | None:
    """Decide what a sandbox's new volume starts as, waiting for a build if need be. None if it has no set-up to run."""
    if sandbox.prepared or sandbox.touched or sandbox.kind == "host":
        return None
    project = await parts.store.read(projects.effective, sandbox.project_id)
    if not (project and project.setup):
        return None
    if sandbox.spool or sandbox.epoch > 1:  # Whatever an earlier start left half made is never built on.
        await parts.runtime.remove(sandbox.id)
    async with step(parts.trees, sandbox, "checkout", quiet=True):
        source = await _starting_point(parts, sandbox, project)
        image_id = await parts.runtime.check(sandbox.image, anonymous=sandbox.anonymous_image)
    wanted = source and await choosing.wanted(parts.workspaces, sandbox, project, source, image_id)
    while source and wanted:
        chosen = await choosing.choose(parts.store, sandbox, source, wanted)
        if isinstance(chosen, Choice):
            return chosen
        async with step(parts.trees, sandbox, "setup"):
            await show(parts, sandbox, _WAITING.format(project=project.name))
            ended = await choosing.wait_for(parts.store, chosen)
            if ended and ended.reason == "setup":
                raise Problem("setup", ended.detail or "")
        if ended and ended.state == "failed":
            break
    return Choice(sandbox.user, source)


@asynccontextmanager
async def cloning(parts: ProvisionParts, choice: Choice | None) -> AsyncIterator[None]:
    """Drop the chosen environment if its files turn out to be gone, and start over."""
    try:
        yield
    except Problem as problem:
        if problem.code != LOST or not (choice and choice.clone_of):
            raise
        logger.warning("environment %s is dropped: %s", choice.clone_of.id, problem.message)
        await parts.store.write(environments.remove, [choice.clone_of.id])
        raise NeedsNewVolume from problem


async def prepare(
    parts: ProvisionParts, link: Link, sandbox: Sandbox, project: Project | None, choice: Choice | None
) -> None:
    """Check out the sandbox's code and run the project's set-up, unless its environment has.

    Set-up has full access only while all that has been on the volume is trusted. Other code comes after it.
    """
    if sandbox.prepared or sandbox.kind == "host":
        return
    if project and project.devcontainer and not (sandbox.used or sandbox.saved):
        await _notice_devcontainer(parts, sandbox, project.effective)
    if project and sandbox.user and (left_out := devcontainer_notes.summary(project)):
        told = DevContainerLeftOut(type="devcontainer.left_out", message=left_out)
        await parts.store.write(lambda tx: lifecycle.log_to_waiting(tx, parts.trees, sandbox.id, told))
    set_up = SetUp(parts, link, sandbox, project.setup) if project and project.setup else None
    if set_up and sandbox.touched and (not sandbox.used or await _is_empty(link)):
        raise NeedsNewVolume
    if choice and project:
        await _make_environment(parts, link, sandbox, project, choice)
    if choice and choice.user == sandbox.user:
        source, is_spare = choice.source, False
    else:
        async with step(parts.trees, sandbox, "checkout", quiet=True):
            source, is_spare = await _starting_point(parts, sandbox, project), True

    async def finish_set_up(set_up: SetUp) -> None:
        if await set_up.is_current():
            return
        if is_spare and source and choosing.may_build(sandbox, source):
            raise NeedsNewVolume  # It is a clone of another environment than this commit's.
        async with step(parts.trees, sandbox, "setup"):
            await set_up.run_with_full_access()

    if source is None or _is_all_trusted(sandbox, source):
        await _fill(parts, link, sandbox, source)
        if set_up:
            await finish_set_up(set_up)
        return

    base, at_start = source.trusted_commit, False
    if set_up and base and not sandbox.touched:
        if await _check_out_base(parts, link, sandbox, replace(source, commit=base)):
            at_start = base == source.commit
            await finish_set_up(set_up)
        else:
            base = None
    if sandbox.user is None:
        return  # A spare waits at the base.
    await parts.store.write(lifecycle.apply, sandbox, sandbox_states.touch)
    await _fill(parts, link, sandbox, source, at_start=at_start)
    in_use = sandbox.touched and sandbox_states.holds_work(sandbox)  # It has its packages already.
    if set_up and not in_use and await set_up.is_outdated(base):
        async with step(parts.trees, sandbox, "setup"):
            await set_up.run_with_agent_access(has_base=base is not None)


async def _notice_devcontainer(parts: ProvisionParts, sandbox: Sandbox, started_with: Project) -> None:
    """Start over if the repository has gained a devcontainer.json, which shows only once the mirror has fetched it."""
    if (source := sandbox.source) is None:
        return
    project = started_with
    if not started_with.devcontainer_file:
        async with step(parts.trees, sandbox, "checkout", quiet=True):
            stored = await parts.store.read(projects.find, project.id) or project
            stored = await devcontainer.refresh_at(parts.store, parts.workspaces, stored, source.trunk, source.state)
        project = stored.effective
    if not project.devcontainer_file:
        return
    if problem := devcontainer_notes.obstacle(project):
        raise problem

    def take_image(row: Sandbox) -> None:
        if project.image:
            row.image, row.anonymous_image = project.image, project.repository_names(project.image)

    if not started_with.devcontainer_file or project.image not in (None, sandbox.image):
        await parts.store.write(lifecycle.apply, sandbox, take_image)
        raise NeedsNewVolume


async def _make_environment(
    parts: ProvisionParts, link: Link, sandbox: Sandbox, project: Project, choice: Choice
) -> None:
    """Unpack the chosen environment if the runtime has not cloned it, and build the one that falls to this sandbox."""
    if choice.clone_of and choice.clone_of.blob:
        async with cloning(parts, choice), step(parts.trees, sandbox, "unpack"):
            await freezing.unpack(parts, link, sandbox, choice.clone_of.blob)
    if not (choice.build and choice.source):
        return
    build = choice.build
    image_id = await parts.runtime.check(sandbox.image, anonymous=sandbox.anonymous_image)
    if not project.setup or build.recipe != recipe(project, image_id, restricted=sandbox.restricted):
        raise NeedsNewVolume  # The project has just been changed.
    async with step(parts.trees, sandbox, "checkout", quiet=True):
        await parts.workspaces.checkout(link, replace(choice.source, commit=build.commit), _branch(sandbox))
    async with step(parts.trees, sandbox, "setup"):
        note = await _set_up(parts, link, sandbox, project.setup, build, on_earlier=choice.clone_of is not None)
    if note == USED_BY_SETUP:
        return await parts.store.write(freezing.fail, sandbox, build, "service", note)
    async with step(parts.trees, sandbox, "freeze"):
        await freezing.freeze(parts, link, sandbox, build, note)


async def _set_up(
    parts: ProvisionParts, link: Link, sandbox: Sandbox, command: str, build: Environment, *, on_earlier: bool
) -> str | None:
    """Run a build's set-up, keeping its log. Returns what is worth knowing of one that passed."""
    try:
        async with build_log.stored(parts.store, build.id) as log:
            await SetUp(parts, link, sandbox, command, log.add).run_with_full_access(shared=True)
    except Problem as problem:
        if problem.code != "setup":
            raise
        if on_earlier and not isinstance(problem, Invalid):  # One that ran out of time would again.
            await show(
                parts, sandbox, "sandboxd: set-up failed on top of an earlier one, and runs again from nothing\n"
            )
            raise NeedsNewVolume from problem
        await parts.store.write(freezing.fail, sandbox, build, "setup", problem.message)
        raise
    return USED_BY_SETUP if USED_BY_SETUP in log.text else setup.left_running(log.text)


def _is_all_trusted(sandbox: Sandbox, source: Source) -> bool:
    carries_other_code = sandbox.carry is not None and not source.carry_trusted
    return source.is_trusted and not (sandbox.touched or sandbox.saved or carries_other_code)


async def _is_empty(link: Link) -> bool:
    """Ask the sandbox whether its workspace is empty. A false yes costs it its volume, and a false no its set-up."""
    return (await link.call("exec", {"argv": ["sh", "-c", 'all=$(ls -A) && [ -z "$all" ]']}))["exit_code"] == 0


def _branch(sandbox: Sandbox) -> str:
    return sandbox.branch or f"sandboxd/{sandbox.id}"


async def _check_out_base(parts: ProvisionParts, link: Link, sandbox: Sandbox, base: Source) -> bool:
    """Check out the trusted base. False if saved work has outlived that base: the work is restored all the same."""
    try:
        async with step(parts.trees, sandbox, "checkout"):
            if sandbox.saved:
                return await restoring.check_out(parts.saves, link, sandbox, base, _branch(sandbox)) == base.commit
            await parts.workspaces.checkout(link, base, _branch(sandbox))
    except Problem:
        if link.closed or not sandbox.saved:
            raise
        return False
    return True


async def _fill(
    parts: ProvisionParts, link: Link, sandbox: Sandbox, source: Source | None, *, at_start: bool = False
) -> None:
    """Puts the code in the workspace: what was saved, or else the source with what is carried."""
    workspaces, branch = parts.workspaces, _branch(sandbox)
    if sandbox.saved:
        async with step(parts.trees, sandbox, "checkout"):
            if source and not at_start:
                await restoring.check_out(parts.saves, link, sandbox, source, branch)
            await restoring.apply(parts.saves, link, sandbox)
    elif source:
        async with step(parts.trees, sandbox, "checkout"):
            await workspaces.checkout(
                link, source, branch, blobs.read(parts.store, sandbox.carry) if sandbox.carry else None
            )
            if sandbox.carry:
                await carried.remember(parts.store, workspaces, sandbox.id, source, sandbox.carry)


async def _starting_point(parts: ProvisionParts, sandbox: Sandbox, project: Project | None) -> Source | None:
    """Find the commit to check out.

    A sandbox that waited in line, or failed and is tried again, starts from where its branch is now.
    """
    if (source := sandbox.source) is None:
        return (
            await trust.resolve(parts.store, parts.workspaces, project.repo, project.ref)
            if project and not sandbox.saved
            else None
        )
    just_resolved = sandbox.epoch <= 1 and time.time() - sandbox.created_at < _CURRENT_SECONDS
    if source.trust and (sandbox.saved or just_resolved):
        return source
    now = await (
        trust.judge_stored(parts.store, parts.workspaces, source)
        if sandbox.saved
        else trust.follow(parts.store, parts.workspaces, sandbox, source)
    )
    now = replace(now, restricted=sandbox.restricted)

    def move(row: Sandbox) -> None:
        row.source = now

    await parts.store.write(lifecycle.apply, sandbox, move)
    move(sandbox)
    return now

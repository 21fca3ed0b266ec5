"""Checks what the server depends on, as the server sees it. Each failure names its fix, and nothing is spent."""

import asyncio
from collections.abc import Awaitable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from pydantic import ByteSize

from sandboxd import runtimes
from sandboxd.config import Config
from sandboxd.control.environments import environment_actions
from sandboxd.control.observe import devcontainer_check
from sandboxd.control.observe.doctor_parts import DoctorParts
from sandboxd.control.spend import storage
from sandboxd.control.spend.space import StorageSpace
from sandboxd.errors import Problem, Unavailable
from sandboxd.models.catalog import Catalog
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.store import projects, sandboxes
from sandboxd.store.base import Store, Tx
from sandboxd.telemetry import export_enabled
from sandboxd.workspaces import Workspaces

CHECK_SECONDS = 60


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "off", "failed"]
    detail: str


async def running(parts: DoctorParts, who: Principal) -> list[Check]:
    """Run every check, in a running server."""
    access.require_person(who, "check the installation")
    known = await parts.store.read(projects.every)
    usable = [project for project in known if who.sees_everyone or access.may_use_project(who, project.id)]
    images = [parts.config.sandbox.image, *(project.image for project in usable if project.image)]
    engine, collector, repositories, files = await asyncio.gather(
        _engine(parts.config, parts.runtime, images),
        _collector(parts.config, parts.installation),
        asyncio.gather(
            *(_attempt(f"repository {project.name}", _repository(parts.workspaces, project)) for project in usable)
        ),
        asyncio.gather(
            *(_attempt(f"devcontainer {each.name}", devcontainer_check.examine(parts, each)) for each in usable)
        ),
    )
    none = Check("repository", "off", "there is no project; add one with `sandboxd project add REPO`")
    prepared = await parts.store.read(
        lambda tx: [_environment(tx, who, each) for each in usable if each.effective.setup]
    )
    with_services = [project.effective for project in usable if project.effective.services]
    beside = [await _attempt(f"services {each.name}", _services(parts.runtime, each)) for each in with_services]
    stored = [await _attempt("disk", _disk(parts.space)), *await _unsaved(parts.store, who)]
    of_projects = [*(repositories or [none]), *(check for check in files if check.detail), *prepared, *beside]
    return [*engine, *stored, *_keys(parts.catalog), *of_projects, collector]


async def before_start(config: Config) -> list[Check]:
    """The checks that need no store."""
    try:
        runtime = runtimes.load(config, "doctor")
        try:
            engine = await _engine(config, runtime, [config.sandbox.image])
        finally:
            await runtime.close()
    except Problem as problem:
        engine = [Check("engine", "failed", problem.message)]
    return [*engine, *_keys(Catalog(config)), await _collector(config, "doctor")]


async def _attempt(name: str, probe: Awaitable[str]) -> Check:
    try:
        return Check(name, "ok", await asyncio.wait_for(probe, CHECK_SECONDS))
    except Problem as problem:
        return Check(name, "failed", problem.message)
    except TimeoutError:
        return Check(name, "failed", f"no answer in {CHECK_SECONDS} s; check the network between it and the server")


async def _engine(config: Config, runtime: runtimes.Runtime, images: Iterable[str]) -> list[Check]:
    async def answers() -> str:
        await runtime.list()
        return f"{config.sandbox.runtime} answers"

    async def holds(image: str) -> str:
        await runtime.check(image)
        return image

    engine = await _attempt("engine", answers())
    if engine.status == "failed":
        return [engine]
    limits = await _attempt("limits", runtime.check_limits())
    return [engine, limits, *[await _attempt("image", holds(image)) for image in dict.fromkeys(images)]]


def _keys(catalog: Catalog) -> list[Check]:
    checks = []
    for name, upstream in catalog.upstreams.items():
        if upstream.configured:
            try:
                upstream.secret_headers()
                checks.append(Check(f"key {name}", "ok", "is set; `sandboxd doctor --live` proves it"))
            except Problem as problem:
                checks.append(Check(f"key {name}", "failed", problem.message))
    if not checks:
        return [Check("keys", "failed", "there is no API key, so sandboxes can run no agent; run `sandboxd init`")]
    for one in catalog.providers():
        if one.available and one.upstream:
            checks.append(Check(f"harness {one.name}", "ok", f"runs {one.default_model}"))
        elif not one.available:
            checks.append(Check(f"harness {one.name}", "off", one.detail or ""))
    return checks


async def _disk(space: StorageSpace) -> str:
    await storage.require_room(space)
    await space.store.shrink()
    if not space.room.fits(0):
        raise space.room.refusal("is too full to save work")
    return f"{ByteSize(space.room.free).human_readable()} free in the data folder"


async def _unsaved(store: Store, who: Principal) -> list[Check]:
    """A failed check for each sandbox that is kept since its work could not be saved."""
    kept = await store.read(sandboxes.unsaved)
    fix = "mend that and delete it again"
    return [
        Check("saved work", "failed", f"sandbox {sandbox.id}: {sandbox.detail}; {fix}")
        for sandbox in kept
        if access.reads_sandbox_words(who, sandbox)
    ][:10]


def _environment(tx: Tx, who: Principal, project: Project) -> Check:
    name, found = f"environment {project.name}", environment_actions.latest(tx, project)
    if found is None:
        return Check(name, "off", "set-up has not run with these settings; the project's next sandbox runs it")
    # An operator may not read what set-up printed.
    said = (found.detail or "").splitlines() if access.may_use_project(who, project.id) else []
    at, why = f"{found.ref} at {found.commit[:12]}", "; ".join(dict.fromkeys(said[:1] + said[-1:]))
    if found.reason == "service":
        return Check(name, "off", why or "each sandbox runs set-up")
    if found.state == "failed":
        log = f"see `sandboxd project environment {project.name} --log`"
        return Check(name, "failed", "; ".join(filter(None, (f"its build failed on {at}", why, log))))
    state = "is being built on" if found.state == "building" else "is ready, from"
    return Check(name, "ok", "; ".join(filter(None, (f"{state} {at}", why))))


async def _services(runtime: runtimes.Runtime, project: Project) -> str:
    assert runtime.services
    for service in project.services.values():
        anonymous = project.repository_names(service.image)
        await runtime.services.check(anonymous=anonymous)
        await runtime.check(service.image, anonymous=anonymous)
    return ", ".join(project.services)


async def _repository(workspaces: Workspaces, project: Project) -> str:
    source = await workspaces.resolve(project.repo, project.ref)
    return f"{source.repo} {source.ref} is at {source.commit[:12] if source.commit else 'no commit yet'}"


async def _collector(config: Config, installation: str) -> Check:
    async def takes_spans() -> str:
        from sandboxd.telemetry.otlp import Sender

        with closing(Sender(installation, content=config.telemetry.content)) as sender:
            if await asyncio.to_thread(sender.probe):
                return "takes spans"
        fix = "start it, or mend the server's OTEL_EXPORTER_OTLP_ENDPOINT, _PROTOCOL and _HEADERS"
        raise Unavailable("collector", f"it takes no spans, which are kept meanwhile; {fix}")

    if not export_enabled():
        return Check("collector", "off", "to export traces, start the server with OTEL_EXPORTER_OTLP_ENDPOINT set")
    return await _attempt("collector", takes_spans())

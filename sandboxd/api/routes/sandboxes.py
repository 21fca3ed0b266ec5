"""Sandboxes."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Response
from pydantic import Field, StringConstraints

from sandboxd.api.deps import Cursor, IdempotencyKey, Limit, ThePlane, UsedSandbox, Who, sandbox_to
from sandboxd.control.plane import Plane
from sandboxd.control.requests import Argument, NewSandbox, Request, Seconds, once
from sandboxd.control.sandboxes import sandbox_actions
from sandboxd.control.views import Items, SandboxView, View, sandbox_views
from sandboxd.errors import Problem
from sandboxd.rules.link_messages import ExecParams
from sandboxd.rules.principal import Principal
from sandboxd.rules.sandboxes.sandbox import Sandbox

router = APIRouter()


class Exec(Request):
    argv: Annotated[list[Argument], Field(min_length=1, max_length=10_000)]
    cwd: Argument | None = None
    """The default is the workspace."""
    env: dict[Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")], Argument] = {}
    stdin: str | None = None
    timeout: Seconds | None = None


class ExecResult(View):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool = False


async def _views(plane: Plane, who: Principal, found: list[Sandbox], stats: bool = False) -> list[SandboxView]:
    async def measure(view: SandboxView, sandbox: Sandbox) -> None:
        with suppress(Problem):
            view.stats = await plane.runtimes.of(sandbox).stats(sandbox.id)

    views = await plane.store.read(sandbox_views, who, found)
    if stats:
        await asyncio.gather(*(measure(view, s) for view, s in zip(views, found, strict=True) if s.state == "ready"))
    return views


@router.post("/sandboxes", status_code=201)
async def create_sandbox(
    plane: ThePlane, who: Who, body: NewSandbox | None = None, idempotency_key: IdempotencyKey = None
) -> SandboxView:
    """Answers once the sandbox is ready for commands."""
    body = body or NewSandbox()
    return (
        await _views(
            plane,
            who,
            [await sandbox_actions.create(plane.spawn_parts, who, body, once(who, "sandbox", idempotency_key, body))],
        )
    )[0]


@router.get("/sandboxes")
async def list_sandboxes(
    plane: ThePlane, who: Who, spares: bool = False, stats: bool = False, limit: Limit = 100, cursor: Cursor = None
) -> Items[SandboxView]:
    found = await plane.store.read(sandbox_actions.listing, who, spares, limit, cursor)
    return Items(items=await _views(plane, who, found.items, stats), next_cursor=found.next_cursor)


@router.get("/sandboxes/{id}")
async def get_sandbox(
    plane: ThePlane, who: Who, sandbox: Annotated[Sandbox, sandbox_to("see")], stats: bool = False
) -> SandboxView:
    return (await _views(plane, who, [sandbox], stats))[0]


@router.delete("/sandboxes/{id}")
async def delete_sandbox(
    plane: ThePlane,
    who: Who,
    sandbox: Annotated[Sandbox, sandbox_to("delete")],
    response: Response,
    force: bool = False,
) -> SandboxView:
    """Saves its uncommitted and unpushed work first, unless `force`. A 202 says that this is still under way."""
    after = await sandbox_actions.delete(plane.trees, who, sandbox, force=force)
    response.status_code = 202 if after.is_being_deleted else 200
    return (await _views(plane, who, [after]))[0]


@router.post("/sandboxes/{id}/exec")
async def execute(
    plane: ThePlane, who: Who, sandbox: UsedSandbox, body: Exec, traceparent: Annotated[str | None, Header()] = None
) -> ExecResult:
    env = sandbox_actions.command_env(traceparent) | body.env
    params = ExecParams(argv=body.argv, cwd=body.cwd, env=env, stdin=body.stdin, timeout=body.timeout)
    return ExecResult.model_validate(await sandbox_actions.execute(plane.lender, who, sandbox, params))

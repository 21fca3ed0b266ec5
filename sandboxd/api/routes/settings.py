"""The pool, placement and built-in subagents."""

from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import StrictBool

from sandboxd.api.deps import ThePlane, Who
from sandboxd.control.projects import settings
from sandboxd.control.projects.preferences import Scope
from sandboxd.control.projects.settings import Setting
from sandboxd.control.requests import Line, Request

router = APIRouter()

Key = Annotated[str, Path(max_length=200, description="pool, placement, claude_subagents or codex_subagents.")]


class NewValue(Request):
    value: list[Line] | Line | StrictBool


class NewEntry(Request):
    entry: Line


@router.get("/settings")
async def list_settings(plane: ThePlane, who: Who) -> dict[str, Setting]:
    return await settings.show(plane.store, plane.catalog, who)


@router.put("/settings/{key}")
async def set_setting(plane: ThePlane, who: Who, key: Key, body: NewValue, scope: Scope | None = None) -> Setting:
    return await settings.change(plane.store, plane.catalog, who, key, body.value, scope)


@router.delete("/settings/{key}")
async def reset_setting(plane: ThePlane, who: Who, key: Key, scope: Scope | None = None) -> Setting:
    return await settings.change(plane.store, plane.catalog, who, key, None, scope)


@router.post("/settings/pool/entries")
async def add_pool_entry(plane: ThePlane, who: Who, body: NewEntry, scope: Scope | None = None) -> Setting:
    return await settings.extend_pool(plane.store, plane.catalog, who, body.entry, scope)

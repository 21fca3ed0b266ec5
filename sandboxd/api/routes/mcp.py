"""MCP over streamable HTTP."""

import asyncio
import importlib
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from sandboxd.api.deps import ThePlane, Who, bearer
from sandboxd.control.requests import Name

router = APIRouter()


@router.api_route("/mcp", methods=["GET", "POST", "DELETE"], include_in_schema=False)
async def mcp(request: Request, plane: ThePlane, who: Who, root: Annotated[Name | None, Query()] = None) -> Response:
    """`root` names the external root whose children the tools start; without it, each session has its own."""
    # The MCP SDK is large and slow to load, and most servers never need it.
    await asyncio.to_thread(importlib.import_module, "sandboxd.api.mcp.http")
    from sandboxd.api.mcp.http import Exchange

    own_thread = who.thread.id if who.thread else None
    return Exchange(bearer(request), own_thread, root, plane.config.limits.request)

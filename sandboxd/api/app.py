"""Builds the FastAPI app from the routes and the middleware."""

import importlib
import pkgutil
from typing import Any

from fastapi import FastAPI

from sandboxd import __version__
from sandboxd.api import problems, routes
from sandboxd.api.middleware.request_checks import RequestChecks
from sandboxd.control.event_schema import openapi_components
from sandboxd.control.plane import Plane


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        if "Event" not in schema["components"]["schemas"]:
            schema["components"]["schemas"] |= openapi_components()
        schema["security"] = [{"token": []}]
        return schema


def create(plane: Plane) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = _App(title="sandboxd", version=__version__, docs_url=None, redoc_url=None, responses=problems.RESPONSES)
    app.state.plane = plane
    problems.install(app)
    app.add_middleware(RequestChecks, request_bytes=plane.config.limits.request)
    for found in pkgutil.iter_modules(routes.__path__):
        module = importlib.import_module(f"{routes.__name__}.{found.name}")
        if hasattr(module, "router"):
            app.include_router(module.router, prefix="/v1", tags=[found.name])
        if hasattr(module, "root_router"):
            app.include_router(module.root_router, include_in_schema=False)
    return app

"""Every error as RFC 9457 problem details."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.requests import HTTPConnection
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from sandboxd.errors import Problem, internal_fault

MEDIA_TYPE = "application/problem+json"


class ProblemDetails(BaseModel):
    type: str
    title: str
    status: int
    code: str
    detail: str


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}}
    for status, description in (("4XX", "The request is refused."), ("5XX", "Something that it needs is down."))
}


def respond(status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> Response:
    usual = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status, {})
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    return Response(json.dumps(body), status, {**usual, **(headers or {})}, MEDIA_TYPE)


def _describe(fault: dict[str, Any]) -> str:
    place = ".".join(str(part)[:80] for part in fault["loc"][1:]) or fault["loc"][0]
    if fault["type"] == "json_invalid":
        return f"the body is not JSON: {fault['ctx']['error']} at character {place}"
    if place == "body" and isinstance(fault.get("input"), bytes):
        return "the body must be a JSON object, sent with `Content-Type: application/json`"
    return f"{place}: {'there is no such field' if fault['type'] == 'extra_forbidden' else fault['msg']}"


async def _handle(_: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, Problem):
        return respond(error.status, error.code, error.message)
    if isinstance(error, RequestValidationError):
        return respond(422, "invalid_request", "; ".join(map(_describe, error.errors()[:5])))
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, Problem):  # FastAPI wraps what goes wrong while it reads a body.
            return await _handle(_, error.__cause__)
        code = HTTPStatus(error.status_code).name.lower()
        return respond(error.status_code, code, error.detail, dict(error.headers or {}))
    if isinstance(error, ClientDisconnect):
        return respond(400, "disconnected", "the request broke off")
    fault = internal_fault()
    return respond(fault.status, fault.code, fault.message)


def install(app: FastAPI) -> None:
    for kind in (Problem, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _handle)

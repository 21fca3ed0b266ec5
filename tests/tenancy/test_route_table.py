"""Every route refuses strangers. One that is new must refuse them too, or be named here with the reason why not."""

import re
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sandboxd.api import app
from sandboxd.config import Config
from tests.support.server import SAY_TOKEN, token_in
from tests.support.users import person

ROUTES = sorted(
    f"{method} {route.path or route.original_route.path}"
    for route in iter_route_contexts(app.create(SimpleNamespace(config=Config())).routes)
    for method in (getattr(route.original_route, "methods", None) or {"WS"}) - {"HEAD"}
)

PUBLIC = re.compile(
    r"GET /(healthz|readyz|openapi.json|console|console/(static/)?\{.*\}|v1/auth/(config|login|callback))?"
)
"""These hold nothing of anyone's."""
CALLERS_OWN = re.compile(
    r"GET /v1/(info|me|doctor|providers.*|agents.*|settings|threads|sandboxes|projects|usage|top|quotas|tokens)"
    r"|\w+ /v1/mcp|POST /v1/(uploads|sandboxes|hosts|console/tickets)|\w+ /v1/(agents|settings)/?.*"
    r"|POST /console/markdown|DELETE /console/session|WS /console/feeds"
)
"""These name nothing of another's. What they list is checked below."""
SHARED_IN_A_SANDBOX = re.compile(r"GET /v1/sandboxes/\{id\}/services.*")
"""Every thread of a sandbox reaches its services, and may read their states and logs."""


def bodies(owner):
    """A valid request for the routes that would otherwise be refused only for its form."""
    return {
        "POST /v1/threads": {"provider": "shell", "prompt": "true", "parent_id": owner.thread_id},
        "POST /v1/projects": {"repo": "/nowhere/other"},
        "POST /v1/repositories/check": {"repo": "/nowhere/other"},
        "POST /v1/repositories/propose": {"repo": "/nowhere/other"},
        "PUT /v1/projects/{id}/build": {"image": "x", "recipe": "0" * 32},
        "POST /v1/users": {"name": "newcomer"},
        "PATCH /v1/users/{name}": {"disabled": True},
        "POST /v1/tokens": {"user": owner.name},
        "PATCH /v1/quotas": {"user": owner.name, "sandboxes": 1},
        "POST /v1/pause": {"user": owner.name},
        "POST /v1/resume": {"user": owner.name},
        "POST /v1/auth/token": {"code": "guess", "verifier": "guess"},
        "POST /console/session": {"ticket": "guess"},
    }


@pytest.fixture(scope="module")
def owner(server):
    project = server.post("/projects", repo="/nowhere/route-table")
    owner = person(server, projects=[project["id"]])
    thread = owner.run("echo private")
    owner.thread_id, owner.sandbox_id, owner.project_id = thread["id"], thread["sandbox_id"], project["id"]
    yield owner
    assert owner.output(thread)["text"] == "private\n" and owner.thread(thread)["status"] == "completed"
    owner.archive(thread)
    server.delete(f"/projects/{project['id']}")


@pytest.fixture(scope="module")
def strangers(server, owner):
    # The same user's thread in the same sandbox: as near as an unrelated thread can be.
    unrelated = owner.run(SAY_TOKEN, sandbox_id=owner.sandbox_id)
    elsewhere = owner.run(SAY_TOKEN)
    tokens = {"thread": token_in(unrelated["text"]), "thread elsewhere": token_in(elsewhere["text"])}
    yield {"nobody": None, "user": person(server).token, **tokens}
    owner.archive(unrelated)
    owner.archive(elsewhere)


def status(server, owner, route, token):
    method, path = route.split()
    ids = {"threads": owner.thread_id, "projects": owner.project_id, "tokens": owner.token_id}
    kind = path.split("/")[2] if path.count("/") > 1 else ""
    values = {"id": ids.get(kind, owner.sandbox_id), "name": owner.name, "port": "8080"}
    url = server.url + re.sub(r"\{(\w+).*?\}", lambda name: values.get(name[1], "x"), path)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    if method == "WS":
        try:
            with connect(url.replace("http", "ws", 1), additional_headers=headers, proxy=None):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code
    request = server.http.build_request(method, url, json=bodies(owner).get(route, {}))
    del request.headers["Authorization"]
    request.headers.update(headers)
    return server.http.send(request).status_code


def test_the_table_has_each_kind_of_route():
    assert {"GET /v1/threads/{id}/events", "WS /v1/sandboxes/{id}/process", "GET /metrics"} <= set(ROUTES)


@pytest.mark.parametrize("route", [route for route in ROUTES if not PUBLIC.fullmatch(route)])
def test_refuses_strangers(server, owner, strangers, route):
    if route != "DELETE /console/session":  # Anyone may sign out.
        assert status(server, owner, route, None) == 401
        assert status(server, owner, route, "sbx_user_" + "0" * 48) == 401
    if not CALLERS_OWN.fullmatch(route):
        for kind in ("user", "thread elsewhere" if SHARED_IN_A_SANDBOX.fullmatch(route) else "thread"):
            assert status(server, owner, route, strangers[kind]) in (401, 403, 404), kind


@pytest.mark.parametrize(
    "route", [r for r in ROUTES if CALLERS_OWN.fullmatch(r) and re.fullmatch(r"GET /v1/(?!mcp)\w+", r)]
)
def test_lists_show_nothing_of_others(server, owner, strangers, route):
    path = route.removeprefix("GET /v1")
    private = [owner.thread_id, owner.sandbox_id, owner.project_id, owner.token_id]
    for kind, hidden in (("user", [*private, owner.name]), ("thread", private)):
        response = server.http.get(path, headers={"Authorization": f"Bearer {strangers[kind]}"})
        assert response.status_code in (200, 403)
        assert not [word for word in hidden if word in response.text], kind


@pytest.mark.parametrize("grant", [False, True])
def test_an_operator_only_sees_and_stops(server, owner, grant):
    operator = person(server, "operator", reads_transcripts=grant)
    allowed = r"GET \S+\{id\}(/tree|/tree/events|/trace)?|POST \S+/(emergency-)?stop"
    allowed += r"|GET /v1/threads/\S+|POST \S+/ack" if grant else ""  # Only a parent's `ack` does anything.
    for route in ROUTES:
        if re.search(r"/(threads|sandboxes)/\{id\}", route) and not re.fullmatch(allowed, route):
            assert status(server, owner, route, operator.token) == 403, route

"""Schemathesis's valid and invalid requests get no 5xx, on either database.

For a longer run: SANDBOXD_FUZZ_EXAMPLES=20 pytest tests/tenancy/test_schema.py
"""

import os
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core.control import SkipTest

from tests.support.model import upstreams
from tests.support.users import person

EXAMPLES = int(os.environ.get("SANDBOXD_FUZZ_EXAMPLES", "2"))
ENDLESS = "GET /v1/threads/{id}/tree/events"

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


class Target:
    """A server with no model key, whose every way out leads to the scripted model, and things for requests to name."""

    def __init__(self, start, model, repo, env):
        config = {"upstreams": upstreams(model), "egress": {"proxy": model.url, "no_proxy": ["127.0.0.1"]}}
        self.server = start({**config, "github": {"url": model.url}}, {**env, "SANDBOXD_SECRETS_KEY": "k" * 32})
        self.repo = repo
        self.sandbox = self.server.post("/sandboxes")["id"]
        self.session = requests.Session()
        self.session.trust_env = False

    def renew(self, label):
        """An earlier operation may have removed or paused any of these."""
        server = self.server
        server.post("/resume", all=True)
        # Any unique start of an id will do, so even a generated "0" deletes one sandbox in sixteen.
        if server.http.get(f"/sandboxes/{self.sandbox}").status_code == 404:
            self.sandbox = server.post("/sandboxes")["id"]
        user = person(server)
        self.ids = {"tokens": user.token_id, "users": user.name, "agents": "scout", "providers": "claude"}
        if "/threads" in label:
            self.ids["threads"] = server.spawn(sandbox_id=self.sandbox)["id"]
        if "/projects/" in label:
            self.ids["projects"] = server.post("/projects", repo=self.repo, name=user.name)["id"]
        self.ids["sandboxes"] = self.sandbox

    def send(self, case):
        label, path, query, body = case.operation.label, dict(case.path_parameters), dict(case.query), case.body
        first = next(iter(path), None)
        if first and zlib.crc32(ascii((path, query, body)).encode()) % 4:
            path[first] = self.ids.get(case.path.split("/")[2], path[first])
        query |= {"timeout": 0} if label.endswith(("/wait", "/answer")) else {}
        query |= {"follow": "false"} if label.endswith("/events") else {}
        if isinstance(body, dict):
            # Nothing that is generated may name a host, or start a container.
            body = {key: value for key, value in body.items() if key not in ("image", "setup", "egress", "submodules")}
            body |= {"repo": self.repo} if "repo" in body else {}
            body |= {"sandbox_id": self.sandbox} if label == "POST /v1/threads" else {}
            body |= {"timeout": 5} if label.endswith("/exec") else {}
        if label == "POST /v1/sandboxes":
            body = {**body, "project": "none-such"} if isinstance(body, dict) else []
        fields = {"headers": dict(case.headers), "media_type": case.media_type}
        made = case.operation.Case(path_parameters=path, query=query, body=body, **fields)
        headers = {"Authorization": f"Bearer {self.server.token}"}
        response = made.call(self.server.url, self.session, headers, timeout=60, allow_redirects=False)
        return response.status_code, f"{label} {path} {query} {body!a:.500}: {response.content[:300]}"


@pytest.mark.timeout(240 + 30 * EXAMPLES)
def test_no_request_gets_a_5xx(start_server, postgres_url, session_model, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    with ThreadPoolExecutor() as pool:
        stores = ({}, {"SANDBOXD_DATABASE_URL": postgres_url})
        targets = list(pool.map(lambda env: Target(start_server, session_model, str(tmp_path), env), stores))
    server = targets[0].server
    schema = schemathesis.openapi.from_dict(server.get(f"{server.url}/openapi.json"))
    operations = [found.ok() for found in schema.get_all_operations() if found.ok().label != ENDLESS]
    faults, answers = {}, []

    def explore(strategy):
        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(strategy)
        def send(case):
            for target in targets:
                status, account = target.send(case)
                answers.append(status)
                if status >= 500:
                    faults[case.operation.label, target.server.port] = f"{status} {account}"
                    print(status, account, flush=True)

        send()

    for operation in operations:
        for target in targets:
            target.renew(operation.label)
        explore(operation.as_strategy(generation_mode=GenerationMode.POSITIVE))
        try:
            explore(operation.as_strategy(generation_mode=GenerationMode.NEGATIVE))
        except (SkipTest, Unsatisfiable):  # It takes nothing that could be wrong.
            continue
    accepted = sum(status < 300 for status in answers)
    print(f"{len(operations)} operations, {len(answers)} requests, {accepted} accepted")
    assert not faults, "\n".join(faults.values())
    assert accepted > len(operations)

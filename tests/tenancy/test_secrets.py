"""Project secrets, and what a project's members may do."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from sandboxd.control.auth.vault import Vault
from sandboxd.control.projects import secrets
from sandboxd.errors import Conflict
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project
from tests.support.server import SAY_TOKEN, eventually, token_in
from tests.support.users import person

VALUE, NEWER = "npm-0123456789-first", "npm-9876543210-second"


def test_a_secret_reaches_its_projects_members_and_no_record(server, repo):
    project = server.post("/projects", repo=str(repo), name="with-secrets", setup='echo "set-up has $NPM_TOKEN"')
    assert (
        server.cli("project", "secret", "set", "with-secrets", "NPM_TOKEN", input=f"\ufeff{VALUE}\r\n").returncode == 0
    )
    member = person(server)
    assert member.refused("POST", "/sandboxes", project="with-secrets")["code"] == "unknown_project"
    assert server.cli("project", "member", "add", "with-secrets", member.name).returncode == 0
    assert "NPM_TOKEN" in server.cli("project", "secret", "list", "with-secrets", token=member.token).stdout
    assert member.refused("PUT", "/projects/with-secrets/secrets/OTHER", value=VALUE)["code"] == "admin_only"

    thread = member.run('echo "$NPM_TOKEN ${#NPM_TOKEN}"', project="with-secrets")
    assert thread["text"] == f"*** {len(VALUE)}\n"
    assert "set-up has ***" in json.dumps(member.events(thread))
    server.call("PUT", "/projects/with-secrets/secrets/NPM_TOKEN", json={"value": NEWER})
    eventually(lambda: member.exec(thread, "printf %s $NPM_TOKEN")["stdout"] == NEWER)
    member.tell(thread, 'echo "$NPM_TOKEN ${#NPM_TOKEN}"; ' + f"{SAY_TOKEN}; sleep 600")
    member.until_output(thread, "token=")
    masked, token = member.output(thread)["text"].splitlines()
    assert masked == f"*** {len(NEWER)}"

    assert server.cli("project", "member", "remove", "with-secrets", member.name).returncode == 0
    assert member.thread(thread)["status"] == "stopped" and member.events(thread)
    assert server.as_token(token_in(token)).refused("GET", "/me")["status"] == 401
    assert member.refused("POST", f"/threads/{thread['id']}/messages", text="env")["status"] == 403
    assert member.refused("POST", f"/sandboxes/{thread['sandbox_id']}/exec", argv=["env"])["code"] == "no_access"
    member.archive(thread)

    server.call("PATCH", "/projects/with-secrets", json={"setup": 'echo "bad $NPM_TOKEN" >&2; false'})
    failed = server.run("true", project="with-secrets")
    assert failed["reason"] == "setup" and "bad ***" in failed["detail"]
    traces = json.dumps([server.get(f"/threads/{each['id']}/trace") for each in (thread, failed)])
    stored = b"".join(path.read_bytes() for path in server.data_dir.glob("sandboxd.db*"))
    for record in (stored, server.log.read_bytes(), traces.encode()):
        assert VALUE.encode() not in record and NEWER.encode() not in record
    key = server.data_dir / "secrets.key"
    assert key.stat().st_mode & 0o777 == 0o600 and key.read_bytes().strip() not in stored

    kept = key.read_text()
    key.write_text("another key")
    try:
        assert server.run("true", project="with-secrets")["reason"] == "secrets_key"
    finally:
        key.write_text(kept)
    for left in server.get("/threads", project=project["id"])["items"]:
        server.archive(left)
    server.delete("/projects/with-secrets")


def test_refusals(server, repo):
    path = f"/projects/{server.post('/projects', repo=str(repo), name='secret-limits')['id']}"
    for name, value, code in (
        ("SANDBOXD_TOKEN", VALUE, "reserved_name"),
        ("https_proxy", VALUE, "reserved_name"),
        ("A-B", VALUE, "invalid_request"),
        ("A", "1", "short_secret"),
        ("A", "x" * (32 * 2**10 + 1), "too_large"),
    ):
        assert server.refused("PUT", f"{path}/secrets/{name}", value=value)["code"] == code
    answers = [server.http.put(f"{path}/secrets/A{n}", json={"value": "x" * 32 * 2**10}) for n in range(6)]
    assert [answer.status_code for answer in answers] == [204] * 5 + [413]
    server.delete(f"{path}/secrets/A0")
    assert [secret["name"] for secret in server.get(f"{path}/secrets")["items"]] == ["A1", "A2", "A3", "A4"]
    server.delete(path)


def test_replicas_need_a_shared_key(tmp_path, monkeypatch):
    vault = Vault(SimpleNamespace(shared=True), tmp_path)
    for key, cause in (("", "give every replica the same"), ("short", "under 32 characters")):
        monkeypatch.setenv(secrets.KEY_VARIABLE, key)
        with pytest.raises(Conflict, match=cause):
            asyncio.run(secrets.put(vault, Principal("admin", "admin"), Project("pr-1", "shop", "", 0), "A", VALUE))

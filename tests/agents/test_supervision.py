"""The roster, overrides, the pool and settings through the CLI, with files on SQLite and rows on PostgreSQL."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from sandboxd.control.projects.preferences import scope_to_change
from sandboxd.errors import Forbidden
from sandboxd.rules.access import Principal
from sandboxd.scripted import Run, Say, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import SANDBOXD, eventually

SAVED = "\ufeff---\r\n# mine\r\nname: scout\r\nmetadata:\r\n  model: kept\r\n---\r\n".encode()


@pytest.fixture(scope="module")
def own(start_module_server, session_model):
    return start_module_server({"upstreams": upstreams(session_model)}, KEY_ENV)


def out(server, *args, **options):
    done = server.cli(*args, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def error(server, *args):
    done = server.cli(*args)
    assert done.returncode and not done.stdout
    return done.stderr


def agent(server, name, **query):
    return next(item for item in server.get("/agents", **query)["items"] if item["name"] == name)


def on_terminal(server, *args, typed=""):
    ours, theirs = pty.openpty()
    env = {**server.base_env, "SANDBOXD_URL": server.url, "SANDBOXD_TOKEN": server.token, "TERM": "xterm"}
    with subprocess.Popen([SANDBOXD, *args], env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):  # Linux ends a terminal with EIO.
            while chunk := screen.read(4096):
                shown += chunk
    assert process.returncode == 0, shown
    return shown.decode()


def test_an_override_changes_one_line_and_the_roster_shows_it(own):
    folder = own.data_dir / "agents"
    folder.mkdir(exist_ok=True)
    (folder / "mine.md").write_bytes(SAVED)
    (folder / "broken.md").write_text("No \x1b[2J frontmatter")
    out(own, "subagents", "overrides", "scout", "set", "model", "haiku")
    model = agent(own, "scout")["model"]
    assert model.startswith("anthropic/claude-haiku")
    assert (folder / "mine.md").read_bytes() == SAVED[:-5] + f"model: {model}\r\n---\r\n".encode()

    plain = out(own, "subagents", "agents")
    assert "scout (overridden)" in plain and f"file:        {folder}/mine.md" in plain and "broken (broken)" in plain
    assert "bundled/" not in plain and "\x1b" not in plain
    assert agent(own, "scout")["sources"][0]["path"].endswith("bundled/scout.md")
    assert "\x1b[1mscout" in on_terminal(own, "subagents", "agents")

    assert "closest" in error(own, "subagents", "overrides", "scout", "set", "model", "claude-sonet")
    assert "NAME set" in error(own, "subagents", "overrides", "scout", "set", "model")
    out(own, "subagents", "overrides", "scout", "reset", "model")
    assert (folder / "mine.md").read_bytes() == SAVED


def test_the_menu_offers_the_effective_models_levels(own):
    everything = ["off", "minimal", "low", "medium", "high", "xhigh", "max"]
    assert own.get("/agents/worker/overrides")["reasoning"] == everything
    known = next(m for m in own.get("/providers/codex/models")["items"] if m["thinking"] not in (None, everything))

    on_terminal(own, "subagents", "overrides", typed=f"work\n1\n1\n{known['canonical']}\nreasoning\nhigh\n\n\n")
    assert (agent(own, "worker")["model"], agent(own, "worker")["thinking"]) == (known["canonical"], "high")
    assert own.get("/agents/worker/overrides")["reasoning"] == known["thinking"]
    missing = next(level for level in everything if level not in known["thinking"])
    assert "no reasoning level" in own.refused("PUT", "/agents/worker/overrides/reasoning", value=missing)["detail"]

    on_terminal(own, "subagents", "overrides", typed="worker\n1\n1\n2\n1\n\n\n")
    assert agent(own, "worker")["kind"] == "bundled"


def test_the_pool_keeps_its_order_and_a_users_lies_over_the_global_one(own):
    assert "empty" in out(own, "pool", "show")
    assert "cannot fail over" in out(own, "pool", "add", "codex")
    assert "cannot fail over" in out(own, "pool", "add", "codex")
    mine = json.loads(out(own, "pool", "add", "claude:sonnet", "--scope", "user", "--json"))
    assert (mine["value"][0], mine["scope"], mine["note"]) == ("codex", "user", None)
    for bad, cause in [("claud:sonnet", "did you mean"), ("shell", "no model"), ("anthropic/sonnet", "PROVIDER:MODEL")]:
        assert cause in error(own, "pool", "set", f"pi,{bad}")
    assert "closest" in error(own, "pool", "add", "pi:nobody/nothing")
    assert out(own, "pool", "reset", "--scope", "user").startswith("1. codex\nscope: global")
    assert out(own, "pool", "set", "pi, codex").startswith("1. pi\n2. codex\n")
    assert own.spawn(provider=None)["provider"] == "pi"
    out(own, "pool", "reset")


def test_placement_says_where_its_value_comes_from(own):
    assert out(own, "subagents", "placement") == "tab (scope: default)\n"
    assert out(own, "subagents", "placement", "split") == "split (scope: global)\n"
    assert out(own, "subagents", "placement", "tab", "--scope", "user") == "tab (scope: user)\n"
    assert own.refused("PUT", "/settings/placement", value="left")["detail"] == "placement must be tab or split"
    assert own.refused("PUT", "/settings/installation", value="x")["code"] == "unknown_setting"


def test_a_member_changes_only_their_own_scope():
    assert scope_to_change(Principal("ada", "member"), None, "settings") == "user"
    assert scope_to_change(Principal("bo", "admin"), None, "settings") == "user"
    with pytest.raises(Forbidden, match="only an administrator"):
        scope_to_change(Principal("ada", "member"), "global", "settings")


@pytest.fixture(scope="module")
def lead(own):
    return own.run("true")


def test_a_projects_agent_comes_from_its_default_branch_and_reaches_the_harness(own, model, tmp_path):
    repo = tmp_path
    (repo / ".sandboxd/agents/skills/sql").mkdir(parents=True)
    (repo / ".sandboxd/agents/skills/sql/SKILL.md").write_text("---\nname: sql\ndescription: PLANS-FIRST\n---\nJoins")
    (repo / ".sandboxd/agents/dba.md").write_text("---\nskills: sql\ntools: read, search\n---\nFROM-TRUNK")
    commit = "git -c user.name=Test -c user.email=test@example.test commit -qam"
    steps = f"git init -qb trunk; git add .; {commit} one; git checkout -qb other; echo x > .sandboxd/agents/dba.md"
    subprocess.run(f"{steps}; {commit} two; git checkout -q trunk", shell=True, cwd=repo, env=own.base_env, check=True)
    own.post("/projects", name="shop", repo=repo.as_uri())
    lead = own.run("sandboxd subagents agents", project="shop", ref="other")

    assert "dba (custom)" in lead["text"] and "shop:.sandboxd/agents/dba.md" in lead["text"]
    assert own.refused("POST", "/threads", agent="dba")["code"] == "unknown_agent"
    assert own.refused("POST", "/threads", agent="dba", provider="codex", project="shop")["code"] == "unenforceable"

    assert own.run("hello", provider="pi", agent="dba", parent_id=lead["id"])["status"] == "completed"
    request = model.requests[-1]
    assert "FROM-TRUNK" in str(request.body) and "PLANS-FIRST" in str(request.body)
    assert {tool for tool in request.tools if not tool.startswith("__pi")} == {"read", "grep", "find", "ls"}

    (repo / ".git").rename(repo / "away")
    assert agent(own, "dba", project="shop")["name"] == "dba"
    (repo / "away").rename(repo / ".git")
    many = f"for n in $(seq 500); do echo $n > .sandboxd/agents/skills/sql/$n; done; git add .; {commit} many"
    subprocess.run(many, shell=True, cwd=repo, env=own.base_env, check=True)
    assert "more than 500 files" in own.refused("GET", "/agents?project=shop")["detail"]


def test_a_thread_may_read_but_never_change(own, lead):
    thread = own.as_token(own.token_of(lead))
    assert thread.get("/settings")["pool"]["value"] == []
    for scope in ("", "?scope=user"):
        for method, path, body in [
            ("PUT", "/settings/placement", {"value": "split"}),
            ("DELETE", "/settings/pool", {}),
            ("POST", "/settings/pool/entries", {"entry": "codex"}),
            ("PUT", "/agents/scout/overrides/model", {"value": "haiku"}),
            ("DELETE", "/agents/scout/overrides/model", {}),
            ("POST", "/agents", {"files": {"a.md": "---\n---\n"}}),
            ("DELETE", "/agents/scout", {}),
            ("GET", "/usage", {}),
            ("GET", "/top", {}),
        ]:
            assert thread.refused(method, path + scope, **body)["code"] == "person_only"
    assert thread.http.get(f"{own.url}/metrics").status_code == 403


def test_an_override_reaches_a_resumed_child_and_never_a_live_one(own, lead, model):
    def next_model(child):
        own.tell(child, "again")
        own.wait(child)
        return model.requests[-1].model

    child = own.run("hello", provider="claude", agent="implementer", parent_id=lead["id"])
    first = model.requests[-1].model
    own.call("PUT", "/agents/implementer/overrides/model", json={"value": "haiku"})
    assert next_model(child) == first and "haiku" not in first
    own.stop(child)
    assert "haiku" in next_model(child)


@pytest.mark.parametrize(("provider", "tool"), [("claude", '"Agent"'), ("codex", "spawn_agent")])
def test_built_in_subagents_can_be_switched_off(own, lead, model, provider, tool):
    def offered():
        own.run("hello", provider=provider, parent_id=lead["id"])
        return tool in json.dumps(model.requests[-1].body)

    assert offered()
    assert out(own, "subagents", "builtin", provider, "off") == f"{provider}: off (scope: global)\n"
    assert not offered()


def test_definitions_usage_and_traces_on_postgresql(start_server, postgres_url, model, tmp_path, collector):
    config = {"upstreams": upstreams(model), "providers": {"claude": {"models": ["haiku", "sonnet"]}}}
    env = {**KEY_ENV, "SANDBOXD_DATABASE_URL": postgres_url, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    server = start_server(config, env)
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql/SKILL.md").write_text("Joins")
    (tmp_path / "sql/font.ttf").write_bytes(b"\0\xff" * 300_000)
    (tmp_path / "DBA.md").write_bytes(b"\xef\xbb\xbf---\r\nskills: sql\r\n---\r\nFROM-A-ROW")
    assert out(server, "subagents", "add", tmp_path / "DBA.md", tmp_path / "sql") == "Saved dba, skill sql.\n"
    assert "no bundled default" in error(server, "subagents", "overrides", "dba", "set", "model", "haiku")
    assert "scoped list" in error(server, "subagents", "overrides", "scout", "set", "model", "opus")
    assert all("haiku" in name or "sonnet" in name for name in server.get("/agents/scout/overrides")["model"])
    assert "global override" in out(server, "subagents", "overrides", "scout", "set", "model", "haiku")
    assert not (server.data_dir / "agents").exists()

    root = server.spawn(provider="external")
    size = "wc -c /sandbox/homes/$SANDBOXD_THREAD_ID/state/claude-plugin/skills/sql/font.ttf"
    thread = server.run(script(Run(size), Say("done")), provider="claude", agent="dba", parent_id=root["id"])
    assert "600000" in model.requests[-1].news
    assert "FROM-A-ROW" in str(model.requests[-1].body)
    cost, trace = pytest.approx(thread["usage"]["cost_usd"]), server.get(f"/threads/{thread['id']}/trace")
    assert trace["cost_usd"] == cost and "execute_tool Bash" in [span["name"] for span in trace["spans"]]
    assert server.get("/usage", by="tree")["total"]["cost_usd"] == cost
    assert server.get("/top")["items"][0]["recent_cost_usd"] == cost
    assert 'sandboxd_threads{status="completed"} 1.0' in server.http.get(f"{server.url}/metrics").text
    eventually(lambda: len(collector.trace(root["trace_id"])) == len(trace["spans"]) + 1, what="every span's export")

    out(server, "subagents", "remove", "dba", "--yes")
    assert server.refused("POST", "/threads", agent="dba")["code"] == "unknown_agent"

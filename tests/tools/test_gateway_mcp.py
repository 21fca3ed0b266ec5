"""The administrator's MCP servers, called through the gateway from real sandboxes."""

import copy
import json
import os
import shlex
import subprocess
import sys

import pytest

from sandboxd.config import load
from sandboxd.errors import Invalid
from sandboxd.rules import mcp_tools
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.trees.thread import Thread
from sandboxd.scripted import Mcp, Say, script
from tests.gateway.index import Index
from tests.support.everything import KEY


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as index:
        yield index.repository("tickets.git", {"README": "tickets"})


class Caller:
    """A shell thread that speaks to the gateway by hand, so that no harness filters what it asks for."""

    def __init__(self, server, repo, mcp):
        self.server, self.project = (
            server,
            server.post("/projects", repo=repo, name=os.urandom(4).hex(), mcp=mcp)["name"],
        )
        self.thread = server.run("true", project=self.project)
        self.gateway = server.exec(self.thread, "printf %s $SANDBOXD_GATEWAY_URL")["stdout"]

    def ask(self, name, method, /, token="$SANDBOXD_TOKEN", version="2025-11-25", **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = "-H content-type:application/json -H accept:application/json,text/event-stream"
        headers += f" -H mcp-protocol-version:{version}" if version else ""
        command = (
            f'curl -sS {headers} -H "authorization: Bearer {token}" -d {shlex.quote(body)} {self.gateway}/mcp/{name}'
        )
        self.server.tell(self.thread, command)
        text = self.server.output(self.server.wait(self.thread))["text"]
        return json.loads(text.rpartition("\ndata: ")[2])

    def call(self, name, tool, **arguments):
        return self.ask(name, "tools/call", name=tool, arguments=arguments)["result"]["content"][0]["text"]

    def logged(self):
        return [(each["server"], each["tool"], each["failure"]) for each in self.server.events(self.thread, "mcp.call")]


@pytest.fixture(scope="module")
def caller(server, repo):
    return Caller(server, repo, ["every/echo", "every/get-env", "every/t*", "slow", "keyless", "down"])


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_a_harness_calls_an_allowed_tool_and_a_withheld_one_is_refused(server, repo, model, provider):
    project = server.post("/projects", repo=repo, name=provider, mcp=["every/echo", "every/get-*", "down"])["name"]

    def withhold_once_offered(request):  # The harness still lists it, so only the gateway can refuse it.
        if "Echo: hello" in request.news:
            server.call("PATCH", f"/projects/{project}", json={"mcp": ["every/echo", "every/get-tiny-image"]})

    model.rules.append(withhold_once_offered)
    calls = [("echo", {"message": "hello"}), ("get-sum", {"a": 20, "b": 22}), ("get-tiny-image", {})]
    prompt = script(*(Mcp("every", *call) for call in calls), Say("done"))
    thread = server.run(prompt, provider=provider, project=project)
    assert (thread["status"], thread["text"]) == ("completed", "done")
    last = model.requests[-1]
    assert "Echo: hello" in last.text and "may not call that tool" in last.text and "is 42" not in last.text
    assert "toggle" not in json.dumps(last.body.get("tools"))

    logged = [(each["server"], each["tool"], each["failure"]) for each in server.events(thread, "mcp.call")]
    assert ("down", None, "unreachable") in logged
    assert [each[1:] for each in logged if each[0] == "every"] == [
        ("echo", None),
        ("get-sum", "withheld"),
        ("get-tiny-image", None),
    ]
    spans = {span["name"]: span["error"] for span in server.get(f"/threads/{thread['id']}/trace")["spans"]}
    assert (spans["tools/call echo"], spans["tools/call get-sum"]) == (None, "withheld")
    (image,) = server.events(thread, "tool.image")
    assert image["attachment"]["media_type"] == "image/png"
    assert server.exec(thread, f"grep -rl {KEY} /sandbox /proc/[0-9]*/environ 2>/dev/null")["stdout"] == ""
    server.archive(thread)


def test_the_lists_of_the_server_and_the_project_both_hold(caller):
    names = [tool["name"] for tool in caller.ask("every", "tools/list")["result"]["tools"]]
    assert names == ["echo", "get-env", "toggle-simulated-logging", "toggle-subscriber-updates"]
    for tool in ("get-sum", "trigger-long-running-operation", "ECHO"):
        assert "may not call" in caller.call("every", tool)
        assert caller.logged()[-1] == ("every", tool, "withheld")
    assert caller.ask("every", "resources/list")["error"]["code"] == -32601
    assert "not the token" in caller.ask("every", "tools/list", token="guess")["error"]["message"]


def test_a_call_is_answered_as_the_sdks_own_server_would(caller):
    call = {"name": "echo", "arguments": {"message": "Größe"}}
    plain, by_the_sdk = (caller.ask("every", "tools/call", version=each, **call) for each in ("2025-03-26", None))
    assert plain == by_the_sdk and plain["result"]["content"] == [{"type": "text", "text": "Echo: Größe"}]
    assert caller.ask("every", "tools/call", name=7)["error"]["code"] == -32602


def test_a_server_that_repeats_its_credential_does_not_pass_it_on(caller):
    assert json.loads(caller.call("every", "get-env"))["EVERYTHING_KEY"] == "[key]"


def test_a_server_that_is_slow_down_or_refuses_fails_only_its_call(caller):
    assert "did not answer within" in caller.call("slow", "trigger-long-running-operation", duration=600, steps=1)
    assert "cannot be reached" in caller.call("down", "echo")
    assert "refused sandboxd's credential (401)" in caller.call("keyless", "echo")
    assert [failure for _, _, failure in caller.logged()[-3:]] == ["timeout", "unreachable", "auth"]


def test_each_thread_has_its_own_session_which_is_made_anew_after_a_restart(server, caller, everything):
    other = copy.copy(caller)
    other.thread = server.run("true", sandbox_id=caller.thread["sandbox_id"])
    toggled = [each.call("every", "toggle-subscriber-updates").split()[0] for each in (caller, other, caller)]
    assert toggled == ["Started", "Started", "Stopped"]
    everything.__exit__()
    everything.__enter__()
    assert caller.call("every", "echo", message="again") == "Echo: again"


def test_a_project_takes_only_configured_servers(server, caller):
    refused = server.cli("project", "set", caller.project, "--mcp", "tickets")
    assert "no [mcp.tickets]" in refused.stderr and "every, slow" in refused.stderr
    changed = server.cli("project", "set", caller.project, "--no-mcp", "every", "--mcp", "slow/echo", "--json")
    assert json.loads(changed.stdout)["mcp"] == ["slow", "keyless", "down", "slow/echo"]
    assert f"project set {caller.project} --mcp every" in caller.ask("every", "tools/list")["error"]["message"]
    server.call("PATCH", f"/projects/{caller.project}", json={"add_mcp": ["every/echo", "every/get-env", "every/t*"]})


def test_a_role_narrows_the_tools_and_a_read_only_one_gets_those_that_only_read(server, caller, model):
    folder = server.data_dir / "agents"
    folder.mkdir(exist_ok=True)
    (folder / "echoer.md").write_text(
        "---\nname: echoer\ndescription: Echoes.\nmcp: every/echo, every/get-sum\n---\nGo."
    )
    offered = {}
    for agent in ("echoer", "scout"):
        server.run(script(Say("done")), provider="claude", agent=agent, sandbox_id=caller.thread["sandbox_id"])
        offered[agent] = {tool.removeprefix("mcp__every__") for tool in model.requests[-1].tools if "_every_" in tool}
    assert offered == {"echoer": {"echo"}, "scout": {"echo", "get-env"}}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ["docs", "tickets"]),
        ({"mcp": ["tickets/get", "other"]}, ["tickets"]),
        ({"mcp": []}, []),
        ({"restricted": True}, []),
        ({"restricted": True, "mcp": ["docs"]}, []),
        ({"where": "local"}, []),
    ],
)
def test_which_threads_get_a_server(changes, expected):
    project = Project("pr-1", "shop", "", 0, mcp=["docs", "tickets/get*", "removed"])
    thread = Thread("th-1", "th-1", "ann", "claude", "", 0, **changes)
    assert mcp_tools.servers(project, thread, ["docs", "tickets", "other"]) == expected
    assert mcp_tools.servers(None, thread, ["docs"]) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[mcp.a__b]\nurl = "https://x.example.test"', "mcp.a__b"),
        ('[mcp.a]\nurl = "https://me:secret@x.example.test"', "no credentials"),
        ('[mcp.a]\nurl = "https://x.example.test"\nheaders_env = { x-key = "sk-1" }', "not its value"),
    ],
)
def test_a_bad_section_is_refused(tmp_path, text, cause):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(Invalid, match=cause):
        load(tmp_path / "config.toml")


def test_the_server_starts_without_the_mcp_sdk():
    program = "import sys, sandboxd.server.assembly; print('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"

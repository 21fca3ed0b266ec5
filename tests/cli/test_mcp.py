"""The MCP server, through the official client, on both transports."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

import sandboxd.client
from tests.support.server import SANDBOXD

TOOLS = {"spawn", "wait", "list", "output", "tell", "stop", "archive", "rewind", "fork", "merge", "agents", "models"}


@asynccontextmanager
async def over_http(server, token=None, query=""):
    headers = {"Authorization": f"Bearer {token or server.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=150, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/v1/mcp{query}", http_client=http)) as client,
    ):
        yield client


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_tools_delegate_and_carry_notices(server, cli_env, tmp_path, transport):
    stdio = StdioServerParameters(command=SANDBOXD, args=["mcp"], env=cli_env, cwd=tmp_path)
    async with Client(stdio_client(stdio)) if transport == "stdio" else over_http(server) as client:
        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == {*TOOLS, "attachment"}  # That one's result is an image, with no schema.
        assert all("notices" in str(tool.output_schema) for tool in tools if tool.name in TOOLS)
        assert (await call(client, "list"))["threads"] == []
        assert "reviewer" in {agent["name"] for agent in (await call(client, "agents"))["agents"]}
        assert (await call(client, "models", provider="claude"))["models"][0]["default"]

        prompt = 'echo "port $(sandboxd thread ask "Which port?")"; seq 10000'
        id = (await call(client, "spawn", provider="shell", prompt=prompt))["thread"]["id"]
        asked = await call(client, "wait", ids=[id])
        assert (asked["ended"][0]["question"], asked["still_working"]) == ("Which port?", [id])
        told = await call(client, "tell", id=id, text="8080")

        progress = []

        async def on_progress(done, total, message):
            progress.append(message)

        waited = (await client.call_tool("wait", {"ids": [id]}, progress_callback=on_progress)).structured_content
        (report,) = waited["ended"]
        assert report["complete"] and report["text"].startswith("port 8080\n") and id in progress[0]
        assert told["notices"] or not waited["notices"]  # A result that was taken is not also a notice.
        rest = (await call(client, "output", id=id, offset=report["next_offset"]))["thread"]["text"]
        assert server.output(id)["text"].startswith(report["text"] + rest) and rest

        server.tell(id, "echo second")
        server.wait(id)
        refused = await client.call_tool("spawn", {"provider": "cluade", "prompt": "x"})
        assert refused.is_error and "'claude'" in refused.content[0].text and "second" in refused.content[0].text

        await call(client, "tell", id=id, text="sleep 600")
        assert (await call(client, "wait", ids=[id], timeout=0.1))["still_working"] == [id]
        stopped = await call(client, "stop", id=id)
        assert stopped["thread"]["status"] == "stopped" and "stopped" in stopped["notices"][0]
        listed = await call(client, "list")
        assert ([thread["id"] for thread in listed["threads"]], listed["notices"]) == ([id], [])
        assert (await call(client, "archive", id=id))["thread"]["status"] == "archived"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_two_clients_in_one_folder_share_a_root_only_if_they_name_it(server, cli_env, tmp_path, transport):
    def connect(root=None):
        if transport == "http":
            return over_http(server, query=f"?root={root}" if root else "")
        env = {**cli_env, "CLAUDE_CODE_SESSION_ID": "inherited-by-both"}
        args = ["mcp", "--root", root] if root else ["mcp"]
        return Client(stdio_client(StdioServerParameters(command=SANDBOXD, args=args, env=env, cwd=tmp_path)))

    review = {"provider": "shell", "slug": "review", "prompt": "sleep 600"}
    async with connect() as first, connect() as second:
        one, two = await call(first, "spawn", **review), await call(second, "spawn", **review)
        assert not two["reused"] and one["thread"]["id"] != two["thread"]["id"]
        again = await call(first, "spawn", **review)
        assert again["thread"]["id"] == one["thread"]["id"] and "not sent the prompt" in again["note"]
        server.stop(one["thread"])
        assert (await call(second, "list"))["notices"] == []
        assert one["thread"]["id"] in (await call(first, "list"))["notices"][0]
    name = f"r{os.urandom(4).hex()}"
    async with connect(name) as client:
        named = await call(client, "spawn", **review)
    async with over_http(server, query=f"?root={name}") as client:
        assert [thread["id"] for thread in (await call(client, "list"))["threads"]] == [named["thread"]["id"]]
    for spawned in (one, two, named):
        server.archive(server.thread(spawned["thread"])["parent_id"])


def test_a_call_with_no_session_must_name_its_root(server):
    def listing(**query):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list", "arguments": {}}}
        accept = {"Accept": "application/json, text/event-stream"}
        answer = server.http.post("/mcp", params=query, json=body, headers=accept)
        return json.loads(answer.text.partition("data: ")[2])["result"]

    refused = listing()
    assert refused["isError"] and "?root=NAME" in refused["content"][0]["text"]
    assert listing(root="named")["structuredContent"]["threads"] == []


async def test_a_conversation_keeps_its_children_and_notices_over_an_emergency_stop(server):
    async with over_http(server) as client:
        first = (await call(client, "spawn", provider="shell", prompt="sleep 600"))["thread"]["id"]
        root = server.thread(first)["parent_id"]
        server.post(f"/threads/{root}/emergency-stop")
        second = await call(client, "spawn", provider="shell", prompt="sleep 600")
        assert f"Child {first}" in second["notices"][0]
        listed = (await call(client, "list"))["threads"]
        assert [thread["id"] for thread in listed] == [second["thread"]["id"], first]
        assert listed[1]["status"] == "stopped" and server.thread(root)["status"] == "idle"
    server.archive(root)


def test_a_hook_shows_no_more_than_a_harness_passes_on_and_leaves_a_subagent_none(server, parent):
    session = os.urandom(8).hex()
    root = server.spawn(provider="external", key=f"conversation:{session}")
    box = {"parent_id": root["id"], "sandbox_id": server.thread(parent)["sandbox_id"]}
    children = [server.run("seq 2000", **box)["id"] for _ in range(3)]

    def hook(**more):
        return server.cli("hook", input=json.dumps({"hook_event_name": "PostToolUse", "session_id": session, **more}))

    assert hook(agent_id="a-subagent").stdout == ""
    shown = [json.loads(hook().stdout)["hookSpecificOutput"]["additionalContext"] for _ in range(2)]
    assert max(map(len, shown)) < 10_000 and "1 more notices" in shown[0]
    assert all(f"Child {child}" in "".join(shown) for child in children)
    server.archive(root)


def test_a_reused_slug_says_that_the_prompt_was_not_sent(server, parent, spawn):
    request = {"provider": "shell", "parent_id": parent, "slug": "taken"}
    first = server.spawn("sleep 600", **request)
    assert first["note"] is None and "not sent the prompt" in server.spawn("echo rest", **request)["note"]
    assert spawn("--slug", "taken", "--prompt", "echo cli").stderr.count("not sent the prompt") == 1
    with sandboxd.client.Client(server.url, server.token) as sdk, pytest.warns(match="not sent the prompt"):
        assert sdk.spawn("echo sdk", **request).refresh().reused
    server.archive(first)


def test_the_route_loads_the_sdk_only_when_it_is_used():
    program = "import sys, sandboxd.api.routes.mcp; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


async def test_http_needs_a_token_and_a_threads_token_keeps_its_bounds(server, parent):
    assert server.http.post("/mcp", json={}, headers={"Authorization": ""}).status_code == 401
    caller = server.spawn(parent_id=parent)
    async with over_http(server, server.token_of(caller)) as client:
        child = (await call(client, "spawn", provider="shell", prompt="true"))["thread"]
        assert server.thread(child)["parent_id"] == caller["id"]
        assert (await client.call_tool("stop", {"id": parent})).is_error


async def test_a_tools_request_is_audited_with_its_callers_address(server, parent):
    caller = server.spawn(parent_id=parent)
    headers = {"Authorization": f"Bearer {server.token_of(caller)}", "X-Forwarded-For": "192.0.2.7"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=150, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/v1/mcp", http_client=http)) as client,
    ):
        child = (await call(client, "spawn", provider="shell", prompt="true"))["thread"]
        refused = await client.call_tool("output", {"id": "th-none"})
    assert refused.is_error and "unknown_thread: there is no thread th-none" in refused.content[0].text
    (entry,) = server.get("/audit", target=child["id"])["items"]
    assert (entry["action"], entry["status"], entry["thread_id"]) == ("spawn", 201, caller["id"])
    assert entry["address"] == "192.0.2.7"

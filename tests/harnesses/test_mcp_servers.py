"""Each harness starts the MCP servers that it is handed, and gets only their allowed tools."""

import pytest

from sandboxd import harnesses
from sandboxd.scripted import Mcp, Say, script
from tests.gateway.tools import fetched


def everything():
    """MCP's reference server, as an entry of a list of servers."""
    program = fetched("mcp/node_modules/@modelcontextprotocol/server-everything/dist/index.js", "setup")
    return {"command": "node", "args": [str(program), "stdio"]}


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
async def test_a_harness_started_ahead_gets_its_threads_servers(threads, model, provider):
    thread = threads()
    thread.harness = harnesses.create(harnesses.Spec(provider), thread)
    await thread.harness.warm()
    (thread.cwd / "AGENTS.md").write_text("HOUSE-STYLE")
    (thread.cwd / ".claude").mkdir()
    (thread.cwd / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(ls)"]}}')
    thread.env["LATE"] = "from-the-thread"
    servers = {
        "every-thing": everything() | {"env": {"ODD": "!a $HOME"}, "tools": ["get-env", "echo"], "withheld": ["echo"]},
        "broken": {"command": "false"},
    }
    assert thread.harness.claim(thread.spec(provider, mcp=servers))
    calls = [("get-env", {}), ("echo", {"message": "x"}), ("get-sum", {"a": 1, "b": 2})]
    outcome = await thread.run(script(*(Mcp("every-thing", *call) for call in calls), Say("done")))
    assert outcome.answer == "done"
    assert "from-the-thread" in model.requests[1].news and "!a $HOME" in model.requests[1].news
    assert "Echo: x" not in model.requests[-1].text and "sum of 1 and 2" not in model.requests[-1].text
    assert len(thread.processes) == 1 and "HOUSE-STYLE" in model.requests[0].text
    assert ["broken" in event["message"] for event in thread.of("harness.warning")] == [True]

"""Memory runs short: idle harnesses give theirs back, and whoever ran a command that is killed is told why."""

import pytest

from sandboxd.scripted import Run, Say, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD, eventually

HOG = "python3 -c 'x = b\"x\" * 2**31'"
# Takes the sandbox to 70% of its limit, and stays until something else has let go of 16 MiB.
PRESS = """python3 - <<'END'
import glob, re, time
(file,) = glob.glob("/sys/fs/cgroup/memory.stat") or glob.glob("/sys/fs/cgroup/memory/memory.stat")
used = lambda: int(re.search(r"^(anon|total_rss) (.*)", open(file).read(), re.M)[2]) >> 20
held = b"x" * ((450 - used()) << 20)
while used() > 450 - 16:
    time.sleep(0.1)
END"""
WHY = "ran out of memory"


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    sandbox = {"memory": "640MiB", **NOTHING_AHEAD}
    return start_module_server({"upstreams": upstreams(session_model), "sandbox": sandbox}, KEY_ENV)


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_the_log_and_the_agent_are_told(server, model, provider):
    commands = (HOG, f"{HOG} | cat; bash -c true; echo hidden", "sh -c 'kill -9 $$'", "echo ${BASH_ENV-clean}; exit 3")
    thread = server.run(script(*map(Run, commands), Say("Done.")), provider=provider)
    assert (thread["status"], thread["text"]) == ("completed", "Done.")
    tools = server.events(thread, "tool.finished")
    assert [tool["output"].count(WHY) for tool in tools] == [1, 1, 0, 0]
    assert [tool["is_error"] for tool in tools] == [True, False, True, True] and "clean" in tools[3]["output"]
    assert any(message.role == "tool" and WHY in message.text for message in model.requests[1].messages)
    assert WHY in server.cli("thread", "logs", thread["id"]).stdout

    server.tell(thread, script(Run(f"exec {HOG}"), Say("No shell was left.")))
    assert server.wait(thread)["status"] == "completed"
    assert WHY in server.events(thread, "tool.finished")[-1]["output"]
    assert model.requests[-1].text.count(WHY) == 3
    server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_an_idle_harness_ends_as_memory_runs_short_and_is_resumed(server, model, provider):
    def processes():
        return int(server.exec(thread, "ps -e --no-headers | wc -l")["stdout"])

    thread = server.run(script(Say("narwhal")), provider=provider)
    with_harness = processes()
    assert server.run(PRESS, sandbox_id=thread["sandbox_id"])["status"] == "completed"
    eventually(lambda: processes() < with_harness, what="the harness's end")
    server.tell(thread, "And again.")
    assert server.wait(thread)["status"] == "completed"
    assert "narwhal" in model.requests[-1].text
    server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)


def test_exec_is_told(server):
    sandbox = server.post("/sandboxes")["id"]
    killed = server.exec(sandbox, HOG)
    assert killed["exit_code"] == 137 and WHY in killed["stderr"]
    assert server.exec(sandbox, "kill -9 $$")["stderr"] == ""
    streamed = server.cli("sandbox", "exec", "-i", sandbox, "--", "sh", "-c", HOG)
    assert streamed.returncode == 137 and WHY in streamed.stderr

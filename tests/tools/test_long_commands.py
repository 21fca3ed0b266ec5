"""A message reaches an agent that waits for a command."""

import re

import pytest

from sandboxd.harnesses.long_commands import should_move
from sandboxd.harnesses.turn import RunningTool
from sandboxd.scripted import Run, Say, script
from tests.support.server import eventually

UNTIL_GO = "touch began; until [ -e go ]; do sleep 0.05; done"


def begin(server, provider, *steps):
    thread = server.spawn(script(*steps), provider=provider)
    eventually(lambda: server.events(thread, "tool.started"), what="the tool's start")
    eventually(lambda: server.exec(thread, "test -e began")["exit_code"] == 0, what="the command's start")
    return thread


@pytest.mark.parametrize("provider", ["claude", "pi"])
def test_a_waiting_message_moves_a_command_to_the_background_where_it_runs_to_its_end(server, model, provider):
    thread = begin(server, provider, Run(f"echo before; {UNTIL_GO}; echo after; exit 3"))
    server.tell(thread, "are you there")
    assert server.wait(thread)["status"] == "completed"
    heard = model.requests[-1].text
    assert "are you there" in heard and "before" in model.requests[-1].news
    log = re.search(r"moved to the background.* go to (\S+)", heard)[1]
    server.exec(thread, "touch go")
    eventually(lambda: "after\n\n[exit status 3]" in server.exec(thread, f"cat {log}")["stdout"], what="its end")
    server.archive(thread)


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_now_ends_the_running_command_and_the_same_turn_goes_on(server, model, provider):
    # No message moves a wait for a thread to the background, so the first one is still unread.
    thread = begin(server, provider, Run(f": sandboxd thread wait; echo $$ > pid; {UNTIL_GO}"))
    if provider != "codex":  # Codex would read it at once.
        server.tell(thread, "first things first")
    assert server.cli("thread", "tell", thread["id"], "drop that", "--now").returncode == 0
    ended = server.wait(thread)
    assert (ended["status"], ended["turn"]) == ("completed", 1)
    told = model.requests[-1].text
    assert told.count("drop that") == 1 and told.count("first things first") == (provider != "codex")
    assert len(server.events(thread, "message.consumed")) == len(server.events(thread, "message"))
    eventually(lambda: server.exec(thread, "kill -0 $(cat pid)")["exit_code"], what="the command's end")
    server.archive(thread)


@pytest.mark.parametrize("provider", ["claude", "pi"])
def test_a_command_keeps_its_signals_its_status_and_its_background_jobs(server, provider):
    start = "python3 -m http.server 8123 --bind 127.0.0.1 >/tmp/log 2>&1 &"
    fetch = "curl -s --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null -w '%{http_code}' 127.0.0.1:8123"
    signals = "python3 -c 'import signal; print(signal.getsignal(2).__name__)'; seq 20; exit 4"
    thread = server.run(script(Run(start), Run(fetch), Run(signals), Say("done")), provider=provider)
    _, fetched, failed = server.events(thread, "tool.finished")
    assert fetched["output"].strip().endswith("200")
    assert failed["is_error"] and "default_int_handler" in failed["output"] and "code 4" in failed["output"]

    brief, full = (server.cli("thread", "logs", thread["id"], *flags).stdout for flags in ([], ["--full"]))
    assert "  | 200\n" in brief and "  | 20\n" in brief and "--full shows them" in brief
    assert "  | 1\n" not in brief and "  | 1\n" in full
    server.archive(thread)


def test_a_shell_thread_has_no_tool_to_interrupt(server):
    thread = server.spawn()
    assert server.refused("POST", f"/threads/{thread['id']}/messages", text="true", now=True)["code"] == "now"
    server.archive(thread)


@pytest.mark.parametrize(
    ("tools", "moved"),
    [
        ([("Bash", "npm test", 0)], True),
        ([("bash", "npm test", 80)], False),
        ([("Bash", "cd x && sandboxd thread spawn --wait", 0)], False),
        ([("Agent", "", 0), ("Bash", "npm test", 0)], False),
        ([], False),
    ],
)
def test_which_commands_are_moved(tools, moved):
    assert should_move([RunningTool(*tool) for tool in tools], patience=30, now=100) is moved

"""A conversation with each real harness."""

import asyncio
import json
import os
import subprocess

import psutil
import pytest

from sandboxd import harnesses
from sandboxd.scripted import Run, Say, Write, script

THREE = ["claude", "codex", "pi"]
ALL = [*THREE, "opencode"]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("provider", ALL)
async def test_tools_follow_up_resume_and_fork(threads, model, provider):
    thread = threads().use(provider, instructions="Rule one.")
    outcome = await thread.run(script(Run("echo hi; echo $SANDBOXD_TOKEN"), Write("a.txt", "é\n"), Say("Done, €.")))
    assert (outcome.status, outcome.answer, thread.text()) == ("completed", "Done, €.", "Done, €.")
    assert (thread.cwd / "a.txt").read_text() == "é\n"
    assert "echo hi" in json.dumps(thread.of("tool.started")[0]["input"])
    shell, write = thread.of("tool.finished")
    assert (shell["output"].split(), shell["is_error"], write["is_error"]) == (["hi", "token-t0"], False, False)
    assert [event["type"] for event in thread.events[:3]] == ["harness.started", "message.sent", "message.consumed"]
    first = model.requests[0]
    assert (first.key, first.model) == ("token-t0", thread.harness.spec.model.removeprefix("anthropic/"))
    assert first.path.startswith(f"/models/{thread.harness.spec.upstream}/v1/")
    assert "Rule one." in first.text
    assert not thread.of("model.call")

    assert (await thread.run("a follow-up", "m2")).answer == "heard: a follow-up"
    assert len(thread.processes) == 1

    side = threads().use(provider, fork_of="t0", instructions="Rule of the side.")
    assert (await side.run("an aside")).status == "completed"
    assert "Done, €." in model.requests[-1].text
    assert "Rule of the side." in model.requests[-1].text
    assert model.requests[-1].key == "token-t1"

    thread.processes[0].kill()
    await thread.processes[0].wait()
    await thread.harness.close()
    thread.use(provider, instructions="Rule two.", token="renewed")
    assert (await thread.run("once more", "m3")).answer.endswith("once more")
    last = model.requests[-1]
    assert ("Done, €." in last.text, "an aside" in last.text, last.key) == (True, False, "renewed")
    assert "Rule two." in last.text
    assert thread.consumed() == ["m1", "m2", "m3"]
    assert thread.text().count("Done, €.") == 1
    if provider != "claude":  # Claude Code asks again until the model says something.
        assert (await thread.run(script(Say("")))).answer == ""

    await side.harness.close()
    await side.run("and another")
    assert "an aside" in model.requests[-1].text


@pytest.mark.parametrize("provider", THREE)
async def test_any_text_is_a_prompt(threads, model, provider):
    thread = threads().use(provider)
    (thread.cwd / "notes.txt").write_text("secret notes")
    for text in ("/clear", "/mcp", "--help", "!ls", "@notes.txt", "a\u2028b \0 c"):
        assert (await thread.run(text)).status == "completed"
        assert any(text.strip() in request.news for request in model.requests[-2:])
    assert "/clear" in model.requests[-1].text
    assert "secret notes" not in model.requests[-1].text
    assert (await thread.run("wörd " * 85_000)).status == "completed"
    assert any("wörd " * 84_999 in request.news for request in model.requests)
    assert (await thread.run("half \ud83d a pair")).status == "completed"


@pytest.mark.parametrize("provider", THREE)
async def test_steering(threads, model, provider):
    thread = threads().use(provider)
    assert not await thread.harness.steer("early", "too early")

    turn = thread.start(script(Run("until [ -e go ]; do sleep 0.05; done")))
    await thread.event("tool.started")
    assert await thread.harness.steer("s1", "during a tool")
    assert await thread.harness.steer("s2", "and again")
    (thread.cwd / "go").touch()
    assert (await turn).status == "completed"
    assert "during a tool" in model.requests[-1].text
    assert "and again" in model.requests[-1].text

    stall = os.urandom(4).hex()
    turn = thread.start(script(Say("first half second half", stall=stall)))
    await until(lambda: "first half" in thread.text())
    assert await thread.harness.steer("s3", "during the last reply")
    model.release(stall)
    assert (await turn).status == "completed"
    assert "during the last reply" in model.requests[-1].news

    assert not await thread.harness.steer("late", "too late")
    assert thread.consumed() == [e["message_id"] for e in thread.of("message.sent")] == ["m1", "s1", "s2", "m1", "s3"]


@pytest.mark.parametrize("provider", THREE)
async def test_a_steer_that_races_the_end_of_a_turn_is_answered_or_declined(threads, model, provider):
    thread = threads().use(provider)
    for number in range(10):
        stall = os.urandom(4).hex()
        turn = thread.start(script(Say("ab", stall=stall)))
        await asyncio.to_thread(model.wait_stalled, stall)
        model.release(stall)
        await asyncio.sleep(number**2 / 2000)
        taken = await thread.harness.steer(f"s{number}", f"steer {number}")
        assert (await turn).status == "completed"
        assert (f"steer {number}" in model.requests[-1].news) == (f"s{number}" in thread.consumed()) == taken


@pytest.mark.parametrize("provider", ALL)
async def test_interrupt_ends_the_command_and_keeps_the_conversation(threads, model, provider):
    thread = threads().use(provider)
    turn = thread.start("remember this " + script(Run("echo $$ > pid.new; mv pid.new pid; sleep 600")))
    await until((thread.cwd / "pid").exists)
    await thread.event("tool.started")
    command = psutil.Process(int((thread.cwd / "pid").read_text()))
    await thread.harness.interrupt()
    assert (await turn).status == "failed"
    await until(lambda: not command.is_running() or command.status() == "zombie")
    assert len(thread.of("tool.finished")) == 1
    assert (await thread.run(script(Say("back")))).answer == "back"
    assert "remember this" in model.requests[-1].text


@pytest.mark.parametrize("provider", THREE)
async def test_a_harness_started_ahead_takes_everything_from_its_thread(threads, model, provider):
    thread = threads()
    subprocess.run(["git", "init", "-q", "-b", "stale-branch"], cwd=thread.cwd, check=True)
    thread.harness = harnesses.create(harnesses.Spec(provider), thread)
    await thread.harness.warm()
    assert not model.requests
    (thread.cwd / "AGENTS.md").write_text("Checked out later.")
    thread.env["PROJECT_SECRET"] = 'it\'s "odd"\n$HOME'
    spec = thread.spec(provider, instructions="Late rule.", thinking="low")
    assert not thread.harness.claim(thread.spec(provider, tools=["read"]))
    assert not thread.harness.claim(thread.spec(provider, fork_of="other"))
    assert thread.harness.claim(spec)
    await thread.run(script(Run('printf %s "$SANDBOXD_TOKEN $PROJECT_SECRET" > seen'), Say("first answer")))
    assert (thread.cwd / "seen").read_text() == 'token-t0 it\'s "odd"\n$HOME'
    request = model.requests[0]
    assert (request.key, request.model) == ("token-t0", spec.model.removeprefix("anthropic/"))
    assert request.path.startswith(f"/models/{spec.upstream}/v1/")
    assert "Late rule." in request.system
    assert "stale-branch" not in request.text
    assert "Checked out later." in request.system
    assert len(thread.processes) == 1

    await thread.harness.close()
    await thread.run("again")
    assert "first answer" in model.requests[-1].text

"""Whatever goes wrong under a real harness ends its turn as failed, with the right reason."""

import asyncio

import pytest

from sandboxd.scripted import Fail, Say, script

THREE = ["claude", "codex", "pi"]
FAILURES = [
    ("auth", Fail(401, "invalid key")),
    ("rate_limit", Fail(429, "slow down", headers={"retry-after": "120"})),
    ("rate_limit", Fail(400, "Your credit balance is too low to access the API.")),
    ("rate_limit", Fail(402, "Insufficient credits")),
    ("overloaded", Fail(529, "Overloaded")),
    ("model_not_found", Fail(404, "model: nothing")),
    ("invalid_request", Fail(400, "messages: wrong")),
    ("budget", Fail(403, "sandboxd budget: This tree has spent $50.", headers={"x-should-retry": "false"})),
]


@pytest.mark.parametrize("provider", THREE)
async def test_api_errors(threads, model, provider):
    thread = threads().use(provider, can_fail_over=True)
    seen = []
    for _, failure in FAILURES:
        model.rules[:] = [lambda _, failure=failure: failure]
        outcome = await thread.run("hello")
        assert (outcome.status, bool(outcome.detail)) == ("failed", True)
        seen.append(outcome.reason)
    assert seen == [reason for reason, _ in FAILURES]
    assert thread.text() == ""
    model.rules.clear()
    assert (await thread.run(script(Say("well again")))).answer == "well again"
    assert len(thread.processes) == 1


@pytest.mark.parametrize("provider", THREE)
async def test_errors_after_a_200(threads, model, provider):
    thread = threads().use(provider, can_fail_over=True)
    outcome = await thread.run(script(Fail(529, "Overloaded", midstream=True)))
    assert (outcome.status, outcome.reason) == ("failed", "overloaded")
    outcome = await thread.run(script(Fail(drop=True, times=2), Say("whole")))
    assert (outcome.status, outcome.answer) == ("completed", "whole")
    if provider != "codex":
        model.rules.append(lambda _: Say("no", refusal=True))
        outcome = await thread.run("something bad")
        assert (outcome.status, outcome.reason) == ("failed", "refusal")
    too_long = Fail(400, "prompt is too long: 300000 tokens > 200000 maximum", code="context_length_exceeded")
    model.rules[:] = [lambda _: too_long]
    assert (await thread.run("more")).reason == "context"


@pytest.mark.parametrize("provider", THREE)
async def test_with_nothing_to_fail_over_to_an_outage_is_waited_out(threads, provider):
    thread = threads().use(provider)
    assert (await thread.run(script(Fail(500, times=3), Say("at last")))).answer == "at last"


@pytest.mark.parametrize("provider", THREE)
async def test_a_steer_is_not_lost_with_a_failing_call(threads, model, provider):
    thread = threads().use(provider, can_fail_over=True)
    turn = thread.start(script(Fail(502)))
    await asyncio.to_thread(model.wait, lambda _: len(model.requests) == 2)
    taken = await thread.harness.steer("s", "a notice")
    assert (await turn).reason == "outage"
    assert ("s" in thread.consumed()) == ("a notice" in model.requests[-1].text) == taken


async def test_an_acp_agents_error(threads):
    outcome = await threads().use("opencode").run(script(Fail(401, "invalid x-api-key")))
    assert (outcome.status, outcome.reason) == ("failed", "auth")


@pytest.mark.parametrize("provider", THREE)
async def test_a_crash_fails_the_turn_and_the_next_one_resumes(threads, model, provider):
    thread = threads().use(provider)
    await thread.run(script(Say("before the crash")))
    turn = thread.start(script(Say("never whole", stall=f"crash-{provider}")))
    await asyncio.to_thread(model.wait_stalled, f"crash-{provider}")
    thread.processes[0].kill()
    outcome = await turn
    assert (outcome.status, outcome.reason) == ("failed", "crash")
    assert "signal 9" in outcome.detail
    assert (await thread.run(script(Say("after")))).answer == "after"


@pytest.mark.parametrize("provider", [*THREE, "opencode"])
async def test_a_missing_harness(threads, provider):
    thread = threads().use(provider)
    thread.env["PATH"] = str(thread.home)
    outcome = await thread.run("hello")
    assert (outcome.reason, thread.events) == ("missing_harness", [])
    assert f"`{provider}`" in outcome.detail

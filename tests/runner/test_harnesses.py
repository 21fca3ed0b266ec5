"""Real harnesses: started ahead, ended when idle, and resumed."""

from urllib.parse import urlsplit

import pytest

from sandboxd.scripted import Run, Say, Write, script
from tests.runner.plane import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

SPECS = {
    "claude": {"model": "claude-sonnet-4-6", "upstream": "anthropic"},
    "codex": {"model": "gpt-6.2-sol", "upstream": "openai"},
    "pi": {"model": "anthropic/claude-sonnet-4-6", "upstream": "anthropic"},
}


@pytest.mark.parametrize("provider", SPECS)
async def test_a_spare_becomes_its_threads_own_and_rests_without_ending_its_jobs(box, model, provider):
    async def processes():
        """Those of harnesses and jobs, by pid."""
        listing = await box.sh("ps -eo pid=,sid=,comm= | awk -v me=$$ '$1 != 1 && $2 != me {print $1, $3}'")
        return dict(line.split() for line in listing.splitlines())

    box.ports["gateway"] = urlsplit(model.url).port
    upstreams = {"anthropic": "anthropic", "openai": "openai"}
    spec = {"provider": provider, "instructions": "Be a walrus.", "upstreams": upstreams, **SPECS[provider]}
    await box.link.call("hello", {**box.hello, "harness_idle_seconds": 300})
    await box.run("true")  # A sandbox whose threads were all stopped starts no spare.
    before = await processes()
    assert await box.link.call("warm", {"provider": provider}) == {"ready": True}
    spare = (await processes()).keys() - before.keys()
    assert not await box.busy()

    await box.link.call("hello", {**box.hello, "harness_idle_seconds": 0.5})
    facts = "echo $SANDBOXD_THREAD_ID $SANDBOXD_TOKEN $API_SECRET $HTTPS_PROXY $TRACEPARENT"
    facts += " $(readlink -f /sandbox/homes/$SANDBOXD_THREAD_ID)"
    job = (
        "nohup sleep 608 >/dev/null 2>&1 &" if provider != "codex" else "setsid -f sleep 608 >/dev/null 2>&1; sleep .2"
    )
    turn = await box.run(script(Run(f"{facts}; touch /sandbox/spool/x; {job}"), Say("narwhal")), **spec)
    thread = turn["thread"]
    assert (turn["status"], turn["answer"]) == ("completed", "narwhal")
    said = box.log(thread, "tool.finished")[0]["output"]
    assert f"{thread} token-{thread} *** http://thread:token-{thread}@" in said
    assert f"00-{'a' * 32}-{1:016x}-01 /sandbox/homes/spare-" in said
    assert "Permission denied" in said
    assert (model.requests[0].key, "Be a walrus." in model.requests[0].text) == (f"token-{thread}", True)

    async def rested():
        return not spare & (await processes()).keys()

    await eventually(rested)
    assert "sleep 608" in await box.commands()
    assert (await box.run("and again", thread, **spec))["status"] == "completed"
    assert "narwhal" in model.requests[-1].text
    await box.stop(thread)
    assert "sleep 608" not in await box.commands()
    assert not await box.busy()


async def test_a_five_megabyte_event_arrives_whole(box, model):
    box.ports["gateway"] = urlsplit(model.url).port
    content = "x" * 5_000_000
    model.rules.append(lambda request: Write("/tmp/large", content) if len(model.requests) <= 1 else Say("done"))
    thread = await box.start("go", provider="claude", upstreams={"anthropic": "anthropic"}, **SPECS["claude"])
    await box.until(lambda: box.log(thread, "tool.started"))
    assert box.log(thread, "tool.started")[0]["input"]["content"] == content
    await box.stop(thread)


async def test_spares_end_with_the_last_stop_or_after_the_idle_time(box):
    async def no_spare():
        return "claude -p" not in await box.sh("ps -eo args=")

    await box.link.call("hello", {**box.hello, "harness_idle_seconds": 300})
    thread = (await box.run("true"))["thread"]
    assert await box.link.call("warm", {"provider": "claude"}) == {"ready": True}
    assert not await no_spare()
    await box.stop(thread)
    assert await no_spare()
    assert await box.link.call("warm", {"provider": "claude"}) == {"ready": False}

    await box.run("true", thread)
    assert await box.link.call("warm", {"provider": "claude"}) == {"ready": True}
    await box.link.call("hello", {**box.hello, "harness_idle_seconds": 0.5})
    await box.run("true", thread)
    await eventually(no_spare)

"""Local threads: the user's own login and permission settings."""

import json

import pytest

from sandboxd.scripted import Run, Say, script
from tests.support.harnesses import logins, opencode


def log_in(thread, model):
    files = logins(model.url)
    for name, text in files.items():
        (thread.home / name).parent.mkdir(parents=True, exist_ok=True)
        (thread.home / name).write_text(text)
    return lambda: all((thread.home / name).read_text() == text for name, text in files.items())


@pytest.mark.parametrize("provider", ["claude", "codex", "pi", "opencode"])
async def test_each_permission_waits_for_a_person(threads, model, provider):
    thread = threads(local=True)
    unchanged = log_in(thread, model)
    gateway = provider == "opencode"
    thread.use(provider, gateway=gateway, thinking="low", acp=opencode("ask") if gateway else None)
    turn = thread.start(script(Run("touch refused"), Run("touch allowed"), Say("over")))
    for count, name in enumerate(("refused", "allowed"), 1):
        asked = await thread.event("permission.requested", count)
        assert f"touch {name}" in json.dumps(asked["input"])
        assert not list(thread.cwd.iterdir())
        await thread.harness.permit(asked["request_id"], name == "allowed", "")
        if gateway and count == 1:  # opencode ends its turn at a refusal
            await turn
            turn = thread.start(script(Run("touch allowed"), Say("over")))
    assert (await turn).answer == "over"
    assert [path.name for path in thread.cwd.iterdir()] == ["allowed"]
    await thread.harness.close()
    assert unchanged()


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
async def test_own_login_with_permissions_bypassed(threads, model, provider):
    thread = threads(local=True, bypass_permissions=True)
    unchanged = log_in(thread, model)
    thread.use(provider, gateway=False, instructions="Our rule.")
    await thread.run(script(Run("echo $SANDBOXD_TOKEN > made"), Say("first")))
    await thread.run("second")
    await thread.harness.close()
    await thread.run("third")
    assert (thread.cwd / "made").read_text() == "token-t0\n"
    assert not thread.of("permission.requested")
    assert {request.key for request in model.requests} == {"my-own-key"}
    assert "first" in model.requests[-1].text
    assert "Our rule." in model.requests[-1].system

    calls = thread.of("model.call")
    totals = [sum(call[f"{kind}_tokens"] for call in calls) for kind in ("input", "cache_read", "output")]
    assert totals == [4000, 1600, 400]

    side = threads(local=True, bypass_permissions=True).use(provider, gateway=False, fork_of="t0")
    await side.run("aside")
    assert "third" in model.requests[-1].text
    assert sum(call["output_tokens"] for call in side.of("model.call")) == 100
    await thread.harness.close()
    assert unchanged()


@pytest.mark.parametrize("provider", ["claude", "pi"])
async def test_no_login(threads, provider):
    outcome = await threads(local=True).use(provider, gateway=False).run("hello")
    assert (outcome.status, outcome.reason) == ("failed", "auth")

"""Real harnesses through the gateway: to the scripted model, and to a real LiteLLM proxy in front of it."""

import json
import subprocess
import urllib.request
from dataclasses import replace

import pytest

from sandboxd import harnesses
from sandboxd.errors import Conflict
from sandboxd.scripted import PNG, Call, Fail, Look, Run, Say, script
from sandboxd.scripted.wire import Usage
from tests.gateway.rig import TOKEN
from tests.gateway.tools import fetched
from tests.harnesses.host import Thread
from tests.support.docker import free_port, until_it_works
from tests.support.model import KEYS, upstreams

COMMAND = "echo $((6 * 7))"


@pytest.fixture
async def start(rig, tmp_path, harness_bin):
    async def start(provider, model=None, **settings):
        route = rig.catalog.resolve(provider, model)
        thread = Thread(tmp_path, provider, harness_bin, rig.url)
        rig.push_async_callback(thread.end)
        spec = harnesses.Spec(provider, route.model, token=TOKEN, upstream=route.upstream, upstreams=route.upstreams)
        thread.harness = harnesses.create(replace(spec, **settings), thread)
        thread.env["SANDBOXD_TOKEN"] = TOKEN
        return thread

    return start


async def completes(rig, thread, step=None):
    """Runs a turn with a tool call, and returns its two model calls."""
    outcome = await thread.run(script(step or Run(COMMAND)))
    assert outcome.status == "completed" and "42" in outcome.answer, outcome.detail
    calls = [await rig.recorded(), await rig.recorded()]
    for call in calls:
        assert (call.input_tokens, call.cache_read_tokens, call.output_tokens) == (1000, 400, 100)
        assert call.cost_usd > 0 and not call.cut and not call.failure
    return calls


@pytest.mark.parametrize(
    ("provider", "name"),
    [("claude", None), ("codex", None), ("pi", "openrouter/sonnet"), ("pi", "openrouter/deepseek/deepseek-v4-pro")],
)
async def test_a_turn_is_counted_and_a_refusal_is_not_retried(rig, start, model, provider, name):
    await rig.start(upstreams=upstreams(model))
    thread = await start(provider, name)
    calls = await completes(rig, thread)
    assert {request.key for request in model.requests} == {KEYS[calls[0].upstream]} and not calls[0].estimated
    for code, message in (("budget", "this tree has spent its $500"), ("paused", "an operator paused this project")):
        rig.notes.problem, rig.notes.admissions = Conflict(code, message), 0
        outcome = await thread.run("go on")
        assert (outcome.reason, rig.notes.admissions) == (code, 1) and message in outcome.detail


@pytest.mark.parametrize(
    ("provider", "name"),
    [
        ("claude", None),
        ("codex", None),
        ("pi", None),
        ("pi", "openai/sol"),
        ("pi", "openrouter/moonshotai/kimi-k2.7-code"),
    ],
)
async def test_all_that_a_harness_sends_passes_and_sixteen_such_calls_fit_the_budget(
    rig, start, model, tmp_path, monkeypatch, provider, name
):
    await rig.start(upstreams=upstreams(model))
    thread = await start(provider, name)
    (picture := tmp_path / "picture.png").write_bytes(PNG)
    first = await thread.run(script(Look(str(picture)), Say("a picture", thinking="Let me look.", image=True)))
    monkeypatch.setattr(model, "usage", Usage(input=150_000))
    second = await thread.run("def total(items):  # Add up the prices in the basket.\n    return sum(items)\n" * 7500)
    third = await thread.run(script(Run("true")))  # Claude Code words a prompt anew once it is not the last.
    assert {first.status, second.status, third.status} == {"completed"}, (first.detail, second.detail, third.detail)
    *short, uncounted, _, counted = rig.notes.reserved
    assert len(rig.notes.reserved) == rig.notes.admissions
    assert 15 * max(*short, counted) < 50 and counted < uncounted


@pytest.mark.parametrize("fork_turns", ["none", "all"])
async def test_all_that_codexs_own_subagents_send_passes(rig, start, model, tmp_path, fork_turns):
    await rig.start(upstreams=upstreams(model))
    thread = await start("codex")
    (picture := tmp_path / "picture.png").write_bytes(PNG)
    steps = iter([Run(COMMAND), Look(str(picture)), Say("the child's report", thinking="Let me look.")])
    model.rules.append(lambda request: next(steps) if "x-openai-subagent" in request.headers else None)
    task = {"task_name": "look", "message": "look", "fork_turns": fork_turns}
    calls = [Call("collaboration.spawn_agent", task), Call("collaboration.wait_agent", {"timeout_ms": 120_000})]
    outcome = await thread.run(script(Run(COMMAND), *calls, Say("done")))
    assert (outcome.status, outcome.answer) == ("completed", "done"), outcome.detail
    assert "the child's report" in json.dumps(model.requests[-1].body)
    assert len(model.requests) == rig.notes.admissions == 7


@pytest.mark.parametrize(("provider", "name"), [("claude", None), ("codex", "gpt-5.5")])
async def test_a_harness_searches_the_web_where_the_project_allows_it(rig, start, model, provider, name):
    await rig.start(upstreams=upstreams(model))
    rig.notes.web_tools = True
    thread = await start(provider, name, web_tools=True)
    steps = [Call("WebSearch", {"query": "shop"})] * (provider == "claude")
    outcome = await thread.run(script(*steps, Say("found")))
    assert outcome.status == "completed", outcome.detail
    assert any('"type": "web_search' in json.dumps(request.body) for request in model.requests)


@pytest.fixture(scope="module")
def litellm(session_model, tmp_path_factory):
    program = fetched("litellm/bin/litellm", "test-litellm")
    folder, port = tmp_path_factory.mktemp("litellm"), free_port()
    models = {"team-claude": ("anthropic/claude-sonnet-4-6", ""), "team-gpt": ("openai/gpt-6.2-sol", "/v1")}
    config = {
        "general_settings": {"master_key": "sk-litellm-0123456789"},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "model_list": [
            {
                "model_name": name,
                "litellm_params": {"model": model, "api_base": session_model.url + path, "api_key": "vendor-key"},
            }
            for name, (model, path) in models.items()
        ],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    # Its price list comes from its own package, and any other call goes to the scripted model, which has no such path.
    env = {"HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
    env |= {"HTTPS_PROXY": session_model.url, "NO_PROXY": "127.0.0.1"}
    argv = [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(argv, cwd=folder, env=env) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            until_it_works(lambda: urllib.request.urlopen(f"{url}/health/liveliness").close(), 180)
            yield url
        finally:
            process.kill()


@pytest.mark.litellm
@pytest.mark.parametrize(
    ("provider", "protocol", "name"),
    [("claude", "anthropic", "team-claude"), ("codex", "openai", "team-gpt"), ("pi", "openai-chat", "team-claude")],
)
async def test_in_front_of_litellm(rig, start, model, litellm, tmp_path, provider, protocol, name):
    (key := tmp_path / "key").write_text("sk-litellm-0123456789")
    url = litellm if protocol == "anthropic" else f"{litellm}/v1"
    await rig.start(
        upstreams={"litellm": {"protocol": protocol, "base_url": url, "api_key_file": key}},
        providers={provider: {"upstream": "litellm"}},
    )
    assert await rig.catalog.refresh() == {}
    assert {"litellm/team-claude", "litellm/team-gpt"} == {each.canonical for each in rig.catalog.models(provider)}
    thread = await start(provider, name)
    # LiteLLM drops the field by which the scripted model knows Codex.
    await completes(rig, thread, Call("exec_command", {"cmd": COMMAND}) if provider == "codex" else None)
    assert {request.key for request in model.requests} == {"vendor-key"}
    for failure, reason in ((Fail(429), "rate_limit"), (Fail(400, "Your credit balance is too low"), "rate_limit")):
        assert (await thread.run(script(failure))).reason == reason
        assert (await rig.recorded()).failure == reason
    key.write_text("sk-wrong-9876543210")
    outcome = await thread.run("hello")
    assert outcome.reason == "auth" and "3210" not in outcome.detail, outcome

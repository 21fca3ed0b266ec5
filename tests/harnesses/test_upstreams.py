"""The real harnesses in a sandbox, on upstreams whose models have other names than their vendors gave them."""

import pytest

from sandboxd.scripted import PNG, Call, Fail, Look, Run, Say, script
from tests.support.harnesses import opencode
from tests.support.model import KEY_ENV, upstreams

BEDROCK = "us.anthropic.claude-opus-5-6-v1:0"
PICTURE = Run(f'python3 -c \'open("red.png", "wb").write(bytes.fromhex("{PNG.hex()}"))\'')


@pytest.fixture(scope="module")
def plane(start_module_server, session_model, opencode_image):
    messages = {"team-claude": {"like": "claude-opus-5-6"}, "team-small": {"aliases": ["haiku"]}}
    chat = {"home-made": {"images": True, "output_tokens": 5000, "thinking": ["low", "high"]}}
    responses = {"team-gpt": {"like": "gpt-6.2-sol"}}
    config = {
        "upstreams": upstreams(session_model)
        | {
            "team": {"protocol": "anthropic", "base_url": session_model.url, "models": messages},
            "any": {"protocol": "anthropic", "base_url": session_model.url},
            "gpt": {"protocol": "openai", "base_url": f"{session_model.url}/v1", "models": responses},
            "chat": {"protocol": "openai-chat", "base_url": f"{session_model.url}/v1", "models": chat},
        },
        "providers": {
            "claude": {"upstream": "team"},
            "codex": {"upstream": "gpt"},
            "opencode": opencode() | {"upstream": "anthropic", "model": "claude-sonnet-4-6"},
        },
        "sandbox": {"image": opencode_image, "warm_harnesses": True},
    }
    return start_module_server(config, KEY_ENV)


@pytest.fixture(scope="module")
def box(plane):
    return plane.post("/sandboxes")["id"]


@pytest.fixture(scope="module")
def run(plane, box):
    def run(provider, *steps, **options):
        thread = plane.run(script(*steps), provider=provider, sandbox_id=box, **options)
        plane.stop(thread)
        return thread

    return run


@pytest.mark.parametrize(("provider", "name"), [("pi", f"any/{BEDROCK}"), ("pi", "team/team-claude"), ("claude", None)])
def test_a_claude_model_keeps_its_abilities(run, model, provider, name):
    assert run(provider, PICTURE, Look("red.png"), Say("red"), model=name, thinking="xhigh")["text"] == "red"
    last = model.requests[-1]
    assert (last.model, last.images) == ((name or "/team-claude").partition("/")[2], 1)
    assert (last.body["max_tokens"], last.body["thinking"]["type"]) == (128_000, "adaptive")
    assert "xhigh" in str([last.body["output_config"], last.body["messages"]])


def test_an_unknown_models_abilities_can_be_configured(run, model):
    assert run("pi", PICTURE, Look("red.png"), Say("red"), model="chat/home-made", thinking="max")["text"] == "red"
    last = model.requests[-1]
    assert (last.images, last.body["max_completion_tokens"], last.body["reasoning_effort"]) == (1, 5000, "high")


def test_claude_codes_subagents_get_what_the_upstream_has(run, model):
    calls = [
        Call("Agent", {"description": "look", "prompt": script(Say(family)), "model": family})
        for family in ("haiku", "sonnet", "opus")
    ]
    assert run("claude", *calls, Say("done"))["text"] == "done"
    assert [request.model for request in model.requests[1::2]] == ["team-small", "team-claude", "team-claude"]
    assert {request.model for request in model.requests[::2]} == {"team-claude"}


def test_codex_knows_the_upstreams_models_and_no_others(run, model):
    task = {"task_name": "look", "message": "look", "fork_turns": "none", "model": "gpt-6-luna"}
    assert run("codex", Run("echo 4$((1+1))"), Call("collaboration.spawn_agent", task), Say("done"))["text"] == "done"
    assert "exec" in model.requests[0].tools  # Only the newer models are given this one.
    assert "42" in model.requests[1].news
    assert "team-gpt" in model.requests[2].news
    assert {request.model for request in model.requests} == {"team-gpt"}


def test_a_model_whose_name_on_the_wire_differs_fails_over_at_once(plane, run, model):
    model.rules.append(lambda request: Fail(429, "slow down") if request.model == "team-claude" else None)
    thread = run(None, Say("from the second"), pool=["claude:team-claude[1m]", "codex:team-gpt"])
    assert (thread["provider"], thread["text"]) == ("codex", "from the second")
    assert [request.model for request in model.requests] == ["team-claude", "team-gpt"]


def test_the_log_says_what_was_left_out(plane, run, model):
    model.rules.append(lambda request: Fail(400, "No images here.") if request.images else None)
    thread = run("codex", PICTURE, Look("red.png"))
    assert thread["status"] == "completed"
    assert "without 1 image or document. The API said:" in plane.cli("thread", "logs", thread["id"]).stdout


def test_an_acp_agent_cannot_hide_why_its_turn_ended(plane, box):
    thread = plane.run(script(Fail(400, "This is wrong.")), provider="opencode", sandbox_id=box)
    assert (thread["status"], thread["reason"]) == ("failed", "invalid_request")
    plane.tell(thread, script(Say("Half a sen", cut=True)))
    thread = plane.wait(thread)
    assert (thread["status"], thread["reason"]) == ("failed", "output_limit")

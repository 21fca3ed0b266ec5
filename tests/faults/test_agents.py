"""Real harnesses through the API: odd prompts, spent quotas, crowds in one sandbox, and notices that come together."""

import pytest

from sandboxd.scripted import Fail, Run, Say, script
from tests.support.server import eventually
from tests.support.users import person

THREE = ["claude", "codex", "pi"]


@pytest.fixture(scope="module")
def user(server):
    """Entries cool down for one user, so these failures reach no other test."""
    return person(server)


@pytest.fixture(scope="module")
def box(user):
    sandbox_id = user.post("/sandboxes")["id"]
    yield {"sandbox_id": sandbox_id}
    user.delete(f"/sandboxes/{sandbox_id}", force=True)


@pytest.mark.parametrize("provider", THREE)
def test_four_threads_start_together_and_each_gets_its_own_prompt_unchanged(user, box, model, provider):
    prompts = ["/clear", "--help me", "wörd " * 85_000 + "end", "the fourth"]
    threads = [user.spawn(prompt, provider, **box) for prompt in prompts]
    assert [user.wait(thread)["status"] for thread in threads] == ["completed"] * 4
    for thread, prompt in zip(threads, prompts, strict=True):
        assert prompt[-20:] in user.output(thread)["text"]
    user.tell(threads[3], "and again")
    user.wait(threads[3])

    said = ["\n".join(m.text for m in request.messages if m.role == "user") for request in model.requests]
    assert {tuple(prompt in words for prompt in prompts) for words in said} == {
        tuple(one == other for other in range(4)) for one in range(4)
    }, "each conversation holds one prompt, whole, and no other"
    assert "the fourth" in said[-1] and "and again" in said[-1]
    for thread in threads:
        user.stop(thread)


def test_a_large_script_and_a_long_line_pass_whole(user, box):
    thread = user.run(f": {'x' * 500_000}\nhead -c 5000000 /dev/zero | tr '\\0' y", **box)
    assert thread["text"] == "y" * 5_000_000


@pytest.mark.parametrize(
    ("provider", "models", "failure", "reason"),
    [
        (
            "claude",
            ["claude-haiku-4-5", "claude-sonnet-4-6"],
            Fail(400, "Your credit balance is too low"),
            "rate_limit",
        ),
        ("pi", ["openrouter/deepseek/deepseek-v4-pro", "openai/gpt-6.2-sol"], Fail(402, "No credits"), "rate_limit"),
        ("codex", ["gpt-5.5", "gpt-6.2-sol"], Fail(529, "Overloaded", midstream=True), "overloaded"),
    ],
    ids=["400", "402", "mid-stream"],
)
def test_a_spent_quota_or_a_broken_stream_fails_over(user, box, model, provider, models, failure, reason):
    model.rules.append(lambda request: failure if models[0].endswith(request.model) else None)
    root = user.spawn(provider="external")
    pool = [f"{provider}:{name}" for name in models]
    thread = user.run(script(Say("second")), provider=None, pool=pool, parent_id=root["id"], **box)
    assert (thread["status"], thread["text"]) == ("completed", "second"), thread["detail"]
    assert [event["reason"] for event in user.events(thread, "failover")] == [reason]
    assert [notice["status"] for notice in user.events(root, "notice")] == ["completed"]
    user.stop(root)
    user.tell(thread, script(Say("resumed")))
    assert user.output(user.wait(thread))["text"] == "resumed"
    assert any(message.role == "assistant" and "second" in message.text for message in model.requests[-1].messages)
    user.stop(root)


def test_ten_children_that_end_with_their_parents_turn_are_each_heard_once(user, box, model):
    root = user.spawn(provider="external")
    gate = "until [ -e gate ]; do sleep 0.02; done"
    lead = user.spawn(script(Say("started")), "codex", parent_id=root["id"], **box, title="lead")
    children = [user.spawn(f"{gate}; echo result-{n}.", parent_id=lead["id"], **box) for n in range(10)]
    eventually(lambda: user.events(root, "notice"), what="the lead's first notice")
    user.tell(lead, script(Run(gate), Say("through")))
    eventually(lambda: user.events(lead, "tool.started"), what="the lead's command")
    user.exec(lead, "touch gate")
    lead = user.wait(lead)

    assert sorted(notice["child_id"] for notice in user.events(lead, "notice")) == sorted(c["id"] for c in children)
    heard = "\n".join(message.text for message in model.requests[-1].messages if message.role == "user")
    assert [heard.count(f"Child {child['id']}") for child in children] == [1] * 10
    notices = user.events(root, "notice")
    assert [notice["child_turn"] for notice in notices] == list(range(1, lead["turn"] + 1))
    assert (notices[0]["active_descendants"] > 0, notices[-1]["active_descendants"]) == (True, 0)
    user.stop(root)

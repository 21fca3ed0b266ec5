"""A cut reply, an overload, an overlong conversation and a refused one end the same way on every harness."""

import asyncio
import json

import pytest

from sandboxd.rules import retries
from sandboxd.scripted import PNG, Fail, Look, Run, Say, script
from tests.harnesses.host import ROUTES

THREE = ["claude", "codex", "pi"]
TOO_LONG = Fail(400, "prompt is too long: 300000 tokens > 200000 maximum", code="context_length_exceeded")


def play(model, *steps, unless=lambda _: None):
    """Answer the requests that `unless` does not with these steps in turn, and then with the last one."""
    left = list(steps)
    model.requests.clear()
    model.rules[:] = [unless, lambda _: left.pop(0) if left[1:] else left[0]]


def mended(thread):
    """What the log has said of the conversation since the last call of this."""
    messages = [event["message"] for event in thread.of("history.mended")]
    thread.events.clear()
    return "\n".join(messages)


async def answer(thread, prompt):
    outcome = await thread.run(prompt)
    assert outcome.status == "completed", outcome
    return outcome.answer


@pytest.mark.parametrize("route", ROUTES)
async def test_cut_replies_and_overloads(threads, model, route):
    thread = threads().route(route)
    play(model, Say("Half a sen", cut=True), Say("", thinking="Hm.", cut=True), Say("tence, then the rest."))
    assert await answer(thread, "report") == thread.text() == "Half a sentence, then the rest."
    assert "Half a sen" in model.requests[-1].text

    play(model, Say("One half, ", cut=True), Fail(503, "Overloaded", midstream=True), Say("and the other."))
    assert await answer(thread, "report") == "One half, and the other."

    play(model, Say("more ", cut=True))
    outcome = await thread.run("report at length")
    assert (outcome.status, outcome.reason) == ("failed", "output_limit")
    assert outcome.answer == "more " * (1 + retries.CONTINUATIONS)

    for failure in (Fail(503, "Overloaded"), Fail(429, "Slow down")):
        play(model, Run("echo once >> ran"), failure, Say("at last"))
        assert await answer(thread, "work") == "at last"
    assert (thread.cwd / "ran").read_text() == "once\n" * 2

    play(model, Fail(429, "You exceeded your current quota", code="insufficient_quota"))
    if route != "claude":  # It does not say why it retries a 429.
        assert ((await thread.run("work")).reason, len(model.requests)) == ("rate_limit", 1)


async def test_a_cut_reply_that_pi_asks_for_anew_is_not_in_the_answer_twice(threads, model):
    thread = threads().use("pi")
    for _ in range(2):  # Enough to compact.
        play(model, Say("read"))
        await answer(thread, "Some long text. " * 8000)
    replies = Say("Half a sen", cut=True), Say("Half a sentence, then the rest.")
    play(model, *replies, unless=lambda request: None if request.tools else Say("a summary"))
    assert await answer(thread, "report") == "Half a sentence, then the rest."
    assert "a summary" in model.requests[-1].text


async def test_a_stop_ends_the_wait_for_a_retry(threads, model, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 59)
    thread = threads().use("codex")
    play(model, Fail(503, "Overloaded"))
    turn = thread.start("work")
    while not (thread.harness.turn and thread.harness.turn.retries):
        await asyncio.sleep(0.01)
    await thread.harness.interrupt()
    assert ((await turn).reason, len(model.requests)) == ("stopped", 1)


@pytest.mark.parametrize("route", ["claude", "codex", "pi-responses", "pi-chat", "opencode"])
async def test_an_image_that_the_api_refuses_is_left_out(threads, model, route):
    thread = threads().route(route)
    (thread.cwd / "red.png").write_bytes(PNG)
    play(model, Look("red.png"), Say("It is red."))
    await answer(thread, "The password is swordfish.")

    play(model, Say("Still here."), unless=lambda request: request.images and Fail(400, "This model takes text only."))
    assert await answer(thread, "Say something.") == "Still here."
    assert "image" in mended(thread)
    assert all(text in model.requests[-1].text for text in ("swordfish", "It is red.", "Say something."))

    model.requests.clear()
    assert await answer(thread, "Again.") == "Still here."
    assert (len(model.requests), mended(thread)) == (1, "")

    if route in ("claude", "codex"):  # In mid-turn, and in words that Claude Code knows.
        play(model, Look("red.png"), Say("No."), unless=lambda r: r.images and Fail(400, "Could not process image"))
        assert await answer(thread, "Look again.") == "No."
        assert "image" in mended(thread)


@pytest.mark.parametrize("provider", THREE)
async def test_whatever_else_the_api_refuses(threads, model, provider):
    def refusing(word, message="Bad request."):
        return lambda request: word in json.dumps(request.body) and Fail(400, message)

    thread = threads().use(provider, thinking="high")
    play(model, Run("echo kept$((1+1))"), Say("One.", thinking="Hm."))
    await answer(thread, "The password is swordfish.")

    play(model, Fail(400, "temperature: not allowed"))
    assert (await thread.run("A refusal that is not about the history.")).reason == "invalid_request"
    assert mended(thread).endswith("the conversation is whole again.")
    play(model, Say("Two."))
    await answer(thread, "Go on.")
    assert "kept2" in model.requests[-1].text
    assert "left out by" not in json.dumps(model.requests[-1].body)

    play(model, Say("Three."), unless=refusing("c2NyaXB0ZWQ=", "The reasoning is of another organization."))
    assert await answer(thread, "Go on.") == "Three."
    assert "earlier reasoning" in mended(thread)

    play(model, Run("echo poison$((1+1))"), Say("Four."), unless=refusing("poison2"))
    assert await answer(thread, "Go on.") == "Four."
    assert "the last tool call" in mended(thread)

    play(model, Say("Five."), unless=refusing("venom"))
    assert (await thread.run("venom")).reason == "invalid_request"
    mended(thread)
    assert await answer(thread, "Forget that.") == "Five."
    assert "1 earlier message that was refused" in mended(thread)
    assert all(text in model.requests[-1].text for text in ("swordfish", "kept2", "Four."))

    side = threads().use(provider, fork_of=thread.name)
    assert await answer(side, "What was said?") == "Five."
    assert "Forget that." in model.requests[-1].text


@pytest.mark.parametrize("route", ["claude", "codex", "pi-chat"])
async def test_an_overlong_conversation(threads, model, route):
    summary = Say("<summary>The task is to count.</summary>")

    thread = threads().route(route)
    await answer(thread, script(Run("true"), Say("An earlier turn.")))
    play(model, Run("seq 100"), TOO_LONG, Say("Counted."))
    model.rules.insert(0, lambda request: len(model.requests) > 2 and "to count" not in request.text and summary)
    assert await answer(thread, "Count.") == "Counted."
    assert "The task is to count." in model.requests[-1].text

    # One result is too much, even to be summarised.
    play(model, Run("seq 10000 13000"), Say("Counted on."), unless=lambda request: "12500" in request.text and TOO_LONG)
    assert await answer(thread, "Count on.") == "Counted on."

    # So is one prompt. It is refused, and does not spoil the next.
    play(model, Say("Short."), unless=lambda request: "long " * 20_000 in request.text and TOO_LONG)
    assert (await thread.run("long " * 20_001)).reason == "context"
    assert await answer(thread, "In short?") == "Short."

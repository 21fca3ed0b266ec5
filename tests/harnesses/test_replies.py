"""Replies as real models send them: in small pieces, with reasoning and images, on every harness and protocol."""

import pytest

from sandboxd.scripted import PNG, Look, Say, script
from tests.harnesses.host import ROUTES


@pytest.mark.parametrize("route", ROUTES)
async def test_reasoning_images_and_small_pieces(threads, model, route):
    thread = threads().route(route, thinking="high")
    (thread.cwd / "red.png").write_bytes(PNG)
    text = "The picture is a red square, 8 by 8 — that is all."
    outcome = await thread.run(script(Look("red.png"), Say(text, thinking="It looks red.", image=True, seconds=0.1)))
    assert (outcome.status, outcome.answer, thread.text()) == ("completed", text, text)
    assert thread.text("thinking").strip() == "It looks red."
    assert len(thread.of("output")) > 10
    assert [request.images for request in model.requests] == [0, 1]

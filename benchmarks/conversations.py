"""One delegation as the model sees it, timed in the same way for sandboxd and for Omnigent."""

import os
import time

from benchmarks.timing import rest
from sandboxd.scripted import Say, script

THINKING_SECONDS = 3
"""The pause before a request that may find a harness started ahead. A real lead thinks for longer."""


def think():
    time.sleep(THINKING_SECONDS)
    rest()


def request_with(model, text):
    """The first request of an agent's own loop that brings the model this text. Side requests have no tools."""
    return model.wait(lambda request: request.tools and text in request.news and "<user_message>" not in request.news)


def first_request(model, start):
    """Seconds from `start(prompt)` to the model's first sight of that prompt, and what `start` returned."""
    prompt, began = script(Say("done")), time.time()
    started = start(prompt)
    return request_with(model, prompt).at - began, started


def delegate(model, tell_lead, spawning_step):
    """Seconds from the lead's reply that spawns to the child's request, and from the child's reply to the lead's."""
    result = f"result-{os.urandom(6).hex()}"
    task = script(Say(result, stall=result))
    order = script(spawning_step(task), Say("started"))
    tell_lead(order)
    replied = request_with(model, order).at  # The scripted model answers at once.
    started = request_with(model, task).at
    model.wait_stalled(result)
    time.sleep(0.5)  # The lead ends its turn meanwhile.
    rest()
    finished = time.time()
    model.release(result)
    return started - replied, request_with(model, result).at - finished

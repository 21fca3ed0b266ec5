"""Children in their lead's sandbox."""

from contextlib import contextmanager
from functools import partial

from benchmarks import conversations
from benchmarks.figures import Row, faster
from benchmarks.peers import plain
from benchmarks.timing import interleave
from sandboxd.scripted import Run, Say, script

HARNESSES = ("claude", "codex", "pi")


@contextmanager
def _lead(server):
    """A Claude Code that has taken one turn."""
    lead = server.wait(server.spawn(script(Say("ready")), "claude"))
    assert lead["status"] == "completed", lead
    server.await_spares()
    yield lead
    server.discard(lead["sandbox_id"])
    server.archive(lead)


def shared(rig):
    """A shared child to its first model request, on each harness."""

    def ours(server, lead, harness):
        def spawn(prompt):
            return server.api.post("/threads", provider=harness, parent_id=lead["id"], prompt=prompt)

        seconds, child = conversations.first_request(rig.model, spawn)
        assert server.wait(child)["status"] == "completed", server.output(child)
        server.archive(child)
        server.wait(lead)
        return seconds

    def after_thinking(*args):
        conversations.think()
        return ours(*args)

    with (
        _lead(rig.server) as lead,
        _lead(rig.cold_server) as cold_lead,
        rig.container("sleep", "3600", options=plain.NETWORK) as container,
    ):
        sides = {}
        for harness in HARNESSES:
            sides[harness, "warm"] = partial(ours if sides else after_thinking, rig.server, lead, harness)
        for harness in HARNESSES:
            sides[harness, "cold"] = partial(ours, rig.cold_server, cold_lead, harness)
            sides[harness, "exec"] = partial(plain.first_request, rig.model, ["exec", container, "sh", "-c"], harness)
        taken = interleave(rig.rounds(5), sides)
    for harness in HARNESSES:
        beside = "docker exec of it", taken[harness, "exec"]
        yield Row(f"shared {harness} child to first model request", taken[harness, "warm"], *beside, faster(2))
        yield Row("the same with no harness started ahead", taken[harness, "cold"], *beside)


def delegate(rig):
    """A lead's reply that spawns, to the child's request; the child's last reply, to the lead's request."""
    server = rig.server

    def spawn(task):
        return Run(f"sandboxd thread spawn --provider claude --prompt {task}")

    def ours():
        with _lead(server) as lead:
            conversations.think()
            return conversations.delegate(rig.model, partial(server.tell, lead), spawn)

    taken = interleave(rig.rounds(4), {"ours": ours, "theirs": partial(rig.omnigent.measure, "delegate")})
    measures = ("lead's spawning reply to child's request", "child's last reply to lead's request")
    for n, measure in enumerate(measures):
        ours, theirs = ([pair[n] for pair in taken[side]] for side in ("ours", "theirs"))
        yield Row(measure, ours, "Omnigent", theirs, faster(4))

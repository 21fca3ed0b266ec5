"""Spans from logs that the real rules wrote."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from sandboxd.rules.ids import span_id
from sandboxd.rules.trees import messages, scheduling, settling, spawning, stopping
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Limits, Tree
from sandboxd.telemetry import SPAN_EVENTS
from sandboxd.telemetry.spans import build
from tests.support.events import whole

CALL = {"upstream": "anthropic", "model": "m", "input_tokens": 7, "output_tokens": 3, "cost_usd": 0.5, "duration": 0.5}
TOOL = {"call_id": "same", "name": "Bash", "input": {"command": "SECRET"}, "output": "SECRET", "duration": 1}


class Quiet:
    def is_ready(self, sandbox_id):
        return True

    def output(self, thread, limit):
        return ""


class Story:
    def __init__(self):
        self.tree = Tree([], [], Limits(99, 99, 999, 1e9, 9999, 10**9, 9999, 10**9), Quiet(), 100)

    def spawn(self, parent, provider="claude"):
        name = f"t{len(self.tree.threads)}"
        thread = Thread(name, name, "ada", provider, "ab" * 16, self.tree.now, sandbox_id="s", title="SECRET")
        spawning.join(self.tree, thread, parent)
        return thread

    def start(self, thread, text=None):
        thread.halted = False
        message = text and messages.tell(self.tree, thread, text, None)
        settling.open_turn(self.tree, thread)
        scheduling.dispatch(self.tree, thread)
        if message:
            self.tree.consume(thread, message)

    def log(self, thread, type, **fields):
        self.tree.now += 1
        self.tree.log(thread, whole(type, **fields))

    def spans(self, thread, answers=None):
        return build(thread, [event for event in self.tree.events if event.thread_id == thread.id], "shop", answers)


def test_a_turn_with_its_calls_follows_the_genai_conventions():
    story = Story()
    lead = story.spawn(None)
    story.start(lead, "SECRET prompt")
    story.log(lead, "model.call", **CALL)
    story.log(lead, "tool.started", **TOOL)
    assert [(span.name, span.end) for span in story.spans(lead)] == [
        *[("create_agent claude", 100), ("invoke_agent claude", None), ("chat m", 101), ("execute_tool Bash", None)]
    ]
    story.log(lead, "tool.finished", **TOOL, is_error=True)
    story.log(lead, "failover", **{"from": "claude:a", "to": "pi:b"}, reason="rate_limit", duration=4)
    settling.settle(story.tree, lead, "failed", "auth", "SECRET detail")

    spans = _, turn, chat, tool, _ = story.spans(lead, {1: "SECRET answer"})
    assert [span.attributes.get("error.type") for span in spans] == [None, "auth", None, "tool_error", "rate_limit"]
    assert [(span.start, span.end) for span in spans] == [(100, 100), (100, 104), (100.5, 101), (102, 103), (100, 104)]
    assert [span for span in spans if "gen_ai.usage.input_tokens" in span.attributes] == [chat]
    assert {(span.attributes["user.id"], span.attributes["sandboxd.project.name"]) for span in spans} == {
        ("ada", "shop")
    }
    assert "SECRET" not in str([span.attributes for span in spans])
    assert json.loads(turn.content["gen_ai.input.messages"])[0]["parts"][0]["content"] == "SECRET prompt"
    assert json.loads(tool.content["gen_ai.tool.call.arguments"]) == {"command": "SECRET"}
    published = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    published.add("gen_ai.usage.cache_write.input_tokens")  # Newer than the package's constants.
    assert {key for span in spans for key in span.attributes | span.content if key.startswith("gen_ai")} <= published


def test_a_turn_that_a_notice_started_links_to_the_childs_turn():
    story = Story()
    lead = story.spawn(None)
    child = story.spawn(lead, "codex")
    story.start(child, "go")
    settling.settle(story.tree, child, "completed", answer="done")
    story.start(lead)
    settling.settle(story.tree, lead, "completed")
    assert story.spans(lead)[-1].links == [span_id(child.id, "turn", 1)] == [story.spans(child)[-1].span_id]


def test_a_turn_that_a_question_started_links_to_the_turn_that_asked():
    story = Story()
    lead = story.spawn(None)
    child = story.spawn(lead, "codex")
    story.start(child, "go")
    messages.ask(story.tree, child, "Which port?")
    story.start(lead)
    settling.settle(story.tree, lead, "completed")
    assert story.spans(lead)[-1].links == [span_id(child.id, "turn", 1)]


def test_cache_writes_have_the_present_name_and_the_former_one():
    story = Story()
    lead = story.spawn(None)
    story.log(lead, "model.call", cache_write_tokens=7)
    facts = story.spans(lead)[-1].attributes
    assert [facts[f"gen_ai.usage.cache_{name}.input_tokens"] for name in ("write", "creation")] == [7, 7]


ACTS = ["spawn", "queue", "start", "settle", "stop", "model.call", "tool.started", "tool.finished", "sandbox.step"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(["external", "claude"]), st.lists(st.tuples(st.sampled_from(ACTS), st.integers(0, 3)), min_size=15)
)
def test_no_history_leaves_an_orphan_or_exports_a_span_twice(root_provider, acts):
    """Each event is exported as it is committed, so a late one must not change or repeat what has already gone."""
    story = Story()
    threads, exported, seen = [story.spawn(None, root_provider)], [], 0
    for act, index in [*acts, ("stop", 0)]:
        thread = threads[index % len(threads)]
        if act == "spawn":
            threads.append(story.spawn(thread))
        elif act == "stop":
            stopping.stop(story.tree, thread)
        elif thread.provider == "external":
            continue
        elif act == "queue" and not thread.active:
            settling.open_turn(story.tree, thread)
        elif act == "start" and not thread.active:
            story.start(thread, "go")
        elif act == "settle" and thread.active:
            settling.settle(story.tree, thread, "completed")
        elif "." in act and (thread.turn or act == "sandbox.step"):
            story.log(thread, act, **(CALL | TOOL), step="start")
        for event in story.tree.events[seen:]:
            if event.type in SPAN_EVENTS:
                exported += [s for s in story.spans(story.tree.threads[event.thread_id]) if s.ended_by == event.seq]
        seen = len(story.tree.events)

    ids = [span.span_id for span in exported]
    assert sorted(ids) == sorted(span.span_id for thread in threads for span in story.spans(thread))
    assert len(set(ids)) == len(ids)
    assert [span.thread_id for span in exported if span.parent_span_id not in ids] == ["t0"]
    assert all(link in ids for span in exported for link in span.links)
    calls = sum(event.type == "model.call" for event in story.tree.events)
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in exported) == 7 * calls

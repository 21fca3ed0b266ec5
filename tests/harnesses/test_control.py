"""Bounds, questions, pools and side chats, each with a real harness at the other end."""

import pytest

from sandboxd.scripted import Fail, Run, Say, Write, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import eventually


@pytest.fixture(scope="module")
def plane(start_module_server, session_model):
    return start_module_server({"upstreams": upstreams(session_model)}, KEY_ENV)


@pytest.fixture(scope="module")
def box(plane):
    return plane.post("/sandboxes")["id"]


@pytest.fixture
def parent(plane, box, model):
    thread = plane.spawn(sandbox_id=box)
    yield thread["id"]
    plane.archive(thread)


@pytest.mark.parametrize("provider", ["codex", "pi"])
def test_a_waited_result_wakes_nobody_and_a_leaf_is_not_told_how_to_delegate(plane, parent, model, provider):
    leaf = script(Run("sandboxd thread spawn --provider shell --prompt true"))
    wait = Run(f"sandboxd thread spawn --provider pi --leaf --wait --prompt {leaf}")
    lead = plane.run(script(wait), provider=provider, parent_id=parent)
    assert "may not delegate" in lead["text"] and lead["turn"] == 1
    assert not any("child_words" in request.text for request in model.requests)
    assert ["# Delegating" in request.text for request in model.requests] == [True, False, False, True]


def test_a_child_whose_question_was_cut_off_gets_the_answer_as_a_message(plane, box, parent):
    ask = Run("sandboxd thread ask 'Which port?' & echo $! > /tmp/asker; wait")
    child = plane.spawn(script(ask, Say("no answer yet")), "claude", parent_id=parent)
    assert plane.wait(child)["question"] == "Which port?"
    plane.exec(box, "kill -9 $(cat /tmp/asker)")
    eventually(lambda: plane.thread(child)["status"] == "queued")
    assert not plane.output(child)["complete"] and not plane.events(parent, "notice")

    plane.tell(child, "8080")
    assert (plane.wait(child)["status"], plane.thread(child)["turn"]) == ("completed", 1)
    (notice,) = plane.events(parent, "notice")
    assert "heard: 8080" in notice["text"]


def test_a_budget_warns_then_keeps_the_work_until_a_person_raises_it(plane, box, parent, model):
    call = plane.run("hello", provider="pi", parent_id=parent)["usage"]["cost_usd"]
    model.rules.append(lambda request: Say("finished") if "has raised" in request.text else Run("echo x >> kept"))
    child = plane.run("work", provider="pi", parent_id=parent, budget_usd=call * 5.9)
    assert (child["status"], child["reason"]) == ("failed", "budget")
    assert child["usage"]["cost_usd"] == pytest.approx(call * 6)
    assert [event["limit"] for event in plane.events(child, "limit.warning")] == ["budget"]
    assert plane.exec(box, "sort -u kept")["stdout"] == "x\n"

    plane.tell(parent, f"sandboxd thread raise {child['id']} --budget 5; sandboxd thread tell {child['id']} more")
    assert plane.wait(parent)["status"] == "failed" and plane.thread(child)["status"] == "failed"
    assert plane.cli("thread", "raise", child["id"], "--budget", "5").returncode == 0
    assert plane.output(plane.wait(child))["text"] == "finished"
    assert model.requests[-1].text.count("Near a limit") == 1


def test_a_side_chat_reads_and_messages_the_children_and_takes_no_notice(plane, parent):
    main = plane.run(script(Say("main")), provider="pi", parent_id=parent)
    child = plane.run("echo first", parent_id=main["id"])["id"]
    plane.wait(main)
    commands = [f"output {child}", f"stop {child}", f"archive {child}", f"tell {child} 'echo second'", f"wait {child}"]
    each = "; ".join(f"sandboxd thread {command} >/dev/null 2>&1 && printf Y || printf N" for command in commands)
    side = plane.run(script(Run(each)), provider=None, side_of=main["id"])
    assert side["text"] == "heard: YNNYY" and not plane.events(side, "notice")
    assert "second" in plane.output(plane.wait(main))["text"]
    assert [notice["child_id"] for notice in plane.events(main, "notice")] == [child, child]


def test_the_next_entry_hears_what_was_done_and_the_failed_one_cools_down(plane, parent, model):
    first, reason, file = "claude-haiku-4-5", "model_not_found", "made-by-the-first"
    pool = [f"pi:anthropic/{first}", "codex:gpt-6.2-sol"]
    model.rules.append(lambda request: Say("second") if request.harness == "codex" else None)
    child = plane.run(
        script(Write(file, "x"), Fail(404, "model not found")), provider=None, pool=pool, parent_id=parent
    )
    assert (child["text"], [event["reason"] for event in plane.events(child, "failover")]) == ("second", [reason])
    assert file in model.requests[-1].news.partition("You called write")[2]
    spans = plane.get(f"/threads/{child['id']}/trace")["spans"]
    assert all(name in str([span["attributes"] for span in spans]) for name in (first, "gpt-6.2-sol", reason))
    assert plane.spawn(provider=None, pool=pool, parent_id=parent)["provider"] == "codex"
    assert plane.spawn(provider="pi", model=f"anthropic/{first}", parent_id=parent)["model"].endswith(first)


def test_a_refusal_stays_on_its_entry_and_an_old_model_is_not_swapped(plane, parent, model):
    model.rules.append(lambda request: Say("no", refusal=True))
    child = plane.run("hello", provider=None, pool=["claude:claude-opus-4-1", "codex"], parent_id=parent)
    assert (child["status"], child["reason"]) == ("failed", "refusal")
    assert {request.model for request in model.requests} == {"claude-opus-4-1"}


def test_an_override_reaches_a_resumed_child_and_never_the_root(plane, box, model):
    root = plane.run("hello", provider="pi", agent="implementer", sandbox_id=box)
    child = plane.run("hello", provider="pi", agent="implementer", parent_id=root["id"])
    plane.wait(root)
    plane.stop(root)
    for field, value in (("model", "opus"), ("reasoning", "high")):
        plane.call("PUT", f"/agents/implementer/overrides/{field}", json={"value": value})
    for thread in (root, child):
        plane.tell(thread, "again")
        plane.wait(thread)
    started = [plane.events(thread, "harness.started")[-1] for thread in (root, child)]
    assert [("opus" in event["model"], event["thinking"]) for event in started] == [(False, "medium"), (True, "high")]
    plane.archive(root)

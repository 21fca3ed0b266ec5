"""Stops and removals that meet something else half-way: no notice and no work is lost, and nothing comes back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd.scripted import Run, Say, script
from tests.support.server import eventually


@pytest.fixture(scope="module")
def box(server):
    sandbox_id = server.post("/sandboxes")["id"]
    yield {"sandbox_id": sandbox_id}
    server.delete(f"/sandboxes/{sandbox_id}", force=True)


def inbox(server, root):
    return server.get(f"/threads/{root['id']}/inbox")["items"]


def test_a_stopped_external_root_keeps_its_unread_notices(server, box):
    root = server.spawn(provider="external")
    finished = server.run("true", parent_id=root["id"], **box)
    cut = server.spawn("sleep 600", parent_id=root["id"], **box)
    server.stop(root)
    notices = server.wait(root)["notices"]
    assert [(n["child_id"], n["status"]) for n in notices] == [(finished["id"], "completed"), (cut["id"], "stopped")]
    assert server.thread(root)["unread"] == 0


def test_a_question_goes_when_its_asker_is_stopped(server, box):
    root = server.spawn(provider="external")
    asker = server.spawn("sandboxd thread ask which?", parent_id=root["id"], **box)
    assert server.wait(asker)["question"] == "which?"
    server.stop(asker)
    assert [(message["type"], message.get("status")) for message in inbox(server, root)] == [("notice", "stopped")]


def test_a_child_that_times_out_or_crashes_sends_one_notice_with_the_cause(server, box):
    root = server.spawn(provider="external")
    late = server.run("sleep 600", timeout=0.3, parent_id=root["id"], **box)
    killed = server.run("kill -9 $$", parent_id=root["id"], **box)
    notices = [(n["child_id"], n["status"], n["reason"]) for n in server.events(root, "notice")]
    assert notices == [(late["id"], "failed", "timeout"), (killed["id"], "failed", killed["reason"])]
    assert killed["reason"] in ("exit", "crash")


def test_a_second_turn_that_writes_nothing_has_no_output(server, box):
    root = server.spawn(provider="external")
    child = server.run("echo first", parent_id=root["id"], **box)
    server.tell(child, "true")
    assert server.output(server.wait(child))["text"] == ""
    assert [notice["answer"] for notice in server.events(root, "notice")] == ["first\n", ""]


def test_a_shell_that_leaves_children_running_promises_no_second_notice(server, box):
    root = server.spawn(provider="external")
    lead = server.spawn("sandboxd thread spawn --provider shell --prompt 'sleep 600'", parent_id=root["id"], **box)
    (notice,) = server.wait(root)["notices"]
    assert notice["active_descendants"] == 1 and f"sandboxd thread wait {lead['id']}" in notice["text"]
    assert "another notice" not in notice["text"]
    server.stop(root)


def test_a_stop_after_the_sandbox_was_lost_has_nothing_to_wait_for(server):
    thread = server.spawn("echo up; sleep 600")
    server.until_output(thread, "up")
    server.containers(thread["sandbox_id"])[0].remove(force=True)
    assert server.wait(thread)["reason"] == "sandbox_lost"
    assert server.post(f"/threads/{thread['id']}/emergency-stop")["failed"] == []
    server.delete(f"/sandboxes/{thread['sandbox_id']}", force=True)


def test_a_deleted_sandbox_is_not_revived_by_its_own_threads(server, model):
    root = server.spawn(provider="external")
    spawn = Run("sandboxd thread spawn --provider shell --prompt 'sleep 600'")
    lead = server.spawn(script(spawn, Say("started")), "codex", parent_id=root["id"])
    server.wait(root)
    (child,) = server.children(lead)
    server.tell(child, "echo this one waits")
    calls = len(model.requests)

    assert server.delete(f"/sandboxes/{lead['sandbox_id']}")["state"] == "removed"
    assert [server.wait(thread)["reason"] for thread in (lead, child)] == ["sandbox_lost"] * 2
    assert [notice["reason"] for notice in server.events(root, "notice")] == [None, "sandbox_lost"]
    assert len(model.requests) == calls and not server.volumes(lead["sandbox_id"])

    server.tell(lead, "go on")
    assert "failed: sandbox_lost" in server.output(server.wait(lead))["text"], "its held notice came with the message"
    server.delete(f"/sandboxes/{lead['sandbox_id']}", force=True)


def test_a_removal_in_the_middle_of_a_rebuild_keeps_the_saved_work(server):
    thread = server.run("seq 2000 | split -l 1 -a 3; cat * | md5sum")
    path = f"/sandboxes/{thread['sandbox_id']}"
    server.delete(path)
    server.tell(thread, "true")
    eventually(lambda: any(step["turn"] == 2 for step in server.events(thread, "sandbox.step")))
    (container,) = server.containers(thread["sandbox_id"])
    eventually(lambda: "restore" in str(container.top()["Processes"]) or server.thread(thread)["done"])
    server.delete(path)
    server.tell(thread, "cat * | md5sum")
    assert server.output(server.wait(thread))["text"] == thread["text"]
    server.delete(path, force=True)


def test_a_save_that_hangs_can_be_forced(server):
    thread = server.run("true")
    server.exec(thread, "git init -q . && rm .git/config && mkfifo .git/config")
    path = f"/sandboxes/{thread['sandbox_id']}"
    (container,) = server.containers(thread["sandbox_id"])
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(server.delete, path)
        eventually(lambda: "snapshot" in str(container.top()["Processes"]), what="the save")
        assert server.delete(path, force=True)["state"] == saving.result()["state"] == "removed"
    assert not server.volumes(thread["sandbox_id"])

"""Diffs of one turn, rewinds, forks and merges, in real sandboxes."""

import json
from functools import partial

import pytest

from sandboxd.client import Client
from sandboxd.scripted import Run, Say, script
from tests.support.server import eventually
from tests.workspaces.rig import CHANGE, CHANGE_TRACKED, FINGERPRINT, completed, inside


def turn(server, thread, text):
    server.tell(thread, text)
    done = server.wait(thread)
    assert done["status"] == "completed", server.output(thread)
    return server.output(thread)["text"]


def changed(server, thread, number):
    return sorted(each["path"] for each in server.get(f"/threads/{thread['id']}/diff", turn=number)["files"])


def ok(server, *args):
    done = server.cli("thread", *args)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_turn_can_be_read_undone_and_taken_up_again(server, project):
    thread = completed(server, CHANGE.format("one") + "echo utf-8 > one.txt", project=project)
    id, state = thread["id"], partial(inside, server, script=FINGERPRINT + "git status -s; git log --format=%H")
    turn(server, thread, f"{CHANGE_TRACKED}; git commit -qam Two; echo draft > draft")
    second = state(thread)
    turn(server, thread, "git clean -qfd; git reset -q --hard HEAD^; echo three > three; git branch later")
    third = state(thread)

    assert changed(server, thread, 1) == ["one ü.bin", "one.link", "one.txt"]
    assert changed(server, thread, 2) == ["README", "draft", "gone", "new", "tool"]
    eventually(lambda: id in [each["id"] for each in server.get("/threads", file="draft")["items"]])
    assert "+draft" in ok(server, "diff", id, "--turn", 2)
    assert server.refused("GET", f"/threads/{id}/diff?turn=4")["code"] == "unknown_turn"

    ok(server, "rewind", id, "--turn", 2)
    assert state(thread) == second
    assert inside(server, thread, "cat one.log; git branch --list later") == "x"
    ok(server, "rewind", id, "--undo")
    assert state(thread) == third
    assert [event["to_turn"] for event in server.events(thread, "thread.rewound")] == [2, None]

    whole = server.get(f"/threads/{id}/diff")
    assert server.get(f"/threads/{id}/diff") == whole and ok(server, "diff", id) == ok(server, "diff", id) != ""
    inside(server, thread, "echo 3 > three")
    assert "+3\n" in server.get(f"/threads/{id}/diff")["text"]

    server.archive(thread)
    assert server.refused("POST", f"/threads/{id}/rewind", turn=1)["code"] == "archived"
    early = server.wait(ok(server, "fork", id, "--turn", 2, "--prompt", "git branch --show-current").strip())
    assert server.output(early)["text"] == f"sandboxd/{early['sandbox_id']}\n" and early["parent_id"] is None
    assert state(early) == second
    assert "draft" in [each["path"] for each in server.get(f"/threads/{early['id']}/diff")["files"]]
    late = Client(server.url, server.token).thread(id).fork("cat three")
    assert late.result(120) == "3\n"
    assert not server.events(thread, "checkpoint.failed")


def test_a_rewind_waits_for_others_and_names_their_edits(server):
    thread = completed(server, "echo one > mine")
    path, box = f"/threads/{thread['id']}/rewind", thread["sandbox_id"]
    other = server.spawn("echo go; until [ -e /tmp/go ]; do sleep 0.05; done; echo x > theirs", sandbox_id=box)
    server.until_output(other, "go")
    turn(server, thread, "echo two > mine")
    refusal = server.refused("POST", path, turn=1)
    assert refusal["code"] == "busy" and other["id"] in refusal["detail"]
    inside(server, thread, "touch /tmp/go")
    server.wait(other)
    assert server.get(f"/threads/{thread['id']}/diff", turn=2)["beside"] == [other["id"]]

    refusal = server.refused("POST", path, turn=1)
    assert refusal["code"] == "undoes_others" and other["id"] in refusal["detail"]
    assert server.post(path, turn=1, yes=True)["undone"] == [other["id"]]
    assert inside(server, thread, "ls -A; cat mine") == "mine\none"

    server.tell(thread, "echo cut > cut; echo waiting; sleep 1000")
    server.until_output(thread, "waiting")
    server.stop(thread)
    assert changed(server, thread, 3) == ["cut"]
    inside(server, thread, "echo by hand > note; git init -q")
    assert "outside any turn" in server.refused("POST", path, turn=3)["detail"]
    server.post(path, turn=0, yes=True)
    assert inside(server, thread, "ls -A") == ""
    server.post(path, undo=True)
    assert inside(server, thread, "ls -A") == ".git\ncut\nmine\nnote"
    for body in ({}, {"turn": 1, "undo": True}, {"turn": -1}):
        assert server.http.post(path, json=body).status_code == 422


@pytest.mark.parametrize(("harness", "another"), [("claude", "codex"), ("codex", "pi"), ("pi", "claude")])
def test_the_model_remembers_only_the_earlier_turns(server, model, harness, another):
    def asked(thread, word):
        """What the model is shown with a new message, and the files."""
        assert turn(server, thread, f"{word} {script(Say('fine'))}") == "fine"
        return model.wait(word), inside(server, thread, "cat notes")

    def holds(request, *words):
        return [word for word in ("ask-1", "said-1", "ask-2", "said-2", "after-rewind") if word in request.text] == [
            *words
        ]

    thread = server.run(f"ask-1 {script(Run('echo one > notes'), Say('said-1'))}", provider=harness)
    assert turn(server, thread, f"ask-2 {script(Run('echo two >> notes'), Say('said-2'))}") == "said-2"
    rewind, fork = (partial(server.post, f"/threads/{thread['id']}/{verb}") for verb in ("rewind", "fork"))

    rewind(turn=1)
    request, files = asked(thread, "after-rewind")
    assert holds(request, "ask-1", "said-1", "after-rewind") and files == "one"
    assert any(message.role == "assistant" and "said-1" in message.text for message in request.messages)

    request, files = asked(same := fork(turn=2), "in-the-fork")
    assert holds(request, "ask-1", "said-1", "ask-2", "said-2") and files == "one\ntwo"
    assert any(message.role == "assistant" and "said-2" in message.text for message in request.messages)

    request, files = asked(moved := fork(provider=another), "on-another")
    assert request.harness == another
    assert holds(request, "ask-1", "said-1", "after-rewind") and files == "one"
    for each in (thread, same, moved):
        server.delete(f"/sandboxes/{each['sandbox_id']}", force=True)


def test_children_are_merged_one_by_one(server, project, clone):
    lead = completed(server, "echo mine >> old; echo staged > staged; git add staged", project=project)

    def child(work):
        return completed(server, work, parent_id=lead["id"], where="fresh", carry=True)["id"]

    good = child("sed -i 1s/a/A/ old; git rm -q gone; echo new > new; git add new; git commit -qm New")
    clashing, broken = child("echo theirs > new; echo x > beside"), child("touch broken; echo x >> README")
    hidden = child("echo theirs > secret.log; git add -f secret.log")
    inside(server, lead, "echo mine > secret.log; echo later >> old")
    git_state = "git rev-parse HEAD; git ls-files -s"
    before = inside(server, lead, git_state)

    said = turn(
        server, lead, f"sandboxd thread merge {good} {clashing} {broken} {hidden} --json --check '! ls broken' || echo"
    )
    results = [(each["status"], each["files"]) for each in json.loads(said)["items"]]
    assert results == [
        ("merged", ["gone", "new", "old"]),
        ("conflict", ["new"]),
        ("check_failed", ["README", "broken"]),
        ("conflict", ["secret.log"]),
    ]
    shown = inside(server, lead, "ls; cat README new secret.log; sed -n '1p;10,$p' old").split("\n")
    files = ["README", "new", "old", "secret.log", "staged", "tool"]
    assert shown == [*files, "one", "new", "mine", "A file that moves", "mine", "later"]
    assert inside(server, lead, git_state) == before

    again = server.post(f"/threads/{lead['id']}/merge", children=[good, broken])["items"]
    assert [each["status"] for each in again] == ["unchanged", "merged"]
    assert server.refused("POST", f"/threads/{good}/merge", children=[broken])["code"] == "not_descendant"
    server.archive(lead)
    clone.ok(server, "thread", "merge", broken)
    assert clone.sh("git status -s") == "M README\n?? broken"


def test_an_agent_forks_itself_and_merges_that_with_no_repository(server):
    lead = server.run(
        "seq 9 > list; id=$(sandboxd thread fork $SANDBOXD_THREAD_ID --prompt 'sed -i s/1/one/ list')\n"
        "sed -i s/9/nine/ list; sandboxd thread wait $id >/dev/null; sandboxd thread merge $id >/dev/null; xargs < list"
    )
    assert lead["text"] == "one 2 3 4 5 6 7 8 nine\n" and len(server.children(lead)) == 1


def test_a_lost_volume_loses_no_checkpointed_turn(server, project, model):
    first = script(Run("echo one > notes; git add notes; git commit -qm Notes; echo two > draft"), Say("said-1"))
    thread = server.run(first, provider="pi", project=project)
    assert changed(server, thread, 1) == ["draft", "notes"]  # So the checkpoint has arrived.
    for find in (server.containers, server.volumes):
        for thing in find(thread["sandbox_id"]):
            thing.remove(force=True)
    eventually(lambda: server.get(f"/sandboxes/{thread['sandbox_id']}")["state"] == "asleep")

    turn(server, thread, f"after-the-loss {script(Say('fine'))}")
    request = model.wait("after-the-loss")
    assert [message.role for message in request.messages if "said-1" in message.text][-1] == "assistant"
    assert "its last checkpoint" in request.text
    assert inside(server, thread, "cat notes draft; git log -1 --format=%s") == "one\ntwo\nNotes"

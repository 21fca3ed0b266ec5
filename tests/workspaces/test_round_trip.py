"""Unpushed work on its way to a fresh thread, and that thread's work on its way back."""

import json

from tests.local.conftest import Machine
from tests.workspaces.rig import CHANGE, CHANGE_TRACKED, FINGERPRINT, IDENTITY, completed, inside

SPAWN = ("thread", "spawn", "--provider", "shell", "--json")
FRESH = "sandboxd thread spawn --provider shell --where fresh"


def spawned(server, clone, prompt, *options):
    thread = server.wait(json.loads(clone.ok(server, *SPAWN, "--prompt", prompt, *options)))
    assert thread["status"] == "completed", thread
    return thread


def test_unpushed_work_is_named_left_behind_or_carried_and_comes_back_exactly(server, project, clone, clones, repo):
    clone.sh("git switch -qc topic; echo topic > topic; git add .; git commit -qm Pushed; git push -qu origin topic")
    clone.sh(f"git commit -q --allow-empty -m 'Not pushed'; {CHANGE.format('mine')}{CHANGE_TRACKED}")
    refused = clone.cli(server, *SPAWN, "--prompt", "true")
    assert refused.returncode != 0 and not server.get("/threads", project=project)["items"]
    assert all(word in refused.stderr for word in ("Not pushed", "mine.txt", "--carry", "--from-remote"))
    without = spawned(server, clone, "git log -1 --format=%s; git status -s", "--from-remote")
    assert server.output(without)["text"] == "Pushed\n"

    state = FINGERPRINT + "git rev-parse HEAD; git status --porcelain"
    before = clone.sh(state)
    thread = spawned(server, clone, "true", "--carry")
    assert inside(server, thread, state) == before == clone.sh(state)
    assert inside(server, thread, "test ! -e mine.log; git config user.name") == IDENTITY["name"]

    inside(server, thread, f"git add -A; git commit -qm Child; git mv new newer; chmod -x tool; {CHANGE.format('its')}")
    files = server.get(f"/threads/{thread['id']}/diff")["files"]
    assert [file["path"] for file in files] == ["its ü.bin", "its.link", "its.txt", "newer", "tool"]
    result = inside(server, thread, FINGERPRINT)
    server.archive(thread)
    assert server.get(f"/threads/{thread['id']}/diff")["files"] == files
    branch = clone.ok(server, "thread", "pull", thread["id"])
    assert clone.sh(state) == before

    other = clones(repo)
    other.sh(f"git switch -q {other.ok(server, 'thread', 'pull', thread['id'])}; test ! -e its.log")
    assert other.sh(FINGERPRINT) == result and other.sh("git rev-parse HEAD") == clone.sh(f"git rev-parse {branch}")
    (clone.home / "patch").write_bytes(server.http.get(f"/threads/{thread['id']}/patch").content)
    assert clone.sh(f"git apply ~/patch\n{FINGERPRINT}") == result


def test_a_branch_that_the_remote_deleted_counts_as_unpushed(server, project, clone, clones, repo):
    clone.sh("git switch -qc topic; git commit -qm Orphaned --allow-empty; git push -qu origin topic")
    clones(repo).sh("git push -q origin :topic")
    assert "Orphaned" in clone.cli(server, *SPAWN, "--prompt", "true").stderr


def test_pulling_again_follows_the_thread_and_overwrites_nothing(server, project, clone):
    thread = completed(server, "echo first > README", project=project)
    pull = ("thread", "pull", thread["id"])
    branch = clone.ok(server, *pull)
    inside(server, thread, "echo second > README")
    assert clone.sh(f"git show {clone.ok(server, *pull)}:README") == "second"

    clone.sh(f"git switch -q {branch}; echo mine > README")
    inside(server, thread, "echo third > README")
    for step in ("true", "git commit -qam Mine", "git switch -q main"):
        clone.sh(step)
        before = clone.sh("cat README; git for-each-ref refs/heads")
        refused = clone.cli(server, *pull)
        assert refused.returncode != 0 and "--branch" in refused.stderr
        assert clone.sh("cat README; git for-each-ref refs/heads") == before
    assert clone.sh(f"git show {clone.ok(server, *pull, '--branch', 'apart')}:README") == "third"


def test_a_sandboxs_hooks_and_settings_run_nowhere_else(server, project, clone, tmp_path):
    trace = tmp_path / "ran"
    command = f"touch {trace} 2>/dev/null; true"
    script = f"""
        for hook in pre-push post-checkout post-merge reference-transaction post-index-change; do
            printf '#!/bin/sh\\n{command}\\n' > .git/hooks/$hook; chmod +x .git/hooks/$hook
        done
        git config core.fsmonitor '{command}'; git config diff.external '{command}'
        git config filter.own.smudge '{command}; cat'; git config diff.own.textconv '{command}; cat'
        echo '* filter=own diff=own' > .gitattributes; echo two >> README
    """
    thread = completed(server, script, project=project)
    settings = clone.sh("cat .git/config; ls .git/hooks")
    server.archive(thread)
    assert "+two" in clone.ok(server, "thread", "diff", thread["id"])
    server.post(f"/threads/{thread['id']}/pr")
    clone.sh(f"git switch -q {clone.ok(server, 'thread', 'pull', thread['id'])}; git log -p")
    assert not trace.exists() and clone.sh("cat .git/config; ls .git/hooks") == settings


def test_a_pull_request_is_opened_once_and_then_updated(server, gitea, repo, project, clone):
    gitea.commit(repo, {"topic": "x"}, branch="main", new_branch="topic")
    thread = completed(server, "true", project=project, ref="topic", title="Add a file")
    path = f"/threads/{thread['id']}/pr"
    assert server.refused("POST", path, force=False)["code"] == "no_changes"
    inside(server, thread, "echo first > added")
    url = clone.ok(server, "thread", "pr", thread["id"], thread["id"])
    inside(server, thread, "echo second > added")
    assert clone.ok(server, "thread", "pr", thread["id"], "--body", "Better") == url

    (request,) = gitea.api("GET", f"/repos/{repo.full_name}/pulls", repo.owner)
    assert (request["html_url"], request["title"], request["body"]) == (url, "Add a file", "Better")
    branch = f"sandboxd/{thread['sandbox_id']}"
    assert (request["base"]["ref"], request["head"]["ref"]) == ("topic", branch)
    assert clone.sh(f"git fetch -q; git show origin/{branch}:added") == "second"
    assert clone.sh(f"git log -1 --format=%ae origin/{branch}") == IDENTITY["email"]

    gitea.commit(repo, {"review": "a person's fix"}, branch=branch)
    inside(server, thread, "echo third > added")
    assert server.refused("POST", path, force=False)["code"] == "diverged"
    assert server.as_token(server.token_of(thread)).refused("POST", path, force=True)["status"] == 403
    assert server.post(path, force=True)["url"] == url
    assert clone.sh(f"git fetch -q; git show origin/{branch}:added") == "third"


def test_a_cloud_parent_starts_a_child_apart_and_pulls_its_work(server, gitea, repo, project):
    gitea.commit(repo, {"README": "topic\n"}, branch="main", new_branch="topic")
    script = f"""
        {FRESH} --wait --prompt 'cat README'
        echo unpushed > README
        {FRESH} --prompt true 2>&1 | grep -o -m1 README
        child=$({FRESH} --carry --prompt 'echo child >> README')
        sandboxd thread wait $child > /dev/null
        git show $(sandboxd thread pull $child 2> /dev/null):README
    """
    parent = completed(server, f"({script}) 2> /tmp/errors > /tmp/seen; cat /tmp/errors", project=project, ref="topic")
    assert inside(server, parent, "cat /tmp/seen").split() == ["topic", "README", "unpushed", "child"], parent["text"]


def test_a_local_thread_carries_its_work_to_a_cloud_child_and_pulls_the_result(
    server, project, clone, tmp_path, session_model
):
    clone.sh("git switch -qc topic; echo committed > mine; git add mine; git commit -qm Mine; echo loose >> mine")
    machine = Machine(server, tmp_path.resolve() / "machine", tmp_path, session_model)
    machine.work, machine.env["HOME"] = clone.path, str(clone.home)
    machine.start()
    try:
        script = f"""
            {FRESH} --prompt true 2>&1 | grep -o -m1 Mine
            {FRESH} --carry --prompt 'echo child >> mine; git commit -qam Child'
        """
        parent = spawned(server, clone, script, "--where", "local")
        (child,) = server.children(parent)
        (notice,) = server.events(parent, "notice")
        assert (notice["child_id"], notice["status"], child["where"]) == (child["id"], "completed", "fresh")
        server.tell(parent, f"sandboxd thread pull {child['id']}")
        assert server.wait(parent)["status"] == "completed", server.output(parent)
    finally:
        machine.close()
    branch = f"sandboxd/{child['sandbox_id']}"
    assert clone.sh(f"git log -2 --format=%s {branch}") == "Child\nMine"
    assert clone.sh(f"git log -1 --format=%ae {branch}") == IDENTITY["email"]
    assert clone.sh(f"git show {branch}:mine") == "committed\nloose\nchild"
    assert clone.sh("cat mine") == "committed\nloose"

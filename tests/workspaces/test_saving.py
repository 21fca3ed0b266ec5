"""Deleting a sandbox loses nothing: the next message finds the workspace as it was."""

import os
import shutil

import pytest

from tests.workspaces.rig import CHANGE, CHANGE_TRACKED, FINGERPRINT, completed, inside

GIT_STATE = """
git symbolic-ref -q HEAD || true; git rev-parse HEAD
git for-each-ref refs/heads refs/tags | grep -v "^$(git rev-parse -q --verify origin/main).*heads/main$" || true
git stash list --format='%H %gs'; git status --porcelain; git diff --cached
"""


def rebuilt(server, thread, state):
    """Deletes the sandbox, has it rebuilt, and compares what `state` prints before and after."""
    before = inside(server, thread, state)
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    assert not server.volumes(thread["sandbox_id"])
    server.tell(thread, "true")
    after = server.wait(thread)
    assert after["status"] == "completed", after["detail"]
    assert inside(server, thread, state) == before


def test_branches_stashes_the_index_and_nested_repositories_survive(server, gitea, repo, project, clone):
    script = f"""
        for n in 1 2; do echo stash $n > README; echo $n > untracked; git stash -qu -m "number $n"; done
        git switch -qc other; git commit -q --allow-empty -m Other; git tag -am Mine mine
        git switch -qc current HEAD^; git commit -q --allow-empty -m Current
        git init -q nested; echo a > nested/a; git -C nested add a; git -C nested commit -qm Nested; echo b > nested/b
        git init -q unborn; echo c > unborn/c
        echo staged > both; git add both; echo unstaged >> both
        echo kept > forced.log; git add -f forced.log
        {CHANGE.format("x")}{CHANGE_TRACKED}
    """
    thread = completed(server, script, project=project)
    gitea.commit(repo, {"later": "x"})
    state = FINGERPRINT + GIT_STATE + "cat forced.log; git -C nested log; git -C nested status -s"
    rebuilt(server, thread, state)
    inside(server, thread, "git switch -q --detach; git commit -qm Detached; git branch -m main main/idea")
    rebuilt(server, thread, state)

    server.archive(thread)
    branch = clone.ok(server, "thread", "pull", thread["id"])
    assert clone.sh(f"git log --format=%s {branch}").splitlines()[1:3] == ["Detached", "Current"]
    assert clone.sh(f"git show {branch}:nested/b {branch}--stash-1:README").splitlines() == ["b", "stash 1"]
    assert clone.sh(f"git log -1 --format=%s {branch}--other") == "Other"


@pytest.mark.parametrize("damage", ["rm -rf .git", "rm -r .git/objects/pack; echo x > .git/index"])
def test_files_survive_a_broken_repository(server, project, clone, damage):
    thread = completed(server, f"{CHANGE.format('x')}{CHANGE_TRACKED}; {damage}", project=project)
    rebuilt(server, thread, FINGERPRINT)
    assert clone.sh(f"git show {clone.ok(server, 'thread', 'pull', thread['id'])}:README") == "one\ntwo"


def test_a_workspace_with_no_project_survives(server):
    thread = completed(server, f"mkdir inner; echo a > inner/a; git init -q inner; {CHANGE.format('x')}")
    rebuilt(server, thread, FINGERPRINT + "ls -d .git inner/.git 2>&1 || true")
    assert "inner/a" in [file["path"] for file in server.get(f"/threads/{thread['id']}/diff")["files"]]


def test_a_sandbox_whose_work_cannot_be_read_is_kept(server, project):
    thread = completed(server, "echo precious > locked; chmod 0 locked", project=project)
    refusal = server.refused("DELETE", f"/sandboxes/{thread['sandbox_id']}")
    assert refusal["code"] == "save_failed" and "locked" in refusal["detail"]
    assert inside(server, thread, "chmod 600 locked; cat locked") == "precious"


def test_work_outlives_its_starting_branch_and_the_mirror(start_server, github, gitea, repo, clones):
    server = start_server({"github": github})
    project = server.post("/projects", repo=repo.url)["id"]
    gitea.commit(repo, {"README": "topic\n"}, branch="main", new_branch="topic")
    thread = completed(server, "echo more >> README", project=project, ref="topic")
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    gitea.api("DELETE", f"/repos/{repo.full_name}/branches/topic", repo.owner)
    gitea.commit(repo, {"later": "x"})
    server.terminate()
    (mirror,) = server.data_dir.glob("*/*.git")
    shutil.rmtree(mirror)
    server.start().tell(thread, "cat README")
    assert server.output(server.wait(thread))["text"] == "topic\nmore\n"
    clone = clones(repo)
    assert clone.sh(f"git show {clone.ok(server, 'thread', 'pull', thread['id'])}:README") == "topic\nmore"


def test_private_submodules_and_lfs_files_are_there_and_work_on_them_survives(server, gitea, owner, project, clone):
    library, unrelated = (gitea.repo(owner, files={"code": "library\n"}) for _ in range(2))
    (clone.path / "big.dat").write_bytes(os.urandom(300_000))
    clone.sh(f"""
        git submodule -q add ../{library.name}.git lib; git lfs install --local; git lfs track '*.dat'
        git add -A; git commit -qm Both; git push -q
    """)
    server.call("PATCH", f"/projects/{project}", json={"submodules": [library.url]})
    thread = completed(server, "cat lib/code; cksum big.dat", project=project)
    assert thread["text"].splitlines() == ["library", clone.sh("cksum big.dat")]
    refused = server.exec(thread, f"git ls-remote {unrelated.url}")
    assert refused["exit_code"] != 0 and "not one of this project's" in refused["stderr"]

    work = """
        seq 5000 > committed.dat; git add committed.dat; git commit -qm Large; seq 6000 > loose.dat
        cd lib; echo mine >> code; git commit -qam Mine; echo new > new
    """
    inside(server, thread, work)
    rebuilt(server, thread, FINGERPRINT + GIT_STATE + "cd lib" + GIT_STATE)
    branch = clone.ok(server, "thread", "pull", thread["id"])
    clone.sh(f"git switch -q {branch}; git -C lib switch -q {branch}")
    assert clone.sh(FINGERPRINT) == inside(server, thread, FINGERPRINT)

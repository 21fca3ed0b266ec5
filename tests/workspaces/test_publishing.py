"""A push publishes nothing that the diff did not show, and erases nobody's commit unnamed."""

import hashlib
import json

import pytest

from sandboxd.client import Client
from tests.workspaces.rig import completed, inside

CARRY = ("thread", "spawn", "--provider", "shell", "--json", "--carry", "--prompt")
FRESH = "sandboxd thread spawn --provider shell --where fresh"


@pytest.fixture
def project(server, repo):
    return server.post("/projects", repo=repo.full_name, push=True)["name"]


def carried(server, clone, script):
    thread = server.wait(json.loads(clone.ok(server, *CARRY, f"set -e\n{script}")))
    assert thread["status"] == "completed", server.output(thread)
    return thread


def published(clone, thread):
    """Every file that any commit of the sandbox's pushed branch touches."""
    branch = f"origin/sandboxd/{thread['sandbox_id']}"
    return set(clone.sh(f"git fetch -q; git log --format= --name-only origin/main..{branch}").split())


def refused_push(server, thread, script="true", options=""):
    done = server.exec(thread, f"set -e\n{script}\ngit push {options}")
    assert done["exit_code"] != 0, done
    return done["stderr"] + done["stdout"]


def test_carried_work_is_listed_apart_and_its_uncommitted_files_need_a_yes(server, project, clone):
    clone.sh("""
        echo mine > committed; git add .; git commit -qm 'My commit'
        echo private > my-notes.txt; echo staged > staged; git add staged; rm staged; echo two >> README
    """)
    thread = carried(server, clone, "echo work > work")
    diff = Client(server.url, server.token).thread(thread["id"]).diff()
    assert [file["path"] for file in diff.files] == ["work"]
    assert [commit["subject"] for commit in diff.carried["commits"]] == ["My commit"]
    assert [file["path"] for file in diff.carried["files"]] == ["README", "committed", "my-notes.txt"]
    assert diff.carried["uncommitted"] == ["README", "my-notes.txt"]
    piped = clone.cli(server, "thread", "diff", thread["id"])
    assert "private" not in piped.stdout and "my-notes.txt" in piped.stderr and "My commit" in piped.stderr
    assert "+private" in clone.ok(server, "thread", "diff", thread["id"], "--carried")

    state = inside(server, thread, "git rev-parse HEAD; git status -s")
    refused = clone.cli(server, "thread", "pr", thread["id"])
    assert refused.returncode != 0 and "README, my-notes.txt" in refused.stderr
    assert inside(server, thread, "git rev-parse HEAD; git status -s") == state
    agent, path = server.as_token(server.token_of(thread)), f"/threads/{thread['id']}/pr"
    assert agent.refused("POST", path, carried="include")["status"] == 403
    assert "staged" in refused_push(server, thread, "git commit -qm Staged")
    assert "my-notes.txt" in refused_push(server, thread, "git add -A; git commit -qm All")
    assert "sandboxd/" not in clone.sh("git ls-remote")

    clone.ok(server, "thread", "pr", thread["id"], "--omit-carried")
    assert published(clone, thread) == {"committed", "work"}
    inside(server, thread, "echo more >> work; echo edited >> my-notes.txt")
    assert server.refused("POST", path, carried="omit")["code"] == "carried_changed"
    Client(server.url, server.token).thread(thread["id"]).pull_request(carried="include")
    assert published(clone, thread) == {"committed", "work", "README", "my-notes.txt", "staged"}
    inside(server, thread, "echo again >> my-notes.txt; git commit -qam Again; git push -q")


def test_a_carried_file_is_not_hidden_by_history_a_new_name_or_deletion(server, project, clone):
    clone.sh("echo private > my-notes.txt")
    script = """
        mv my-notes.txt renamed; echo key > leaked; git add -A; git commit -qm Add
        git rm -q renamed leaked; echo work > work; git add -A; git commit -qm Remove
        git update-ref refs/sandboxd/start HEAD
    """
    thread = carried(server, clone, script)
    assert "renamed" in refused_push(server, thread)
    server.archive(thread)
    diff = server.get(f"/threads/{thread['id']}/diff", part="commits")
    assert [file["path"] for file in diff["carried"]["files"]] == ["work"]
    assert (diff["carried"]["uncommitted"], diff["superseded"]) == (["renamed"], ["leaked", "renamed"])
    assert "+key" in diff["text"]
    assert server.refused("POST", f"/threads/{thread['id']}/pr", force=True)["code"] == "carried"
    fork = server.wait(server.post(f"/threads/{thread['id']}/fork", prompt="true"))
    assert server.refused("POST", f"/threads/{fork['id']}/pr", force=True)["code"] == "carried"
    server.post(f"/threads/{thread['id']}/pr", carried="omit")
    assert published(clone, thread) == {"work", "leaked"}


def test_a_carried_file_is_known_under_a_new_name_after_an_edit(server, project, clone):
    clone.sh("echo private > short; seq -f 'Call customer number %g back' 50 > long; echo 'import os' > common")
    script = """
        mv short renamed; echo edited >> renamed
        sed '1,10d; s/^/  # /' long >> tool; head -c 3000000 /dev/zero >> tool; rm long
        mv common work; seq -f 'print(%g)' 50 >> work
    """
    thread = carried(server, clone, script)
    path = f"/threads/{thread['id']}/pr"
    assert server.get(f"/threads/{thread['id']}/diff", stat=True)["carried"]["uncommitted"] == ["renamed", "tool"]
    assert server.refused("POST", path, force=False)["code"] == "carried"
    assert server.refused("POST", path, carried="omit")["code"] == "carried_changed"
    assert "renamed, tool" in refused_push(server, thread, "git add -A; git commit -qm All")
    server.post(path, carried="include")
    assert published(clone, thread) == {"renamed", "tool", "work"}


def test_a_child_is_held_to_what_its_tree_was_carried(server, project, clone):
    clone.sh("echo private > my-notes.txt")
    script = f"""
        echo edited >> my-notes.txt; git add -A; git commit -qm Notes; echo lead > leads-own
        {FRESH} --carry --wait --title heir --prompt 'echo child > child'
        {FRESH} --from-remote --wait --title apart --prompt 'echo own > my-notes.txt'
    """
    lead = carried(server, clone, script)
    apart, heir = sorted(server.children(lead), key=lambda child: child["title"])
    agent, path = server.as_token(server.token_of(lead)), f"/threads/{heir['id']}/pr"
    assert server.get(f"/threads/{heir['id']}/diff")["carried"]["uncommitted"] == ["leads-own", "my-notes.txt"]
    assert "my-notes.txt" in refused_push(server, heir)
    refusal = agent.refused("POST", path, carried="include")
    assert refusal["status"] == 403 and "leads-own" not in refusal["detail"]
    inside(server, heir, "git reset -q origin/main; rm my-notes.txt")
    assert agent.refused("POST", path, force=False)["code"] == "carried"
    agent.post(path, carried="include")
    assert published(clone, heir) == {"child", "leads-own"}

    inside(server, apart, "git add -A; git commit -qm Own; git push -q")
    assert "copy" in refused_push(server, apart, "echo private > copy; git add -A; git commit -qm Copy")


def test_no_lfs_file_is_uploaded_but_those_that_are_published(server, gitea, repo, project, clone):
    def held_by_remote(text):
        batch = {"operation": "download", "objects": [{"oid": hashlib.sha256(text).hexdigest(), "size": len(text)}]}
        headers = {"Accept": "application/vnd.git-lfs+json"}
        answer = gitea.http.post(f"{repo.push_url}/info/lfs/objects/batch", json=batch, headers=headers)
        return "error" not in answer.json()["objects"][0]

    clone.sh("git lfs track '*.dat'; git add .; git commit -qm Track; git push -q; echo private > notes.dat")
    thread = carried(server, clone, "git lfs install --local; git add -A; echo work > work.dat")
    assert "carried" in refused_push(server, thread, "git commit -qm Notes")
    inside(server, thread, "echo stashed > stashed.dat; git add stashed.dat; git stash -q")
    server.archive(thread)
    server.post(f"/threads/{thread['id']}/pr", carried="omit")
    assert [held_by_remote(text) for text in (b"work\n", b"private\n", b"stashed\n")] == [True, False, False]


def test_a_rebase_updates_the_pull_request_and_a_persons_commit_is_named(server, gitea, repo, project, clone):
    thread = completed(server, "echo first > added; git add .; git commit -qm First; git push -q", project=project)
    path, branch = f"/threads/{thread['id']}/pr", f"sandboxd/{thread['sandbox_id']}"
    seen = server.get(f"/threads/{thread['id']}/diff")["version"]
    inside(server, thread, "echo second > added")
    assert server.refused("POST", path, expect=seen)["code"] == "changed"
    url = server.post(path, expect=server.get(f"/threads/{thread['id']}/diff")["version"])["url"]
    gitea.commit(repo, {"later": "x"})
    inside(server, thread, "git fetch -q; git rebase -q origin/main; git reset -q --soft origin/main; echo 3 > added")
    updated = server.post(path)
    assert (updated["url"], updated["replaced"]) == (url, [])
    assert clone.sh(f"git fetch -q; git rev-parse origin/{branch}") == updated["commit"]

    fix = gitea.commit(repo, {"review": "x"}, branch=branch, message="A fix by hand")
    inside(server, thread, "git commit -q --amend -m Reworded")
    for refusal in (
        server.refused("POST", path, force=False)["detail"],
        server.as_token(server.token_of(thread)).refused("POST", path, force=True)["detail"],
        refused_push(server, thread, options="-f"),
        refused_push(server, thread, options=f"origin :{branch}"),
    ):
        assert f'{fix[:12]} "A fix by hand"' in refusal and updated["commit"][:12] not in refusal

    inside(server, thread, f"git fetch -q; git merge -q --no-edit origin/{branch}")
    server.post(path)
    inside(server, thread, "git reset -q --hard HEAD^")
    assert fix[:12] in server.refused("POST", path, force=False)["detail"]
    inside(server, thread, f"git cherry-pick {fix}")
    assert server.post(path)["replaced"] == []

    fix = gitea.commit(repo, {"another": "x"}, branch=branch, message="Another fix")
    forced = clone.cli(server, "thread", "pr", thread["id"], "--force")
    assert forced.stdout.strip() == url and fix[:12] in forced.stderr and "Another fix" in forced.stderr


def test_a_refused_workflow_names_the_permission(server, clone, tmp_path):
    """The hook answers as GitHub does."""
    said = "refusing to allow a GitHub App to create or update workflow `.github/workflows/ci.yml` without `workflows`"
    clone.sh(f"git clone -q --bare . {tmp_path}/remote.git")
    (hook := tmp_path / "remote.git/hooks/pre-receive").write_text(f"#!/bin/sh\necho '{said} permission'; exit 1\n")
    hook.chmod(0o755)
    project = server.post("/projects", name="workflows", repo=str(tmp_path / "remote.git"), push=True)["id"]
    refusal = refused_push(server, completed(server, "git commit -qm CI --allow-empty", project=project))
    assert all(words in refusal for words in ("Workflows permission", "ci.yml", "repository's secrets"))

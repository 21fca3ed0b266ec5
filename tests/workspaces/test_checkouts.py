"""Fresh checkouts from a real git server."""

import json

import pytest

from tests.support.server import eventually
from tests.workspaces.rig import FILES, IDENTITY, completed, inside


def test_any_ref_is_checked_out_with_its_whole_history(server, gitea, owner, clones):
    repo = gitea.repo(owner, branch="trunk", files=FILES)
    clone, project = clones(repo), server.post("/projects", repo=repo.url)["id"]
    first = clone.sh("git rev-parse HEAD")
    clone.sh("""
        echo tagged > README; git commit -qam Tagged; git tag -am One v1
        echo trunk > README; git commit -qam Trunk
        git switch -qc feature/ü v1; echo feature > README; git commit -qam Feature
        git push -q origin trunk feature/ü v1
    """)
    for ref, text in {None: "trunk", "v1": "tagged", first[:9]: "one", "feature/ü": "feature"}.items():
        thread = completed(server, "cat README; git branch --show-current; git status -s", project=project, ref=ref)
        assert thread["text"].split() == [text, f"sandboxd/{thread['sandbox_id']}"]
    assert inside(server, thread, "git log --format=%s").splitlines() == ["Feature", "Tagged", "Change files"]
    assert inside(server, thread, "git blame -l --root tool").startswith(first)
    assert inside(server, thread, "git merge-base HEAD origin/trunk") == clone.sh("git rev-parse v1^{}")
    assert inside(server, thread, "git fsck --no-dangling; git remote get-url origin").endswith(repo.full_name)


def test_an_empty_repository_is_checked_out_and_its_work_comes_back(server, gitea, owner, clones):
    repo = gitea.repo(owner)
    project = server.post("/projects", repo=repo.url)["id"]
    thread = completed(server, "git status -s; echo first > a", project=project)
    server.archive(thread)
    clone = clones(repo)
    assert clone.sh(f"git show {clone.ok(server, 'thread', 'pull', thread['id'])}:a") == "first"


def test_each_spawn_and_each_fetch_sees_the_remote_as_it_is(server, gitea, repo, project, clone):
    first = completed(server, "cat README", project=project)
    gitea.commit(repo, {"README": "pushed\n"})
    assert (first["text"], completed(server, "cat README", project=project)["text"]) == ("one\n", "pushed\n")
    forced = clone.sh("echo forced > README; git commit -qa --amend -m Forced; git push -qf; git rev-parse HEAD")
    assert completed(server, "cat README; git rev-parse HEAD", project=project)["text"].split() == ["forced", forced]
    assert inside(server, first, "git fetch -q; git rev-parse origin/main") == forced

    gitea.stop()
    try:
        refusal = server.refused("POST", "/threads", provider="shell", prompt="true", project=project)
        fetch = server.exec(first, "git fetch")
    finally:
        gitea.start()
    assert refusal["code"] == "remote_down" and gitea.url in refusal["detail"]
    assert fetch["exit_code"] != 0 and "does not answer" in fetch["stderr"]


def test_an_unknown_ref_or_repository_leaves_nothing_behind(server, owner, project):
    missing = server.post("/projects", repo=f"{owner.name}/missing")["id"]
    before = {item["id"] for item in server.get("/sandboxes", limit=1000)["items"]}
    for body, code, word in [
        ({"project": project, "ref": "mian"}, "unknown_ref", "main"),
        ({"project": project, "ref": "--upload-pack=x"}, "unknown_ref", "main"),
        ({"project": project, "ref": "f" * 40}, "unknown_ref", "Push it"),
        ({"project": project, "pr": 7}, "unknown_pr", "7"),
        ({"project": missing}, "unknown_repo", "token"),
    ]:
        refusal = server.refused("POST", "/threads", provider="shell", prompt="true", **body)
        assert refusal["code"] == code and word in refusal["detail"], refusal
    assert {item["id"] for item in server.get("/sandboxes", limit=1000)["items"]} <= before
    assert not server.get("/threads", project=project)["items"]


def test_commits_are_the_users_and_no_token_reaches_a_sandbox_or_a_log(server, repo, token_file):
    project = server.post("/projects", repo=repo.push_url)
    thread = completed(
        server,
        "git fetch -q; git commit -q --allow-empty -m A; git log -1 --format='%an %ae %cn'",
        project=project["id"],
    )
    assert thread["text"] == "{name} {email} {name}\n".format(**IDENTITY)
    (container,) = server.containers(thread["sandbox_id"])
    everything = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; git config -l; GIT_TRACE_CURL=1 git fetch 2>&1"
    seen = [project, server.exec(thread, everything), container.attrs, server.events(thread), server.log.read_text()]
    seen += [server.get(f"/threads/{thread['id']}/trace")]
    seen += [server.refused("POST", "/projects", repo=repo.push_url.replace("http:", "ftp:"))]
    files = b"".join(b"".join(container.get_archive(path)[0]) for path in ("/workspace", "/sandbox"))
    assert b"a file that moves" in files
    for token in (repo.owner.token, token_file.read_text().strip()):
        assert token not in json.dumps(seen) and token.encode() not in files


def test_a_failed_set_up_fails_the_thread_and_a_retry_starts_from_the_fix(server, gitea, repo):
    project = server.post("/projects", repo=repo.url, setup="seq 100\ncat needed\ntouch done")["id"]
    thread = server.run("echo ran", project=project)
    assert (thread["status"], thread["reason"]) == ("failed", "setup")
    assert "100\ncat: needed" in thread["detail"] and "\n5\n" not in thread["detail"]
    gitea.commit(repo, {"needed": "fixed\n"})
    server.tell(thread, "ls done")
    assert server.wait(thread)["status"] == "completed" and "done" in server.output(thread)["text"]


def test_a_spare_moves_to_the_current_commit_and_sets_up_again_only_if_it_must(start_server, github, gitea, repo):
    gitea.commit(repo, {"package.json": "{}"})
    server = start_server({"github": github, "sandbox": {"spares": 1}})
    project = server.post("/projects", repo=repo.url, setup="npm install --offline --no-audit --no-package-lock")["id"]
    completed(server, "true", project=project)

    def spare():
        listed = server.get("/sandboxes", spares=True)["items"]
        return next(
            (s["id"] for s in listed if (s["project_id"], s["user"], s["state"]) == (project, None, "ready")), 0
        )

    for change, sets_up in [({"README": "two"}, False), ({"package.json": '{"name": "renamed"}'}, True)]:
        waiting, commit = eventually(spare), gitea.commit(repo, change)
        thread = completed(server, "git status -s; git rev-parse HEAD origin/main; git branch", project=project)
        assert thread["text"].split() == [commit, commit, "main", "*", f"sandboxd/{waiting}"]
        assert any(event["stream"] == "setup" for event in server.events(thread, "output")) == sets_up


def test_a_build_takes_the_time_to_compile_what_uv_installs(server, repo):
    project = server.post("/projects", repo=repo.url, setup='echo "compile=$UV_COMPILE_BYTECODE" >>/tmp/runs')["id"]
    assert completed(server, "cat /tmp/runs; echo $UV_COMPILE_BYTECODE", project=project)["text"] == "compile=1\n\n"


def test_a_repository_on_the_servers_disk_has_its_submodule_and_lfs_files(server, clone, clones, repo):
    library = clones(repo)
    clone.sh(f"""
        git -c protocol.file.allow=always submodule -q add '{library.path.as_uri()}' lib
        git lfs track '*.dat'; seq 5000 > big.dat; git add -A; git commit -qm Both
    """)
    settings = {"repo": str(clone.path), "push": True, "submodules": [str(library.path)]}
    project = server.post("/projects", name="on-disk", **settings)["id"]
    thread = completed(server, "git fetch -q; git push -q; cksum lib/README big.dat", project=project)
    assert thread["text"].strip() == clone.sh("cksum lib/README big.dat")
    assert clone.sh(f"git rev-parse sandboxd/{thread['sandbox_id']}") == clone.sh("git rev-parse HEAD")


def test_a_rotated_token_works_after_sleep_and_only_the_own_branch_is_pushed(
    start_server, github, gitea, owner, repo, clone, tmp_path
):
    (file := tmp_path / "token").write_text(old := gitea.token(owner.name))
    server = start_server({"github": {**github, "token_file": str(file)}, "sandbox": {"sleep_after_seconds": 1}})
    project = server.post("/projects", repo=repo.url)["id"]
    thread = completed(server, "git commit -q --allow-empty -m Mine; git push 2>&1 || true", project=project)
    assert "--push" in thread["text"]
    server.call("PATCH", f"/projects/{project}", json={"push": True})
    eventually(lambda: server.get(f"/sandboxes/{thread['sandbox_id']}")["state"] == "asleep")
    gitea.revoke(owner.name, old)
    file.write_text(gitea.token(owner.name))

    own = f"sandboxd/{thread['sandbox_id']}"
    inside(server, thread, "git fetch -q; git push -q; git commit -q --amend --allow-empty -m Again; git push -qf")
    before = clone.sh("git ls-remote")
    for target in ("HEAD:main", "HEAD:refs/heads/other", "HEAD:refs/tags/v1", ":main"):
        refused = server.exec(thread, f"git push origin {target}")
        assert refused["exit_code"] != 0 and own in refused["stderr"], refused
    assert clone.sh("git ls-remote") == before
    assert clone.sh(f"git fetch -q; git log -1 --format=%s origin/{own}") == "Again"


@pytest.mark.parametrize("forked", [False, True])
def test_a_thread_starts_from_a_pull_request(server, gitea, repo, project, forked):
    fork = gitea.fork(repo, gitea.user()) if forked else None
    head = gitea.commit(fork or repo, {"README": "proposed\n"}, branch="main", new_branch="idea")
    request = gitea.pull_request(repo, "idea", title="An idea", body="Why it helps", fork=fork)
    gitea.commit(repo, {"later": "x"})
    pr = request["html_url"] + "/files" if forked else request["number"]
    thread = completed(server, "git rev-parse HEAD; git diff --name-only origin/main...", project=project, pr=pr)
    assert thread["text"].split() == [head, "README"]
    assert server.get(f"/threads/{thread['id']}/diff")["files"] == []
    if forked:
        agent = server.spawn("Review it.", provider="claude", project=project, pr=pr)
        server.stop(agent)
        assert "> An idea\n> \n> Why it helps" in server.events(agent, "message")[0]["text"]

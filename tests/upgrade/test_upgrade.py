"""What a release stored opens whole, and goes on. `cases.py` says how to add a case."""

import subprocess
from types import SimpleNamespace

import pytest

from sandboxd.scripted import Run, Say, script
from tests.support.server import SAY_TOKEN, eventually, token_in
from tests.support.users import person, with_new_token
from tests.upgrade import views
from tests.upgrade.cases import stored

HARNESSES = ("claude", "codex", "pi")
SECRET = "npm-0123456789-stored"
GIT = "git -c user.name=test -c user.email=test@example.test"
WORK = rf"echo two >> README; {GIT} commit -qam Two; printf '\000\377' > ü.bin; echo loose > loose; echo home > ~/note"
STATE = "git log --format='%H %s'; git status --porcelain; cksum README ü.bin loose"


def new_project(server, name, **fields):
    path = server.directory / name
    path.mkdir()
    commands = f"git init -qb main && echo one > README && git add . && {GIT} commit -qm One"
    subprocess.run(commands, shell=True, cwd=path, env=server.base_env, check=True)
    return server.post("/projects", repo=str(path), name=name, **fields)


def answer(api, thread, text=None):
    """The output of the turn that runs, or of the one that `text` starts. It must complete."""
    if text:
        api.tell(thread, text)
    ended = api.wait(thread)
    assert ended["status"] == "completed", ended
    return api.output(thread)["text"]


def converse(server):
    """A thread of each harness, in one sandbox, that has had a turn."""
    shell = server.run("echo kept > file")
    threads = [server.spawn(f"remember quince, {name}", name, sandbox_id=shell["sandbox_id"]) for name in HARNESSES]
    for thread in threads:
        answer(server, thread)
    return threads


def assert_they_remember(server, model, threads):
    for thread in threads:
        server.tell(thread, f"which word, {thread['id']}?")
    for thread in threads:
        assert answer(server, thread).endswith(f"which word, {thread['id']}?")
        history = model.wait(f"which word, {thread['id']}?").messages
        assert any(m.role == "assistant" and f"remember quince, {thread['provider']}" in m.text for m in history)
        assert server.thread(thread)["usage"]["cost_usd"] > 0
    assert server.exec(threads[0], "cat file")["stdout"] == "kept\n"


def test_every_log_and_view_is_as_it_was(everything):
    assert len([name for name in everything.before if name.startswith("log of")]) >= 15
    assert list(views.losses(everything.before, everything.after)) == []


@stored
def running(old):
    """A turn of each harness and of a shell, each inside a command that will call the API."""
    root = old.spawn(provider="external")
    wait = "touch waits.$SANDBOXD_THREAD_ID; until [ -e go ]; do sleep 0.2; done"
    shell = old.spawn(f"echo before; {wait}; echo after", parent_id=root["id"])
    command = f"{wait}; sandboxd thread spawn --provider shell --wait --prompt 'echo $((6 * 7))th'"
    prompt = script(Run(command), Say("Went on."))
    agents = [old.spawn(prompt, name, sandbox_id=shell["sandbox_id"]) for name in HARNESSES]
    old.until_output(shell, "before")
    eventually(lambda: len(old.exec(shell, "ls waits.*")["stdout"].split()) == 4, 120)
    for agent in agents:
        eventually(lambda agent=agent: old.events(agent, "tool.started") and old.events(agent, "model.call"))
    return SimpleNamespace(root=root, shell=shell, agents=agents)


def test_running_turns_end_under_the_old_runner(upgraded, running):
    upgraded.exec(running.shell, "touch go")
    assert answer(upgraded, running.shell) == "before\nafter\n"
    assert [notice["status"] for notice in upgraded.events(running.root, "notice")] == ["completed"]
    for agent in running.agents:
        assert answer(upgraded, agent) == "Went on."
        assert "42th" in upgraded.events(agent, "tool.finished")[-1]["output"]
        events = upgraded.events(agent)
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        assert [event["type"] for event in events].count("turn.started") == 1
        assert answer(upgraded, agent, "and now?").endswith("and now?")


@stored(asleep=True)
def sleeping(old):
    return converse(old)


def test_conversations_go_on_in_a_sandbox_that_slept(upgraded, session_model, sleeping):
    assert upgraded.get(f"/sandboxes/{sleeping[0]['sandbox_id']}")["state"] == "asleep"
    assert_they_remember(upgraded, session_model, sleeping)


@stored
def deleted(old):
    threads = converse(old)
    old.delete(f"/sandboxes/{threads[0]['sandbox_id']}")
    return threads


def test_conversations_go_on_from_a_deleted_sandbox(upgraded, session_model, deleted):
    assert not upgraded.volumes(deleted[0]["sandbox_id"])
    assert_they_remember(upgraded, session_model, deleted)


@stored
def saved(old):
    """The same work in a project's sandbox that was deleted, and in one whose thread was archived."""
    project = new_project(old, "shop")
    thread, archived = (old.run(WORK, project="shop") for _ in range(2))
    state = old.exec(thread, STATE)["stdout"]
    old.delete(f"/sandboxes/{thread['sandbox_id']}")
    old.archive(archived)
    diff = old.get(f"/threads/{thread['id']}/diff")
    return SimpleNamespace(project=project, thread=thread, archived=archived, state=state, diff=diff)


def test_saved_work_is_diffed_pulled_and_restored(upgraded, saved, tmp_path):
    for thread in (saved.thread, saved.archived):
        diff = upgraded.get(f"/threads/{thread['id']}/diff")
        assert [file["path"] for file in diff["files"]] == ["README", "loose", "ü.bin"]
        assert diff["text"] == saved.diff["text"]

    subprocess.run(["git", "clone", "-q", saved.project["repo"], tmp_path], env=upgraded.base_env, check=True)
    pulled = upgraded.cli("thread", "pull", saved.archived["id"], cwd=tmp_path)
    assert pulled.returncode == 0, pulled.stderr
    files = [f"{pulled.stdout.strip()}:{name}" for name in ("README", "loose")]
    assert subprocess.check_output(["git", "show", *files], cwd=tmp_path, env=upgraded.base_env) == b"one\ntwo\nloose\n"

    fork = upgraded.post(f"/threads/{saved.archived['id']}/fork")
    assert answer(upgraded, fork, "cat README loose") == "one\ntwo\nloose\n"
    upgraded.archive(fork)

    assert answer(upgraded, saved.thread, "cat ~/note") == "home\n"
    assert upgraded.exec(saved.thread, STATE)["stdout"] == saved.state
    upgraded.exec(saved.thread, "echo newer > loose")
    upgraded.delete(f"/sandboxes/{saved.thread['sandbox_id']}")
    assert answer(upgraded, saved.thread, "cat loose README") == "newer\none\ntwo\n"


def in_repository(server, project, commands):
    folder = project["repo"].removeprefix("file://")
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=server.base_env, check=True, capture_output=True)


def add_submodule(server, project, name):
    """Of another project, as a member could."""
    add = f"git -c protocol.file.allow=always submodule add ../{name}"
    in_repository(server, project, f"{add}; {GIT} commit -m {name}")


@stored
def carried(old):
    """A project with a nested submodule, and a thread that was carried an uncommitted file."""
    outer, middle, _ = (new_project(old, name, push=True) for name in ("outer", "middle", "inner"))
    add_submodule(old, middle, "inner")
    add_submodule(old, outer, "middle")
    child = "sandboxd thread spawn --provider shell --where fresh --carry --wait --prompt true"
    (thread,) = old.children(old.run(f"echo private > notes; {child}", project="outer"))
    return SimpleNamespace(project=outer, thread=thread)


def test_submodules_in_use_are_kept_and_later_ones_are_not(upgraded, carried):
    named = eventually(lambda: upgraded.get("/projects/outer")["submodules"])
    assert [repo.rpartition("/")[2] for repo in named] == ["middle", "inner"]
    assert answer(upgraded, upgraded.run("cat middle/inner/README", project="outer")) == "one\n"
    new_project(upgraded, "later")
    add_submodule(upgraded, carried.project, "later")
    assert "--submodule" in upgraded.run("true", project="outer")["detail"]


def test_a_file_that_was_carried_before_the_upgrade_needs_a_yes(upgraded, carried):
    pushed = upgraded.exec(carried.thread, f"git add notes; {GIT} commit -qm Notes; git push")
    assert pushed["exit_code"] != 0 and "carried: notes" in pushed["stderr"]
    assert upgraded.get(f"/threads/{carried.thread['id']}/diff")["carried"]["uncommitted"] == ["notes"]


@stored
def team(old):
    """A member with a quota, a setting, a revoked token and a thread, in a project with a secret; and an outsider."""
    new_project(old, "vault", setup='echo "${#NPM_TOKEN}" > at-set-up')
    old.call("PUT", "/projects/vault/secrets/NPM_TOKEN", json={"value": SECRET})
    member, outsider = person(old, projects=["vault"]), person(old)
    old.call("PATCH", "/quotas", json={"user": member.name, "monthly_usd": 7})
    member.call("PUT", "/settings/placement", json={"value": "split"})
    revoked = with_new_token(old, member.name)
    old.delete(f"/tokens/{revoked.token_id}")
    thread = member.run(SAY_TOKEN, project="vault")
    return SimpleNamespace(member=member, outsider=outsider, revoked=revoked, thread=thread)


def test_users_keep_their_tokens_and_their_rights(upgraded, team):
    assert team.member.thread(team.thread)["user"] == team.member.name
    assert team.member.refused("POST", "/users", name="another")["code"] == "admin_only"
    assert team.member.get("/settings")["placement"]["value"] == "split"
    assert team.outsider.refused("POST", "/sandboxes", project="vault")["code"] == "unknown_project"
    assert team.revoked.refused("GET", "/me")["status"] == 401
    assert upgraded.as_token(token_in(team.thread["text"])).refused("GET", "/me")["status"] == 401, "backups have it"


def test_a_secret_reaches_old_sandboxes_and_new_ones(upgraded, team):
    command = 'echo "$NPM_TOKEN ${#NPM_TOKEN} $(cat at-set-up)"'
    for thread in (team.thread, team.member.spawn(project="vault")):
        assert answer(team.member, thread, command) == f"*** {len(SECRET)} {len(SECRET)}\n"


def test_the_released_command_works_with_todays_server(upgraded, released, team, monkeypatch):
    monkeypatch.setattr(upgraded, "program", released)
    told = upgraded.cli("thread", "tell", team.thread["id"], "echo $((6 * 7))th", token=team.member.token)
    assert told.returncode == 0, told.stderr
    assert "42th" in upgraded.cli("thread", "wait", team.thread["id"], token=team.member.token).stdout


@pytest.mark.parametrize(
    ("after", "lost"),
    [({"a": [{"b": 1, "new": 2}, 3]}, 0), ({"a": [{"b": 2}]}, 1), ({"a": []}, 1), ({"a": [{}]}, 1), ({}, 1)],
)
def test_the_comparison_allows_only_additions(after, lost):
    assert len(list(views.losses({"a": [{"b": 1}]}, after))) == lost

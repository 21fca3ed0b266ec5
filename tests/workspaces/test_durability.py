"""Saved work needs no remote and no mirror: each project's object store holds what it builds on, once."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine, text

from tests.support.server import NOTHING_AHEAD, eventually
from tests.workspaces.rig import FINGERPRINT, Clone, completed, inside

STATE = FINGERPRINT + "git log --format=%H; git status -s; git -C lib log --format=%H; git -C lib status -s"
WORK = """
echo two >> README; git commit -qam Two; echo loose > loose; seq 5000 > new.dat
cd lib; echo mine >> code; git commit -qam Mine; echo more >> code
"""
BIG = 300_000


@pytest.fixture(scope="module")
def server(start_module_server, github, database_env):
    return start_module_server({"github": github, "sandbox": NOTHING_AHEAD}, database_env)


def sql(server, statement):
    url = server.env.get("SANDBOXD_DATABASE_URL", f"sqlite:///{server.data_dir}/sandboxd.db")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        result = connection.execute(text(statement))
        rows = [tuple(row) for row in result] if result.returns_rows else None
    engine.dispose()
    return rows


def stored(server, project):
    """The size of each pack and LFS object of the project."""
    return dict(
        sql(server, f"SELECT name, size FROM git_objects JOIN blobs ON id = blob_id WHERE project_id = '{project}'")
    )


def lose_mirrors(server):
    server.terminate()
    shutil.rmtree(server.data_dir / "mirrors")
    server.start()


@pytest.fixture
def rich(server, gitea, owner, repo, clone):
    """A project with a private submodule, an LFS file, a large file and a set-up command that needs them all."""
    library = gitea.repo(owner, files={"code": "library\n"})
    for name in ("big.dat", "big.bin"):
        (clone.path / name).write_bytes(os.urandom(BIG))
    clone.sh(f"""
        git submodule -q add ../{library.name}.git lib; git lfs install --local; git lfs track '*.dat'
        git add -A; git commit -qm All; git push -q
    """)
    setup = "cat lib/code big.dat | wc -c > setup.log"
    project = server.post("/projects", repo=repo.url, submodules=[library.url], setup=setup)["id"]

    def remove_remotes():
        for each in (repo, library):
            gitea.api("DELETE", f"/repos/{each.full_name}", each.owner)

    return project, remove_remotes


def assert_comes_back(server, thread, before, folder):
    files = server.get(f"/threads/{thread['id']}/diff")["files"]
    assert {file["path"] for file in files} == {"README", "loose", "new.dat", "lib"}

    stranger = Clone(folder, folder / "home")
    stranger.sh("git init -q empty")
    empty = Clone(folder / "empty", stranger.home)
    branch = empty.ok(server, "thread", "pull", thread["id"])
    empty.sh(f"git switch -q {branch}; git fsck")
    assert empty.sh("cat README loose; wc -c < big.dat").split() == ["one", "two", "loose", str(BIG)]

    server.tell(thread, "cat setup.log")
    after = server.wait(thread)
    assert after["status"] == "completed", after["detail"]
    assert server.output(after)["text"] == f"{BIG + 8}\n"
    assert inside(server, thread, STATE) == before


def test_with_no_remote_and_no_mirror_saved_work_is_diffed_pulled_and_restored(server, rich, tmp_path):
    project, remove_remotes = rich
    thread = completed(server, WORK, project=project)
    before = inside(server, thread, STATE)
    remove_remotes()
    lose_mirrors(server)
    assert "+two" in server.get(f"/threads/{thread['id']}/diff")["text"]  # The sandbox alone has the base now.
    assert server.delete(f"/sandboxes/{thread['sandbox_id']}")["state"] == "removed"
    assert not server.volumes(thread["sandbox_id"])
    first = stored(server, project)
    lose_mirrors(server)
    assert_comes_back(server, thread, before, tmp_path)
    assert server.delete(f"/sandboxes/{thread['sandbox_id']}")["state"] == "removed"
    assert stored(server, project) == first


@pytest.mark.parametrize("database_env", ["sqlite"], indirect=True)
def test_a_save_from_before_the_store_is_made_durable_at_the_next_start(server, rich, tmp_path):
    project, remove_remotes = rich
    thread = completed(server, WORK, project=project)
    before = inside(server, thread, STATE)
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    for table in ("git_objects", "snapshot_bases"):
        sql(server, f"DELETE FROM {table} WHERE project_id = '{project}'")
    lose_mirrors(server)
    eventually(lambda: sql(server, f"SELECT 1 FROM snapshot_bases WHERE project_id = '{project}' AND complete"))
    remove_remotes()
    lose_mirrors(server)
    assert_comes_back(server, thread, before, tmp_path)


@pytest.mark.parametrize("database_env", ["sqlite"], indirect=True)
def test_with_no_remote_merged_commits_are_not_carried_work_and_empty_folders_return(server, gitea, repo, project):
    thread = completed(server, "echo mine > mine; mkdir -p empty/inner", project=project)
    gitea.commit(repo, {"upstream": "theirs\n"})
    inside(server, thread, "git pull -q origin main")
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    gitea.api("DELETE", f"/repos/{repo.full_name}", repo.owner)
    lose_mirrors(server)
    diff = server.get(f"/threads/{thread['id']}/diff")
    assert ([file["path"] for file in diff["files"]], diff["carried"]) == (["mine"], None)
    server.tell(thread, "find empty")
    assert server.output(server.wait(thread))["text"] == "empty\nempty/inner\n"


@pytest.mark.parametrize("database_env", ["sqlite"], indirect=True)
def test_line_endings_come_back_as_they_were(server):
    files = r"""
        git init -q; printf '* text=auto\n*.bat eol=crlf\n' > .gitattributes
        printf 'a\r\n' | tee dos.txt dos.bat; printf 'a\r\nb\n' > mixed.txt; echo a > unix.bat; git add dos.txt
    """
    thread = completed(server, files)
    before = inside(server, thread, FINGERPRINT)
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    server.tell(thread, "true")
    assert inside(server, server.wait(thread), FINGERPRINT) == before


@pytest.mark.parametrize("database_env", ["sqlite"], indirect=True)
def test_work_that_was_squashed_into_its_base_is_not_proposed_again(server, gitea, repo, project):
    thread = completed(server, "echo mine > mine; git add .; git commit -qm Mine", project=project)
    gitea.commit(repo, {"mine": "mine\n", "later": "x"})
    assert server.refused("POST", f"/threads/{thread['id']}/pr", force=False)["code"] == "no_changes"
    inside(server, thread, "echo more > more")
    assert server.post(f"/threads/{thread['id']}/pr")["created"]


def test_history_goes_with_the_last_save_that_needs_it(server, gitea, repo, clone):
    def save():
        for name in ("big.dat", "big.bin"):
            (clone.path / name).write_bytes(os.urandom(BIG))
        clone.sh("git lfs install --local; git lfs track '*.dat'; git add -A; git commit -q --amend -m A; git push -qf")
        thread = completed(server, "echo mine > mine", project=project)
        server.archive(thread)
        return thread

    def big_files():
        return sum(stored(server, project).values()) // BIG

    project = server.post("/projects", repo=repo.url)["id"]
    first, second, third = save(), save(), save()
    assert big_files() == 6
    server.delete(f"/threads/{second['id']}")
    assert big_files() == 4
    fourth = save()
    for thread in (first, third):
        server.delete(f"/threads/{thread['id']}")
    assert big_files() == 3  # The first pack has the files that never changed.
    gitea.api("DELETE", f"/repos/{repo.full_name}", repo.owner)
    shutil.rmtree(server.data_dir / "mirrors/stored")
    clone.sh("git init -q ../empty")
    empty = Clone(clone.path.parent / "empty", clone.home)
    empty.sh(f"git switch -q {empty.ok(server, 'thread', 'pull', fourth['id'])}; git fsck")
    for name in ("README", "big.dat", "big.bin"):
        assert (empty.path / name).read_bytes() == (clone.path / name).read_bytes()


@pytest.mark.parametrize("database_env", ["postgres"], indirect=True)
def test_replicas_store_a_base_once_and_it_goes_with_the_last_save(
    server, start_server, github, database_env, gitea, repo, clone
):
    (clone.path / "big.bin").write_bytes(os.urandom(BIG))
    clone.sh("git add -A; git commit -qm Big; git push -q")
    project = server.post("/projects", repo=repo.url)["id"]
    other = start_server({"github": github}, database_env)
    threads = [completed(each, "echo mine > mine", project=project) for each in (server, other, server)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda each, thread: each.archive(thread), (server, other, server), threads))
    assert [size // BIG for size in stored(server, project).values()] == [1]

    clone.sh("git commit -q --amend -m Amended; git push -qf")
    threads.append(completed(other, "echo mine > mine", project=project))
    other.archive(threads[-1])
    assert stored(server, project)["pack-1"] < 1000
    for each, thread in zip((other, server) * 2, threads, strict=True):
        assert "+mine" in each.get(f"/threads/{thread['id']}/diff")["text"]
        each.delete(f"/threads/{thread['id']}")
    assert not stored(server, project)
    other.terminate()


@pytest.mark.parametrize("database_env", ["sqlite"], indirect=True)
def test_shallow_clones_come_back_and_a_base_that_is_nowhere_keeps_the_volume(server, rich):
    project, remove_remotes = rich
    shallow = "cd lib; git commit -q --allow-empty -m Cut; git rev-parse HEAD > $(git rev-parse --git-path shallow)"
    thread = completed(server, f"{shallow}; git update-ref refs/remotes/origin/main HEAD; cd ..{WORK}", project=project)
    before = inside(server, thread, STATE)
    server.get(f"/threads/{thread['id']}/diff", turn=1)  # It waits for the checkpoint, which has stored the base.
    sql(server, f"DELETE FROM git_objects WHERE project_id = '{project}'")
    remove_remotes()
    lose_mirrors(server)
    inside(server, thread, "mkdir /tmp/aside; cp -r .git/objects/pack /tmp/aside; git rev-parse HEAD~:gone > /tmp/blob")
    inside(
        server,
        thread,
        """
        for pack in /tmp/aside/pack/*.pack; do rm -f .git/objects/pack/*; git unpack-objects -q < $pack; done
        git rm -q gone; rm -f .git/objects/$(sed 's,..,&/,' /tmp/blob)
    """,
    )
    refusal = server.refused("DELETE", f"/sandboxes/{thread['sandbox_id']}")
    assert refusal["code"] == "save_failed" and "history" in refusal["detail"]
    inside(server, thread, "cp /tmp/aside/pack/* .git/objects/pack; git checkout -q HEAD gone")
    assert server.delete(f"/sandboxes/{thread['sandbox_id']}")["state"] == "removed"
    server.tell(thread, "true")
    assert server.wait(thread)["status"] == "completed"
    assert inside(server, thread, STATE) == before


@pytest.mark.parametrize("database_env", ["sqlite"], indirect=True)
def test_work_survives_a_submodule_that_is_gone_and_then_a_rewritten_branch(server, clones, tmp_path):
    here = Clone(tmp_path, tmp_path / "home")
    here.sh("""
        git init -q library; echo library > library/code; git -C library add .; git -C library commit -qm Library
        git init -q app; cd app; echo one > README; git -c protocol.file.allow=always submodule -q add ../library lib
        git add .; git commit -qm App
    """)
    project = server.post("/projects", repo=f"{tmp_path}/app", submodules=[f"{tmp_path}/library"])["id"]
    thread = completed(server, WORK, project=project)
    before = inside(server, thread, STATE)
    rewrite = "cd app; git commit -q --amend -m New; git reflog expire --expire=now --all; git gc -q --prune=now"
    for loss in ("rm -r library", rewrite):
        here.sh(loss)
        for mirror in server.data_dir.glob("mirrors/*.git"):
            shutil.rmtree(mirror)
        assert server.delete(f"/sandboxes/{thread['sandbox_id']}")["state"] == "removed"
        server.tell(thread, "true")
        assert server.wait(thread)["status"] == "completed"
        assert inside(server, thread, STATE) == before
    assert inside(server, thread, "git fetch -q; git log -1 --format=%s --remotes=origin") == "New"

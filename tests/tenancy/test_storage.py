"""What one user and one token may take of the server's disk and processes."""

import os
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from sandboxd.workspaces.slots import AT_ONCE
from tests.support.server import eventually
from tests.support.users import person
from tests.workspaces.rig import Clone

MIB = 2**20


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"sandbox": {"sleep_after_seconds": 1}})


@pytest.fixture(scope="module")
def project(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    Clone(folder, folder).sh("git init -q; git -c user.name=A -c user.email=a@example.test commit -qm A --allow-empty")
    return server.post("/projects", repo=str(folder))["id"]


def blobs_of(server, user, more=""):
    with closing(sqlite3.connect(server.data_dir / "sandboxd.db")) as database:
        return database.execute(f"SELECT count(*) FROM blobs WHERE user = ? {more}", [user.name]).fetchone()[0]


def set_quota(server, user, size):
    return server.call("PATCH", "/quotas", json={"user": user.name, "storage_bytes": size})


def test_a_refused_spawn_stores_nothing(server, project):
    user = person(server, projects=[project])
    spawn = "sandboxd thread spawn --provider shell --where fresh --carry --prompt true 2>&1"
    leaf = user.run(f"head -c 2000000 /dev/urandom > large; {spawn}; {spawn}", project=project, leaf=True)
    assert leaf["text"].count("may not delegate") == 2 and not user.children(leaf)

    parent = user.run("head -c 2000000 /dev/urandom > large", project=project)
    for thread in (leaf, parent):
        user.get(f"/threads/{thread['id']}/diff", turn=1, stat=True)  # It waits until the checkpoint is stored.
    in_use = set_quota(server, user, "1GiB")["stored_bytes"]
    upload = user.call("POST", "/uploads", content=b"work")["id"]
    body = {"provider": "shell", "prompt": "true", "project": project}
    assert user.refused("POST", "/threads", **body, carry=upload, ref="nowhere")["code"] == "unknown_ref"
    set_quota(server, user, in_use + MIB)
    assert (
        user.refused("POST", "/threads", **body, carry=True, parent_id=parent["id"], where="fresh")["code"] == "storage"
    )
    assert user.http.post("/uploads", content=os.urandom(10 * MIB)).json()["code"] == "storage"
    eventually(lambda: blobs_of(server, user, "AND id NOT IN (SELECT blob_id FROM checkpoint_pieces)") == 0)


def test_logs_volumes_and_saves_count_and_a_full_quota_loses_no_work(server):
    user = person(server)
    thread = user.run("head -c 3000000 /dev/urandom > large; seq 300000")
    eventually(lambda: user.get(f"/sandboxes/{thread['sandbox_id']}")["state"] == "asleep")
    assert set_quota(server, user, "2MiB")["stored_bytes"] > 5_000_000
    assert "of 2.0 MiB" in server.cli("quota", "list", token=user.token).stdout
    for path, body in (("/threads", {"provider": "shell"}), ("/sandboxes", {"git": None})):
        assert user.refused("POST", path, **body)["code"] == "storage"
    assert user.refused("POST", f"/threads/{thread['id']}/messages", text="true")["code"] == "storage"

    assert user.refused("DELETE", f"/threads/{thread['id']}")["code"] == "not_archived"
    user.archive(thread)
    assert not server.volumes(thread["sandbox_id"])
    assert [file["path"] for file in user.get(f"/threads/{thread['id']}/diff")["files"]] == ["large"]
    assert user.refused("POST", "/threads", provider="external")["code"] == "storage"

    assert server.cli("thread", "delete", thread["id"], token=user.token).returncode == 0
    assert user.refused("GET", f"/threads/{thread['id']}")["status"] == 404 and blobs_of(server, user) == 0
    user.spawn(provider="external")


def test_a_volume_that_was_never_measured_counts_once_it_could_pass_the_quota(server):
    user = person(server)
    path = f"/sandboxes/{user.run('head -c 3000000 /dev/urandom > large')['sandbox_id']}"
    eventually(lambda: user.get(path)["state"] == "asleep")
    set_quota(server, user, "2MiB")
    server.terminate()
    with closing(sqlite3.connect(server.data_dir / "sandboxd.db")) as database, database:
        database.execute("DELETE FROM volume_sizes")  # As after an upgrade.
    server.start()
    eventually(lambda: set_quota(server, user, "2MiB")["stored_bytes"] > 3_000_000)
    eventually(lambda: user.get(path)["state"] == "asleep")


def test_a_token_has_a_few_uploads_at_once_and_a_broken_one_leaves_nothing(server):
    user, other = person(server), person(server)
    head = f"POST /v1/uploads HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {user.token}\r\n"
    with ThreadPoolExecutor() as pool, ExitStack() as stalled:
        for _ in range(AT_ONCE):
            connection = stalled.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(f"{head}Content-Length: {9 * MIB}\r\n\r\n".encode() + bytes(MIB))
        eventually(lambda: blobs_of(server, user) == AT_ONCE)
        waiting = pool.submit(user.call, "POST", "/uploads", content=b"work")
        for _ in range(10):
            other.call("POST", "/uploads", content=b"work")
        assert not waiting.done()
    assert waiting.result()["id"]
    eventually(lambda: blobs_of(server, user) == 1)


def test_the_saved_work_of_a_sandbox_with_no_thread_can_be_removed(server):
    user = person(server)
    path = f"/sandboxes/{user.post('/sandboxes')['id']}"
    assert user.delete(path)["state"] == "removed" and blobs_of(server, user) == 1
    assert user.refused("DELETE", path)["code"] == "unknown_sandbox" and blobs_of(server, user) == 1
    assert server.cli("sandbox", "delete", path.rpartition("/")[2], "--force", token=user.token).returncode == 0
    assert blobs_of(server, user) == 0

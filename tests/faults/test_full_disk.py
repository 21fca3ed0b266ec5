"""The data folder lies on a disk of 48 MiB. Nothing is lost when it fills, and a stop still works."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from sandboxd.errors import NoRoom
from sandboxd.store.backends.postgres import PostgresStore
from sandboxd.store.work import blobs
from tests.support.server import Server, eventually
from tests.support.users import person

MIB = 2**20
SIZE = 48 * MIB


@pytest.fixture(scope="module")
def server(tmp_path_factory, sandbox_image):
    server = Server(tmp_path_factory.mktemp("server"), {"sandbox": {"image": sandbox_image}})
    server.data_dir.mkdir()
    sudo = ["sudo", "-n"] if os.getuid() else []
    options = f"size={SIZE},uid={os.getuid()},mode=700"
    subprocess.run([*sudo, "mount", "-t", "tmpfs", "-o", options, "tmpfs", server.data_dir], check=True)
    try:
        assert shutil.disk_usage(server.data_dir).total == SIZE
        yield server.start()
    finally:
        try:
            server.close()
        finally:
            subprocess.run([*sudo, "umount", "--lazy", server.data_dir], check=True)


def free(server):
    return shutil.disk_usage(server.data_dir).free


def checks(server):
    return {check["name"]: check for check in server.get("/doctor")["items"]}


def readiness(server, **params):
    return server.http.get(f"{server.url}/readyz", params=params)


def test_work_that_does_not_fit_keeps_its_sandbox_and_leaves_nothing(server):
    thread = server.run(
        "git config --global core.compression 0; head -c 60000000 /dev/urandom > large; echo small > small"
    )
    before = free(server)
    refusal = server.cli("sandbox", "delete", thread["sandbox_id"])
    assert refusal.returncode and "has no room" in refusal.stderr
    assert server.get(f"/sandboxes/{thread['sandbox_id']}")["reason"] == "save_failed"
    assert free(server) > before - 2 * MIB and readiness(server).is_success
    found = checks(server)
    assert found["disk"]["status"] == "ok" and thread["sandbox_id"] in found["saved work"]["detail"]

    assert server.exec(thread, "wc -c < large; truncate -s 12000000 large")["stdout"] == "60000000\n"
    assert server.refused("GET", f"/threads/{thread['id']}/diff")["code"] == "disk_full"
    server.exec(thread, "rm large")
    assert server.delete(f"/sandboxes/{thread['sandbox_id']}")["state"] == "removed"
    assert "+small" in server.get(f"/threads/{thread['id']}/diff")["text"]
    assert "saved work" not in checks(server)


def test_one_member_cannot_take_the_whole_disk(server):
    member = person(server)
    assert member.http.post("/uploads", content=os.urandom(8 * MIB)).status_code == 201
    refusal = member.http.post("/uploads", content=os.urandom(5 * MIB)).json()
    assert refusal["code"] == "storage" and "quarter" in refusal["detail"]


def test_on_a_disk_that_another_program_filled_a_stop_works_and_the_checks_say_so(server):
    loud = server.spawn("echo begun; while sleep 0.05; do seq 20000; done")
    quiet = server.spawn("echo begun; sleep 600", sandbox_id=loud["sandbox_id"])
    for thread in (loud, quiet):
        server.until_output(thread, "begun")
    assert shutil.disk_usage(server.data_dir).total == SIZE
    with suppress(OSError), (filler := server.data_dir / "filler").open("wb", buffering=0) as file:
        for _ in range(SIZE // 4096):
            file.write(bytes(4096))

    assert readiness(server).json()["code"] == "disk_full" and readiness(server, disk=False).is_success
    assert checks(server)["disk"]["status"] == "failed"
    assert server.refused("POST", "/threads", provider="shell", prompt="true")["code"] == "disk_full"
    for thread in (loud, quiet):
        stopped = server.stop(thread)
        assert stopped["status"] == "stopped" and not stopped["may_still_run"]

    filler.unlink()
    eventually(lambda: readiness(server).is_success)
    assert checks(server)["disk"]["status"] == "ok" and (server.data_dir / "reserve").exists()
    assert server.run("echo again", sandbox_id=loud["sandbox_id"])["text"] == "again\n"


async def test_postgresql_s_full_disk_is_named_at_once_and_until_a_write_fits(postgres_url):
    store = PostgresStore(postgres_url)
    await store.open()

    async def sql(statement):
        await store.write(lambda tx: tx.connection.exec_driver_sql(statement).close())

    await sql("CREATE FUNCTION no_room() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql")
    await sql("CREATE TRIGGER no_room BEFORE INSERT ON blob_parts EXECUTE FUNCTION no_room()")
    for attempt in (blobs.Writer(store, "user-1").finish, store.check_room):
        with pytest.raises(NoRoom):
            await attempt()
    await sql("DROP TRIGGER no_room ON blob_parts")
    await store.check_room()
    await store.close()

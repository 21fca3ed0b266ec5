"""The runner on someone's own machine, with Linux's means and with those that macOS has."""

import asyncio
import os
import subprocess
from contextlib import suppress

import psutil
import pytest

from sandboxd.errors import Forbidden
from sandboxd.link import remote
from sandboxd.runner import context, main, system
from tests.runner.plane import Plane
from tests.support.links import link_pair


@pytest.fixture(params=["linux", "portable"])
async def local(request, tmp_path, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(context, "load_system", lambda isolated: system.System())
    folder = tmp_path / "code"
    (folder / ".git").mkdir(parents=True)
    (folder / "src").mkdir()
    (folder / "kept").write_text("before\n")
    monkeypatch.setattr(os, "environ", {"PATH": os.defpath, "HOME": str(tmp_path), "SANDBOXD_TOKEN": "the-user's"})
    server, runner = await link_pair()

    async def links():
        yield runner
        await runner.wait_closed()

    root = tmp_path / "root"
    settings = main.Settings(root=root, workspace=None, isolated=False, bundle=root / "bundle/v1", folders=[folder])
    task = asyncio.create_task(main.run(links(), settings))
    plane = await Plane().attach(server)
    plane.folder, plane.task = folder, task
    yield plane
    server.close()
    with suppress(asyncio.CancelledError):
        await task


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


async def test_a_thread_has_the_users_home_its_own_token_and_no_proxy(local, tmp_path):
    turn = await local.run('echo "$HOME $PWD ${HTTPS_PROXY-none} $SANDBOXD_TOKEN"', "t1", cwd=str(local.folder))
    assert turn["output"] == f"{tmp_path} {local.folder} none token-t1\n"
    assert await local.sh('echo "${SANDBOXD_TOKEN-none}"', cwd=str(local.folder)) == "none\n"


async def test_nothing_runs_outside_the_named_folders(local, tmp_path):
    (local.folder / "out").symlink_to(tmp_path)
    for cwd in [tmp_path, local.folder / "..", local.folder / "out"]:
        assert (await local.run("touch here", cwd=str(cwd)))["reason"] == "folder_not_shared"
        with pytest.raises(Forbidden):
            await local.exec("touch", "here", cwd=str(cwd))
    assert not (tmp_path / "here").exists()


async def test_stop_ends_the_threads_processes_and_nobody_elses(local):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            sibling = (await local.run("sleep 600 & echo $!"))["output"]
            thread = await local.start("(setsid sleep 600 & echo $!); env -i sleep 600 & echo $! up; wait")
            await local.says(thread, "up")
            await local.stop(thread)
            assert [alive(pid) for pid in local.output(thread).split()[:2]] == [False, False]
            assert alive(sibling)
            assert await local.busy()

            local.task.cancel()
            await asyncio.wait([local.task])
            assert not alive(sibling)
            assert alive(bystander.pid)
        finally:
            bystander.kill()


async def test_a_read_only_role_leaves_the_checkout_as_it_was(local):
    script = "cat ../kept; echo after >../kept; touch new; echo scratch >$TMPDIR/x && cat $TMPDIR/x"
    turn = await local.run(script, cwd=str(local.folder / "src"), read_only=True)
    assert "before" in turn["output"]
    assert "scratch" in turn["output"]
    assert (local.folder / "kept").read_text() == "before\n"
    assert not (local.folder / "src/new").exists()


async def test_a_process_streams_both_ways(local):
    got = []

    async def chunks():
        for _ in range(20):
            yield b"\0\xff" * 100_000

    async def keep(data):
        got.append(data)

    assert await remote.run(local.link, ["cat"], cwd=str(local.folder), stdin=chunks(), on_stdout=keep) == 0
    assert b"".join(got) == b"\0\xff" * 2_000_000

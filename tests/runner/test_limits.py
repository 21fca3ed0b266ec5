"""A sandbox at its limits."""

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture(scope="module")
def sandbox_options():
    return {"memory": "256MiB", "pids": 64, "volume": "size=48m"}


async def test_only_the_thread_that_the_kernel_killed_fails_with_oom(box):
    sibling = await box.start("echo up; until [ -e /tmp/killed ]; do sleep .05; done; exit 1")
    await box.says(sibling, "up")
    turn = await box.run("python3 -c 'x = b\"x\" * 2**30'; exit $?")
    assert turn["reason"] == "oom"
    await box.sh("touch /tmp/killed")
    assert (await box.ended(sibling))["reason"] == "exit"
    assert (await box.run("python3 -c 'x = b\"x\" * 2**30' || exit 2"))["reason"] == "oom"
    assert (await box.run("kill -9 $$"))["reason"] == "exit"


async def test_the_process_limit_is_named_and_the_thread_can_be_stopped(box):
    turn = await box.run("while true; do sleep 600 & done")
    assert turn["reason"] == "pids"
    await box.stop(turn["thread"])

    bomb = """python3 -c '
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
while True:
    try: os.fork()
    except OSError: print("full", flush=True); time.sleep(.2)'"""
    thread = await box.start(bomb)
    await box.says(thread, "full")
    assert (await box.run("true"))["reason"] == "pids"
    await box.stop(thread)
    assert not await box.busy()


async def test_a_full_disk_is_named_and_the_thread_can_be_stopped(box):
    turn = await box.run("sleep 600 & cat /dev/zero >/workspace/fill")
    assert turn["reason"] == "disk"
    assert (await box.run("seq 200000; sleep 600 &", turn["thread"]))["output"].endswith("\n200000\n")
    await box.stop(turn["thread"])
    assert "sleep 600" not in await box.commands()
    assert (await box.run("rm /workspace/fill", turn["thread"]))["status"] == "completed"


async def test_the_disk_limit_ends_a_turn_and_the_next_can_clean_up(box):
    await box.link.call("hello", {**box.hello, "disk_limit": 20 * 2**20})
    turn = await box.run("head -c 30000000 /dev/zero >/workspace/big; sleep 600")
    assert turn["reason"] == "disk"
    assert "limit of 20 MiB" in turn["detail"]
    assert (await box.link.call("status", {}))["disk_bytes"] > 30_000_000
    assert (await box.run("sleep 2.2; rm /workspace/big", turn["thread"]))["status"] == "completed"
    runaway = await box.exec("sh", "-c", "head -c 45000000 /dev/zero >big; sleep 600")
    assert runaway["exit_code"] == 137
    await box.sh("rm big")
    await box.link.call("hello", box.hello)

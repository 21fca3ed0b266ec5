"""Processes and their output, in a real container."""

import asyncio
import json

import pytest

from sandboxd.errors import Invalid
from sandboxd.link import remote
from tests.runner.plane import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_background_job_does_not_hold_its_turn_and_lives_until_the_stop(box):
    assert not await box.busy()
    turn = await box.run("sleep 601 & echo started")
    assert (turn["status"], turn["output"]) == ("completed", "started\n")
    assert "sleep 601" in await box.commands()
    assert await box.busy()
    await box.stop(turn["thread"])
    assert "sleep 601" not in await box.commands()
    assert not await box.busy()


async def test_a_background_job_may_write_after_its_turn(box):
    script = "(until [ -e /tmp/go ]; do sleep .05; done; seq 300000 && touch /tmp/wrote-{}) &"
    await box.run(script.format("thread"))
    await box.sh(script.format("exec"))
    await box.sh("touch /tmp/go; until [ -e /tmp/wrote-thread -a -e /tmp/wrote-exec ]; do sleep .05; done", timeout=30)


async def test_nothing_waits_for_a_keyboard(box):
    assert (await box.run("cat"))["status"] == "completed"
    turn = await box.run("cd $(mktemp -d) && git init -q && touch a && git add a && git commit")
    assert turn["reason"] == "exit"
    assert "empty commit message" in turn["output"]


async def test_stop_finds_what_left_its_parent_session_and_environment_and_spares_siblings(box):
    sibling = await box.start("echo up; sleep 602")
    thread = await box.start("setsid sleep 603 & (env -i setsid sleep 603 &); echo up; sleep 603")
    await box.says(sibling, "up")
    await box.says(thread, "up")
    await box.stop(thread)
    assert [line for line in await box.commands() if "sleep 603" in line] == []
    assert "sleep 602" in await box.commands()
    assert not box.log(thread, "turn.ended")
    assert (await box.run("echo again", thread))["output"] == "again\n"
    await box.stop(sibling)


async def test_stop_kills_what_ignores_sigterm(box):
    thread = await box.start("trap '' TERM; echo up; sleep 604")
    await box.says(thread, "up")
    await box.stop(thread)
    assert "sleep 604" not in await box.commands()


async def test_orphans_are_reaped(box):
    assert (await box.run("for i in $(seq 500); do (true &); done"))["status"] == "completed"

    async def no_zombie():
        return ") Z " not in await box.sh("cat /proc/[0-9]*/stat; true")

    await eventually(no_zombie)


async def test_a_long_line_and_a_million_short_ones_arrive_whole(box):
    assert (await box.run("head -c 5000000 /dev/zero | tr '\\0' x"))["output"] == "x" * 5_000_000
    turn = await box.run("seq 1000000")
    assert turn["output"] == "".join(f"{n}\n" for n in range(1, 1_000_001))
    assert len(box.log(turn["thread"], "output")) < 2000


async def test_split_and_invalid_characters(box):
    script = r"for b in '\342' '\202' '\254' '\377' '\342\200\250' '\0' z; do printf $b; sleep .02; done"
    assert (await box.run(script))["output"] == "€\ufffd\u2028\0z"


async def test_a_large_prompt_and_one_that_looks_like_an_option(box):
    text = "y" * 500_000
    assert (await box.run(f"cat <<E\n{text}\nE"))["output"] == text + "\n"
    assert (await box.run("-x 2>/dev/null; echo $?"))["output"] == "127\n"


async def test_a_flood_takes_no_memory_and_delays_no_stop_while_the_log_is_stuck(box):
    async def resident():
        return int(await box.sh("awk '/VmRSS/ {print $2}' /proc/1/status"))

    before = await resident()
    thread = await box.start("yes")
    await box.until(lambda: sum(len(e["text"]) for e in box.log(thread, "output")) > 50_000_000)
    assert (await box.run("echo sibling"))["output"] == "sibling\n"
    box.committing.clear()
    try:
        await box.sh("sleep 1")
        assert await resident() < before + 20_000
        assert int(await box.sh("du -sk /sandbox/spool | cut -f1")) < 25_000
        await box.stop(thread)
        assert "yes" not in await box.commands()
    finally:
        box.committing.set()


async def test_the_runner_is_out_of_reach(box):
    turn = await box.run(
        "pkill python; for s in 9 15 2 1 19 3; do kill -$s $PPID; done; echo x >/proc/1/fd/1; cat /proc/1/environ;"
        "echo x >>/sandbox/spool/events; touch /sandbox/bundle/x; ls -l /proc/$$/fd"
    )
    assert turn["output"].count("Permission denied") == 4
    assert "socket" not in turn["output"]
    assert await box.sh("echo alive") == "alive\n"


async def test_threads_share_a_home_and_each_has_a_hidden_environment(box):
    first = await box.run("sleep 605 & echo $HOME $! $SANDBOXD_THREAD_ID $SANDBOXD_PROJECT_ID $PWD $TRACEPARENT")
    home, pid, *rest = first["output"].split()
    assert rest == [first["thread"], "p1", "/workspace", f"00-{'a' * 32}-{1:016x}-01"]
    second = await box.run(f"touch ~/a && mv ~/a /workspace/moved && echo $HOME; cat /proc/{pid}/environ")
    assert home == second["output"].split()[0] == (await box.sh("echo $HOME")).strip() == "/sandbox/home"
    assert "Permission denied" in second["output"]
    await box.stop(first["thread"])


async def test_the_shim_is_on_the_path(box):
    assert (await box.run("command -v sandboxd"))["output"].endswith("/bin/sandboxd\n")


async def test_secrets_are_masked_across_chunks(box):
    turn = await box.run("echo $API_SECRET; printf hunter; sleep .1; echo '!' >&2; sleep .1; printf '2-xyz hunt'")
    stdout = "".join(e["text"] for e in box.log(turn["thread"], "output") if e["stream"] == "stdout")
    assert stdout == "***\n*** hunt"
    assert "hunter2" not in json.dumps([e for e in box.events if e["thread"] == turn["thread"]])

    said = []

    async def keep(data):
        said.append(data)

    script = "printf hunter; sleep .1; printf '2-xyz h'"
    assert await remote.run(box.link, ["sh", "-c", script], proxy="setup", on_stdout=keep) == 0
    assert b"".join(said) == b"*** h"


async def test_a_command_that_is_sent_again_runs_once(box):
    spec, messages = {"provider": "shell"}, [{"id": "m", "text": "echo x >>/tmp/once"}]
    command = {"id": -1, "op": "turn", "thread": "once", "turn": 1, "attempt": 1, "spec": spec, "messages": messages}
    await box.link.call("command", command)
    await box.until(lambda: any(e["thread"] == "once" and e["type"] == "turn.ended" for e in box.events))
    await box.link.call("command", command)
    await box.run("true")
    assert [e["type"] for e in box.events if e["thread"] == "once"] == [
        "message.sent",
        "message.consumed",
        "turn.ended",
    ]
    assert await box.sh("cat /tmp/once") == "x\n"


async def test_exec(box):
    result = await box.exec("sh", "-c", "cat; echo $A >&2; exit 3", stdin="in" * 100_000, env={"A": "b"})
    assert result == {"exit_code": 3, "stdout": "in" * 100_000, "stderr": "b\n", "truncated": False}
    missing = await box.exec("no-such-program")
    assert (missing["exit_code"], missing["stderr"]) == (127, "no-such-program: No such file or directory\n")
    large = await box.exec("head", "-c", "5000000", "/dev/zero")
    assert (len(large["stdout"]), large["truncated"]) == (4 * 2**20, True)
    late = await box.exec("sh", "-c", "setsid sleep 606 & echo so far; sleep 606", timeout=1)
    assert (late["exit_code"], late["stdout"]) == (124, "so far\n")
    assert "sleep 606" not in await box.commands()
    for params in [{"argv": []}, {"argv": ["a\0"]}, {"argv": ["true"], "cwd": "nowhere"}]:
        with pytest.raises(Invalid):
            await box.link.call("exec", params)


async def test_commands_leave_no_descriptor_behind(box):
    async def descriptors():
        return await box.sh("awk '/FDSize/ {print $2}' /proc/1/status")

    before = await descriptors()
    for _ in range(int(before)):
        await box.exec("true", stdin="x")
        await box.run("true")
    assert await descriptors() == before


async def test_cancelling_a_streamed_process_kills_it(box):
    started = asyncio.Event()

    async def on_stdout(data):
        started.set()

    async def endless():
        while True:
            yield b"x" * 100_000

    running = asyncio.create_task(
        remote.run(box.link, ["sh", "-c", "sleep 607 & echo up; wait"], stdin=endless(), on_stdout=on_stdout)
    )
    await started.wait()
    running.cancel()

    async def gone():
        return "sleep 607" not in await box.commands()

    await eventually(gone)

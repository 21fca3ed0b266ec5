import asyncio

import pytest

from tests.harnesses.host import Thread


@pytest.fixture
async def shell(tmp_path):
    thread = Thread(tmp_path, "t", tmp_path, "").use("shell")
    yield thread
    await thread.end()


@pytest.mark.parametrize(
    ("script", "stdout"),
    [
        ("cat; echo closed", "closed\n"),
        (r"for byte in 342 202 254 377 101 342; do printf \\$byte; sleep 0.02; done", "€\ufffdA\ufffd"),
        ("sleep 600 & head -c 5000000 /dev/zero | tr '\\0' x", "x" * 5_000_000),
        (f"# {'x' * 500_000}\ncat; echo long", "long\n"),
        ("-x 2>/dev/null; echo dash", "dash\n"),
    ],
    ids=["stdin", "bytes", "held pipe", "long script", "leading dash"],
)
async def test_output_is_whole(shell, script, stdout):
    assert (await shell.run(script)).status == "completed"
    assert shell.text("stdout") == stdout
    assert not list(shell.state.iterdir())


async def test_failures_name_the_status(shell):
    outcome = await shell.run("echo no >&2; exit 3")
    assert (outcome.reason, outcome.detail, shell.text("stderr")) == ("exit", "exit status 3", "no\n")
    assert "signal 9" in (await shell.run("kill -9 $$")).detail


async def test_nothing_is_lost_behind_a_slow_log(shell):
    emit = shell.emit

    async def slowly(type, **fields):
        await asyncio.sleep(0.02)
        await emit(type, **fields)

    shell.emit = slowly
    await shell.run("sleep 600 & seq 100000")
    assert shell.text("stdout").split() == [str(number) for number in range(1, 100_001)]


async def test_a_background_job_goes_on_writing_after_the_turn(shell):
    await shell.run("mkfifo go done; (cat go; seq 200000; echo survived > done) &")
    await shell.run("echo > go; cat done")
    assert shell.text("stdout") == "survived\n"
    assert (await shell.run("yes & sleep 0.05")).status == "completed"

"""A runner that loses its link or its life."""

import asyncio

import pytest

from tests.runner.plane import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_turn_runs_on_while_the_link_is_down(box):
    boot = box.info["boot"]
    thread = await box.start("seq 300000")
    await box.reattach()
    assert (await box.ended(thread))["output"] == "".join(f"{n}\n" for n in range(1, 300_001))
    assert box.info["boot"] == boot


async def test_a_connection_waits_for_the_next_link(box):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nheld")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        box.ports["api"] = server.sockets[0].getsockname()[1]
        fetch = "import os, urllib.request as u; print(u.urlopen(os.environ['SANDBOXD_URL']).read())"
        thread = await box.start(f'echo up; sleep .3; python3 -c "{fetch}"')
        await box.says(thread, "up")
        link = await box.runtime.connect(box.id)
        await asyncio.sleep(1)  # attached, but with no hello yet
        await box.attach(link)
        assert (await box.ended(thread))["output"] == "up\nb'held'\n"


async def test_the_spool_survives_a_restart_and_a_prompt_in_doubt_is_not_replayed(box):
    before = box.info
    box.committing.clear()
    thread = await box.start("echo once | tee -a /tmp/ran; sleep 600")

    async def spooled():
        return (await box.exec("grep", "-q", "once$", "/tmp/ran"))["exit_code"] == 0

    await eventually(spooled)
    await box.sh("sleep .2")
    await box.runtime.sleep(box.id)
    await box.runtime.start(box.spec)
    box.committing.set()
    await box.reattach()
    assert box.info["spool"] == before["spool"]
    assert box.info["boot"] != before["boot"]
    await box.says(thread, "once")

    messages = [{"id": "m", "text": "echo once >>/tmp/ran"}]
    await box.command("turn", thread, turn=1, attempt=1, spec={"provider": "shell"}, messages=messages)
    assert (await box.ended(thread))["reason"] == "sandbox_lost"
    assert await box.sh("cat /tmp/ran") == "once\n"

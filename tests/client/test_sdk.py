import asyncio
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from sandboxd import errors
from sandboxd.client import Client, Unfinished, Unreachable, WaitTimeout
from tests.support.certificates import write_certificates


@pytest.fixture(scope="module")
def sandbox(server):
    with Client(server.url, server.token) as client:
        sandbox = client.create_sandbox()
        yield sandbox
        sandbox.delete(force=True)


@pytest.fixture
def lossy(server):
    """The URL of a relay to the server that loses the first answer, after the server has acted."""
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)

    def relay():
        lost = False
        with suppress(OSError):
            while True:
                with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", server.port)) as far:
                    threading.Thread(target=copy, args=(near, far), daemon=True).start()
                    if lost:
                        copy(far, near)
                    else:
                        lost = far.recv(1)
                    near.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=relay, daemon=True).start()
    with listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("one_shot", [False, True])
def test_a_spawn_whose_answer_is_lost_starts_one_thread(server, sandbox, lossy, one_shot):
    title = f"once {one_shot}"
    with Client(lossy, server.token, one_shot=one_shot) as client:
        thread = client.spawn("true", provider="shell", sandbox_id=sandbox.id, title=title)
    assert [one["id"] for one in server.get("/threads", sandbox_id=sandbox.id)["items"] if one["title"] == title] == [
        thread.id
    ]


def test_a_command_whose_answer_is_lost_is_not_run_again(server, sandbox, lossy):
    with Client(lossy, server.token) as client, pytest.raises(Unreachable, match="may have taken effect"):
        client.post("/sandboxes/{}/exec", sandbox.id, argv=["sh", "-c", "echo ran >> /tmp/count"])
    assert sandbox.exec(["cat", "/tmp/count"]).stdout == "ran\n"


async def test_https_goes_through_the_users_proxy_and_checks_the_certificate(server, tmp_path, monkeypatch):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(write_certificates(tmp_path) / "cert.pem", tmp_path / "key.pem")
    tunnels = []

    async def copy(reader, writer):
        with closing(writer):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def proxy(reader, writer):
        tunnels.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(OSError):
            await writer.start_tls(tls)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def info():
        with Client("https://sandboxd.example.test", server.token, retry_seconds=0) as client:
            return client.get("/info")

    async with await asyncio.start_server(proxy, "127.0.0.1", 0) as listener:
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            await asyncio.to_thread(info)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await asyncio.to_thread(info))["installation"] == server.installation
    assert tunnels[-1].startswith(b"CONNECT sandboxd.example.test:443") and b"Basic bWU6cEBzcw==" in tunnels[-1]


def test_errors_are_typed(server, sandbox):
    with Client(server.url, server.token) as client:
        with pytest.raises(errors.NotFound):
            client.thread("th-nothing")
        with pytest.raises(errors.Invalid) as invalid:
            client.spawn("x", provider="cluade")
        with pytest.raises(errors.TooLarge):
            client.spawn("x" * 40_000_000, provider="shell")
        with pytest.raises(Unfinished) as unfinished:
            client.spawn("echo half; exit 3", provider="shell", sandbox_id=sandbox.id).result()
        slow = client.spawn("sleep 600", provider="shell", sandbox_id=sandbox.id)
        with pytest.raises(WaitTimeout):
            slow.wait(0.1)
        assert slow.stop().status == "stopped"
        assert len(list(client.threads(page_size=1, status="stopped"))) == len(list(client.threads(status="stopped")))
    assert (invalid.value.code, unfinished.value.code, unfinished.value.output.text) == (
        "unknown_provider",
        "exit",
        "half\n",
    )
    with Client(server.url, "wrong") as stranger, pytest.raises(errors.Unauthorized):
        stranger.get("/info")


def test_a_stream_and_a_wait_ride_out_a_crash_and_a_clean_restart(start_server):
    server = start_server()
    with Client(server.url, server.token) as client, ThreadPoolExecutor() as pool:
        steps = "for n in 1 2; do echo $n; until test -e /tmp/$n; do sleep 0.05; done; done; echo end"
        thread = client.spawn(steps, provider="shell")
        result = pool.submit(client.thread(thread.id).result, 120)
        seen = pool.submit(lambda: [event.raw for event in thread.events(until_done=True)])
        for step, end in (("1", server.kill), ("2", server.terminate)):
            server.until_output(thread.id, step)
            end()
            server.start()
            server.exec(thread.sandbox_id, f"touch /tmp/{step}")
        assert result.result() == "1\n2\nend\n"
        assert seen.result(120) == server.events(thread.id)


def test_a_part_of_a_long_output_is_exact(server):
    whole = "".join(f"é{number}\n" for number in range(1, 400_001))
    with Client(server.url, server.token) as client:
        thread = client.spawn("seq 400000 | sed s/^/é/", provider="shell").wait()
        for offset, limit in ((0, 5), (7, 20_001), (2**20 - 3, 6), (2**21, 2**19), (len(whole) - 2, 9), (2**40, 1)):
            part = thread.output(offset, limit)
            assert part.complete and part.text == whole[offset : offset + limit]
        thread.archive()


def test_the_command_line_reads_an_output_so_long_that_it_is_streamed(server):
    thread = server.run("yes 123456789 | head -c 3000000")
    assert server.cli("thread", "output", thread["id"]).stdout == "123456789\n" * 300_000
    server.archive(thread)

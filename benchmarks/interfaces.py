"""The SDK, the CLI, MCP and sandbox access, each beside the REST calls that do the same. All are already started."""

import contextlib
import io
import json
import os
import subprocess
import tarfile
import time
from functools import partial
from unittest import mock

import psutil

from benchmarks.figures import MIB, Goal, Row, within
from benchmarks.timing import interleave, rest, timed
from sandboxd import cli
from sandboxd.client import Client, access
from tests.support.server import SANDBOXD

_THIN = within(1.5)
_SIZES = {"small": 10, "1 MiB": MIB}


def _compare(rig, measure, rounds, ours, rest_call):
    rest()
    taken = interleave(rig.rounds(rounds), {"ours": partial(timed, ours), "rest": partial(timed, rest_call)}, None)
    return Row(measure, taken["ours"], "REST", taken["rest"], _THIN)


def _printed(server, sandbox_id, size, **place):
    return server.run(f"yes 123456789 | head -c {size}", sandbox_id=sandbox_id, **place)["id"]


def sdk(rig):
    """The Python SDK and the CLI."""
    server, api = rig.server, rig.server.api
    login = mock.patch.dict(os.environ, SANDBOXD_URL=server.url, SANDBOXD_TOKEN=server.token)

    def command(*argv):
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            assert not cli.main(list(argv))

    with server.sandbox() as box, Client(server.url, server.token) as client, login:
        server.await_spares()
        for label, size in _SIZES.items():
            thread, prompt = client.thread(_printed(server, box, size)), "true #".ljust(size, "x")

            def spawn(prompt=prompt):
                id = api.post("/threads", provider="shell", sandbox_id=box, prompt=prompt)["id"]
                api.get(f"/threads/{id}/wait")
                api.get(f"/threads/{id}/output")

            def sdk_spawn(prompt=prompt):
                client.spawn(prompt, provider="shell", sandbox_id=box).result()

            def events(path=f"/threads/{thread.id}/events?follow=false"):
                return [json.loads(line[6:]) for line in api.open("GET", path) if line.startswith(b"data: ")]

            output = partial(api.get, f"/threads/{thread.id}/output")
            yield _compare(rig, f"SDK spawn to result, {label}", 10, sdk_spawn, spawn)
            yield _compare(rig, f"SDK output, {label}", 30, thread.output, output)
            yield _compare(rig, f"SDK events, {label}", 30, lambda t=thread: list(t.events(follow=False)), events)
            yield _compare(rig, f"CLI output, {label}", 30, partial(command, "thread", "output", thread.id), output)


class _Stdio:
    """The least that an MCP client has to be."""

    def __init__(self, server):
        env = server.base_env | {"SANDBOXD_URL": server.url, "SANDBOXD_TOKEN": server.token}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([SANDBOXD, "mcp"], env=env, cwd=server.directory, **pipes)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.ask({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        self._send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def _send(self, message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, message):
        self._send(message)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


def _over_http(api, message):
    answer = api.open("POST", "/mcp?root=bench", message, {"Accept": "application/json, text/event-stream"}).read()
    return json.loads(answer.rpartition(b"\ndata: ")[2])


def _tool(ask, name, **arguments):
    result = ask({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
    assert not result["result"].get("isError"), result
    return result["result"]["structuredContent"]


def mcp(rig):
    """MCP tools, over standard input and output and over HTTP."""
    server, api = rig.server, rig.server.api
    with contextlib.closing(_Stdio(server)) as stdio:
        for transport, ask in {"stdio": stdio.ask, "HTTP": partial(_over_http, api)}.items():
            for label, size in _SIZES.items():
                id = _tool(ask, "spawn", provider="shell", prompt=f"yes 123456789 | head -c {size}")["thread"]["id"]
                thread = server.wait(id)
                server.await_spares()

                def same_facts(id=id, root=thread["root_id"]):
                    """A tool's result has the thread's state, one page of its text and the caller's unread notices."""
                    for path in (f"/threads/{id}", f"/threads/{id}/output?limit=20000", f"/threads/{root}/inbox"):
                        api.get(path)

                output = partial(_tool, ask, "output", id=id)
                yield _compare(rig, f"MCP output over {transport}, {label}", 30, output, same_facts)
                server.discard(thread["sandbox_id"])


def transfers(rig):
    """Streamed commands, and copies up to 1 GiB."""
    server, api = rig.server, rig.server.api
    with server.sandbox() as box, Client(server.url, server.token) as client:
        server.await_spares()

        def stream(argv):
            with access.Process(client, box, argv) as process:
                sum(len(data) for _, data in process)
            assert process.exit_code == 0

        for label, size in _SIZES.items():
            argv = ["sh", "-c", f"yes 123456789 | head -c {size}"]
            whole = partial(api.post, f"/sandboxes/{box}/exec", argv=argv)
            yield _compare(rig, f"streamed exec, {label}", 30, partial(stream, argv), whole)

        file, back, files = rig.folder / "data", rig.folder / "back", f"/sandboxes/{box}/files?path=data"
        for label, size, rounds in (("small", 10, 15), ("64 MiB", 64 * MIB, 3)):
            file.write_bytes(os.urandom(size))
            with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
                archive.add(file, "data")

            def put(body=packed.getvalue()):  # noqa: B008
                api.open("PUT", files, body, {"Content-Type": "application/x-tar"}).read()

            def get():
                with api.open("GET", files) as response, back.open("wb") as copy:
                    copy.writelines(iter(partial(response.read, MIB), b""))

            upload = partial(access.upload, client, box, str(file), "data")
            yield _compare(rig, f"cp in, {label}", rounds, upload, put)
            yield _compare(
                rig, f"cp out, {label}", rounds, partial(access.download, client, box, "data", str(back)), get
            )

        peaks = []
        for size in (64 * MIB, 1024 * MIB):
            os.truncate(file, size)
            peaks.append([_copy(server, *ends) for ends in ((file, f"{box}:data"), (f"{box}:data", back))])
            assert back.stat().st_size == size
        for way, (_, less), (seconds, more) in zip(("in", "out"), *peaks, strict=True):
            yield Row(f"cp {way}, 1 GiB", [seconds])
            yield Row("its peak memory, CLI and server", [more], "64 MiB", [less], Goal("within 1.1x", 1.1), "MiB")
        file.unlink()
        back.unlink()


def _copy(server, source, destination):
    """The seconds that `sandboxd sandbox cp` takes, and the most memory that it and the server hold together."""
    env = server.base_env | {"SANDBOXD_URL": server.url, "SANDBOXD_TOKEN": server.token}
    began, peak = time.perf_counter(), 0
    with psutil.Popen([SANDBOXD, "sandbox", "cp", source, destination], env=env) as copy:
        while copy.poll() is None:
            peak = max(peak, copy.memory_info().rss + psutil.Process(server.process.pid).memory_info().rss)
            time.sleep(0.02)
    assert copy.returncode == 0
    return time.perf_counter() - began, peak

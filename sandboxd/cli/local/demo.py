"""`sandboxd demo`: a throwaway server, and the demo's tree on it."""

import asyncio
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomlkit

from sandboxd import config, images, runtimes
from sandboxd.cli.output import terminal, transcript, views
from sandboxd.cli.output.waterfall import waterfall_lines
from sandboxd.client import Client
from sandboxd.errors import Problem, Unavailable
from sandboxd.scripted import ScriptedModel, demo

_UPSTREAMS = {"anthropic": "", "openai": "/v1", "openrouter": "/api/v1"}
_SECONDS = 300


def run(*, as_json: bool, docker_runtime: str | None) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the clean-up runs
    terminal.note(
        "The harnesses, sandbox and server are real. The model is scripted: it needs no key and spends nothing,\n"
        "and the costs below are its made-up token counts at list prices."
    )
    if not shutil.which("git"):
        raise Unavailable("missing_git", "the demo needs git; install it")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sandboxd-demo-")))
        model = stack.enter_context(ScriptedModel(demo.play))
        settings = _configure(folder, model.url, docker_runtime)
        asyncio.run(_ensure_image(config.load(settings)))
        client = stack.enter_context(_server(folder, settings))
        _run_tree(client, demo.make_repository(folder / "slugs"), as_json=as_json)


def _run_tree(client: Client, repository: str, *, as_json: bool) -> None:
    project = client.add_project(name="slugs", repo=repository)
    root = client.spawn(provider="external", title="demo", project=project.id)
    lead = client.spawn(demo.PROMPT, provider="claude", title="lead", parent_id=root.id, timeout=_SECONDS)
    if not as_json:
        _heading("The lead's log")
        printer = transcript.whole(lead.id)
        for batch in lead.event_batches(until_done=True):
            printer.print(batch)
        printer.end_line()
    answer = lead.result(_SECONDS)
    tree, trace = root.tree().raw, client.get("/threads/{}/trace", root.id)
    if as_json:
        terminal.print_json({"answer": answer, "tree": tree, "trace": trace})
    else:
        _heading("The tree")
        print("\n".join(views.tree_lines(tree)))
        _heading("The trace")
        print("\n".join(waterfall_lines(trace, shutil.get_terminal_size((120, 24)).columns)))
    if answer != demo.SUMMARY:
        raise Problem("demo_failed", f"the lead did not finish the job; it said: {answer}")


def _heading(text: str) -> None:
    print(f"\n{terminal.paint(text, 'bold')}", flush=True)


def _configure(folder: Path, model_url: str, docker_runtime: str | None) -> Path:
    key = folder / "key"
    key.write_text("not-a-real-key")
    upstreams = {name: {"base_url": model_url + path, "api_key_file": str(key)} for name, path in _UPSTREAMS.items()}
    path = folder / "config.toml"
    sandbox = {"spares": 0, **({"docker_runtime": docker_runtime} if docker_runtime else {})}
    path.write_text(tomlkit.dumps({"upstreams": upstreams, "sandbox": sandbox}))
    return path


async def _ensure_image(settings: config.Config) -> None:
    runtime = runtimes.load(settings, "demo")
    try:
        await runtime.check(settings.sandbox.image)
    except Problem as problem:
        if problem.code != "missing_image":
            raise
        terminal.note(f"Building {settings.sandbox.image}, which takes a few minutes and is done once.")
        images.build()
    finally:
        await runtime.close()


async def _remove_sandboxes(settings: config.Config, installation: str) -> None:
    runtime = runtimes.load(settings, installation)
    try:
        for id in await runtime.list():
            await runtime.remove(id)
    finally:
        await runtime.close()


@contextmanager
def _server(folder: Path, settings: Path) -> Iterator[Client]:
    data, log, token = folder / "data", folder / "server.log", secrets.token_hex(16)
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDBOXD_")}
    direct = ",".join(filter(None, ["127.0.0.1", env.get("no_proxy") or env.get("NO_PROXY")]))
    env |= {"SANDBOXD_TOKEN": token, "NO_PROXY": direct, "no_proxy": direct}
    argv = [sys.executable, "-m", "sandboxd", "serve", f"--config={settings}", f"--data-dir={data}", "--port=0"]
    with log.open("wb") as output:
        # In a session of its own, so that Ctrl-C reaches only us and things end in order.
        server = subprocess.Popen(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    installation, failed = None, False
    try:
        deadline = time.monotonic() + _SECONDS
        while not ((data / "url").exists() and (url := (data / "url").read_text().strip())):
            if server.poll() is not None or time.monotonic() > deadline:
                raise Unavailable("demo_failed", "the demo's server did not start")
            time.sleep(0.05)
        with Client(url, token) as client:
            installation = client.get("/info")["installation"]
            yield client
    except Problem:
        failed = True
        raise
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
        if failed:
            terminal.note(f"The end of the server's log:\n{log.read_text()[-4000:]}")
        if installation:
            asyncio.run(_remove_sandboxes(config.load(settings), installation))

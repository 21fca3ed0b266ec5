"""A real `sandboxd serve` in a process of its own, with a clean environment, and a thin client for it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import httpx
import pytest
import tomlkit

from tests.support.docker import free_port
from tests.support.events import checked
from tests.support.model import KEY_ENV, upstreams

SANDBOXD = str(Path(sys.executable).with_name("sandboxd"))
TOKEN = "test-admin-token"
_INHERITED = ("PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "KUBECONFIG")
SAY_TOKEN = 'echo "token=${SANDBOXD_TOKEN#sbx_}"'  # A whole one is masked.
NOTHING_AHEAD = {"spares": 0, "warm_harnesses": False}
"""The `[sandbox]` settings of a test that counts the engine's containers, or needs a cold start."""


def token_in(output):
    return "sbx_" + output.partition("token=")[2].split()[0]


def eventually(check, seconds=60, what="the condition"):
    """The first truthy result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"{what} did not hold within {seconds} s"
        time.sleep(0.05)
    return result


class Api:
    """Paths are under /v1. `get`, `post` and the like return the JSON of a 2xx answer; `http` gives raw responses."""

    def __init__(self, url, token):
        self.url, self.token = url, token
        self.http = httpx.Client(
            base_url=f"{url}/v1", headers={"Authorization": f"Bearer {token}"}, timeout=150, trust_env=False
        )

    def as_token(self, token):
        return Api(self.url, token)

    def call(self, method, path, **options):
        response = self.http.request(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def get(self, path, **params):
        return self.call("GET", path, params=params)

    def post(self, path, **body):
        return self.call("POST", path, json=body)

    def delete(self, path, **params):
        return self.call("DELETE", path, params=params)

    def refused(self, method, path, **body):
        """The problem details of a request that must fail."""
        response = self.http.request(method, path, json=body or None)
        assert response.headers["content-type"] == "application/problem+json", response.text
        return response.json()

    def spawn(self, prompt=None, provider="shell", **body):
        return self.post("/threads", prompt=prompt, provider=provider, **body)

    def thread(self, thread):
        return self.get(f"/threads/{_id(thread)}")

    def wait(self, thread, timeout=120):
        result = self.get(f"/threads/{_id(thread)}/wait", timeout=timeout)
        assert result["done"] or result["question"] or result["notices"], f"still {result['status']}: {result}"
        return result

    def output(self, thread):
        return self.get(f"/threads/{_id(thread)}/output")

    def run(self, prompt, **body):
        """Spawn and wait: the thread, with its output as `text`."""
        thread = self.wait(self.spawn(prompt, **body))
        return {**thread, "text": self.output(thread)["text"]}

    def tell(self, thread, text):
        return self.post(f"/threads/{_id(thread)}/messages", text=text)

    def stop(self, thread):
        return self.post(f"/threads/{_id(thread)}/stop")

    def archive(self, thread):
        return self.post(f"/threads/{_id(thread)}/archive")

    def children(self, thread):
        return self.get(f"/threads/{_id(thread)}/tree")["children"]

    def events(self, thread, *types):
        response = self.http.get(f"/threads/{_id(thread)}/events", params={"follow": False})
        assert response.is_success, response.text
        found = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]
        return checked([event for event in found if not types or event["type"] in types])

    def until_output(self, thread, text):
        eventually(lambda: text in self.output(thread)["text"], what=f"{text!r} in the output")

    def exec(self, sandbox, script):
        """Run a shell script in a sandbox, or in a thread's."""
        sandbox_id = sandbox if isinstance(sandbox, str) else sandbox.get("sandbox_id") or sandbox["id"]
        return self.post(f"/sandboxes/{sandbox_id}/exec", argv=["sh", "-c", script])


def _id(thread):
    return thread if isinstance(thread, str) else thread["id"]


class Server(Api):
    """`config` is the configuration file as a dict."""

    def __init__(self, directory, config=None, env=None, program=(SANDBOXD,)):
        self.directory, self.program = Path(directory), program
        self.data_dir, self.log = self.directory / "data", self.directory / "server.log"
        (self.directory / "home").mkdir(parents=True, exist_ok=True)
        self.config = {**(config or {})}
        self.base_env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.base_env |= {"HOME": str(self.directory / "home"), "LANG": "C.UTF-8"}
        self.base_env["DOCKER_CONFIG"] = os.environ.get("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
        self.env = {**self.base_env, "SANDBOXD_TOKEN": TOKEN, **(env or {})}
        self.port = free_port()
        self.process = self.installation = None
        super().__init__(f"http://127.0.0.1:{self.port}", TOKEN)

    def start(self):
        path = self.directory / "config.toml"
        path.write_text(tomlkit.dumps(self.config))
        argv = [*self.program, "serve", "--config", path, "--data-dir", self.data_dir, "--port", str(self.port)]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(argv, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        eventually(self._ready, 120, "the server's readiness")
        self.installation = self.get("/info")["installation"]
        return self

    def _ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get(f"{self.url}/readyz").is_success

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def cli(self, *args, token=None, env=None, cwd=None, input=None, timeout=150):
        env = {**self.base_env, "SANDBOXD_URL": self.url, "SANDBOXD_TOKEN": token or self.token, **(env or {})}
        argv = [*self.program, *map(str, args)]
        return subprocess.run(
            argv, env=env, cwd=cwd or self.directory, input=input or "", capture_output=True, text=True, timeout=timeout
        )

    def token_of(self, thread):
        """A shell thread's own token, by asking it."""
        self.tell(thread, SAY_TOKEN)
        return token_in(self.output(self.wait(thread))["text"])

    def containers(self, sandbox_id=None):
        with _engine() as engine:
            return engine.containers.list(all=True, filters=self._labels(sandbox_id), ignore_removed=True)

    def volumes(self, sandbox_id=None):
        with _engine() as engine:
            return engine.volumes.list(filters=self._labels(sandbox_id))

    def _labels(self, sandbox_id):
        own = [f"sandboxd.sandbox={sandbox_id}"] if sandbox_id else []
        return {"label": [f"sandboxd.installation={self.installation}", *own]}

    def close(self):
        """End the server, remove what it made, and fail if it logged a fault."""
        if self.process and self.process.poll() is None:
            self.kill()
        self.http.close()
        if self.installation:
            for find in (self.containers, self.volumes):
                for thing in find():
                    with suppress(docker.errors.APIError):
                        thing.remove(force=True)
        log = self.log.read_text()
        assert "Traceback" not in log, log[max(0, log.index("Traceback") - 300) :][:6000]


@contextmanager
def _engine():
    client = docker.from_env()
    try:
        yield client
    finally:
        client.close()


@contextmanager
def servers(tmp_path_factory, image, **sandbox):
    """Gives `start(config=None, env=None)`, and closes every server that it started. `sandbox` has their defaults."""
    started = []

    def start(config=None, env=None, **options):
        config = {**(config or {})}
        config["sandbox"] = {"image": image, **sandbox, **config.get("sandbox", {})}
        started.append(Server(tmp_path_factory.mktemp("server"), config, env, **options))
        return started[-1].start()

    try:
        yield start
    finally:
        for server in started:
            if server.process and server.process.poll() is None:
                server.kill()
        for server in started:
            server.close()


@pytest.fixture
def start_server(tmp_path_factory, sandbox_image):
    """For a test that needs its own configuration, or kills its server.

    Such a server gets its first spawn before any spare could be ready, so it starts nothing ahead unless asked to.
    """
    with servers(tmp_path_factory, sandbox_image, **NOTHING_AHEAD) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory, sandbox_image):
    """Like the shared `server`, these keep spares and start harnesses ahead, as users' servers do."""
    with servers(tmp_path_factory, sandbox_image) as start:
        yield start


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database_env(request):
    """A server's environment for an empty store of each kind."""
    if request.param == "sqlite":
        return {}
    return {"SANDBOXD_DATABASE_URL": request.getfixturevalue("postgres").create_database()}


@pytest.fixture(scope="session")
def server(tmp_path_factory, sandbox_image, session_model):
    """Shared by many tests, with the scripted model behind all three upstreams. Leave its settings unchanged."""
    with servers(tmp_path_factory, sandbox_image) as start:
        yield start({"upstreams": upstreams(session_model), "sandbox": {"max": 1000}}, KEY_ENV)

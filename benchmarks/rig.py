"""What the measurements share. Each part starts when it is first used, and all of it goes at the end."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import docker

from benchmarks.origin import Origin
from benchmarks.peers import image
from benchmarks.timing import PATIENCE, Http, until
from sandboxd.config.sandbox import SandboxConfig
from sandboxd.scripted import ScriptedModel
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import Server

IMAGE = SandboxConfig().image
DEFAULTS = SandboxConfig().model_dump(include={"spares", "warm_harnesses"})
NOTHING_AHEAD = {"spares": 0, "warm_harnesses": False}
INDEX_HOST = "index.example.test"


def spares_ready(server, setting, project=None):
    listed = server.get("/sandboxes", spares=True, limit=1000)["items"]
    spares = [each for each in listed if each["user"] is None]
    count = sum(each["project_id"] == (project and project["id"]) for each in spares)
    return count >= (min(setting, 1) if project else setting) and all(each["state"] == "ready" for each in spares)


class Sandboxd(Server):
    """A real server. `api` is the connection for timed requests."""

    def start(self):
        super().start()
        self.api = self.connect()
        return self

    def connect(self, prefix="/v1"):
        return Http(self.port, {"Authorization": f"Bearer {self.token}"}, prefix)

    def await_spares(self, project=None):
        until(lambda: spares_ready(self, self.config["sandbox"]["spares"], project))

    def discard(self, sandbox_id):
        self.delete(f"/sandboxes/{sandbox_id}", force=True)

    @contextmanager
    def sandbox(self, project=None):
        sandbox_id = self.post("/sandboxes", project=project)["id"]
        yield sandbox_id
        self.discard(sandbox_id)

    def shell(self, command, sandbox_id):
        """The output of a shell thread that must succeed."""
        thread = self.run(command, sandbox_id=sandbox_id)
        if thread["status"] != "completed":
            raise RuntimeError(f"{thread['detail']}: {thread['text'][-1000:]}")
        return thread["text"]


class Rig(ExitStack):
    def __init__(self, effort):
        super().__init__()
        self._effort = effort
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="sandboxd-bench-")))
        self.engine = self.enter_context(closing(docker.from_env(timeout=PATIENCE, max_pool_size=32)))
        self.model = self.enter_context(ScriptedModel())
        self.origin = self.enter_context(closing(Origin(self.folder / "origin")))
        self._label = f"sandboxd.bench={os.urandom(6).hex()}"
        self.callback(self._remove_containers)

    def rounds(self, usual):
        return max(1, round(usual * self._effort))

    @contextmanager
    def serve(self, sandbox=DEFAULTS, prepare=None, config=None, env=None):
        """A server whose only other settings are the addresses of the scripted model and the package index."""
        egress = {"hosts": {INDEX_HOST: "127.0.0.1"}, "allow_private": [f"{INDEX_HOST}:{self.origin.port}"]}
        config = {"sandbox": sandbox, "upstreams": upstreams(self.model), "egress": egress, **(config or {})}
        with closing(Sandboxd(tempfile.mkdtemp(dir=self.folder), config, KEY_ENV | (env or {}))) as server:
            if prepare:
                prepare(server.data_dir)
            yield server.start()

    @cached_property
    def server(self):
        return self.enter_context(self.serve())

    @cached_property
    def cold_server(self):
        return self.enter_context(self.serve(NOTHING_AHEAD))

    @cached_property
    def peers_image(self):
        image.ensure()
        with self.container("true", image=image.TAG) as source:
            self.docker("cp", f"{source}:/opt/peers/wheels", self.origin.folder)
        return image.TAG

    @cached_property
    def omnigent(self):
        from benchmarks.peers.omnigent import Omnigent

        return self.enter_context(closing(Omnigent(self)))

    def docker(self, *args):
        return subprocess.run(["docker", *args], stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout.decode()

    @property
    def docker_run(self):
        """The start of a command line for a container that will not outlive the rig."""
        return ["run", f"--label={self._label}"]

    @contextmanager
    def container(self, *command, image=IMAGE, options=("--network=none",)):
        id = self.docker(*self.docker_run, "--detach", *options, image, *command).strip()
        yield id
        self.remove(id)

    def create(self, image, command, **options):
        """As `container`, through the engine's API, and not yet started."""
        return self.engine.api.create_container(image, command, labels=dict([self._label.split("=")]), **options)["Id"]

    def remove(self, container):
        with suppress(docker.errors.NotFound):
            self.engine.api.remove_container(container, force=True)

    def memory(self, container):
        """Bytes, as `docker stats` counts them."""
        stats = self.engine.api.stats(container, stream=False, one_shot=True)["memory_stats"]
        return stats["usage"] - stats["stats"].get("total_inactive_file", stats["stats"].get("inactive_file", 0))

    def _remove_containers(self):
        for found in self.engine.api.containers(all=True, filters={"label": self._label}):
            self.remove(found["Id"])

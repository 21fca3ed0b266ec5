"""What the soak may break: the way to the engine and, on a machine of its own, the engine and two small disks."""

import asyncio
import os
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import docker
import psutil

from tests.runtimes.relay import relay
from tests.support.server import eventually

ENGINE = Path(__file__).parents[2] / "scripts/engine"


class Cable:
    """A socket in front of the engine's, whose connections can be cut."""

    def __init__(self, path, engine_url):
        self.url, self._open = f"unix://{path}", set()
        self._engine = engine_url.removeprefix("unix://")
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(asyncio.start_unix_server(self._carry, path))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _carry(self, reader, writer):
        self._open.add(writer)
        with suppress(OSError):
            await relay((reader, writer), await asyncio.open_unix_connection(self._engine))
        self._open.discard(writer)
        writer.close()

    def cut(self):
        self._loop.call_soon_threadsafe(lambda: [writer.transport.abort() for writer in list(self._open)])


class Machine:
    """Someone else's engine: only our own containers and connections may suffer."""

    disks = ()
    owns_engine = False

    def __init__(self, engine_url):
        self.engine_url = engine_url


class OwnMachine(Machine):
    owns_engine = True

    def __init__(self, state):
        # With an address at which nothing answers, the script starts a private engine in `state`.
        self._env = {**os.environ, "SANDBOXD_DEV_DIR": str(state), "DOCKER_HOST": f"unix://{state}/none"}
        self._pid = state / "docker/pid"
        self.disks = []

    def engine(self, verb):
        return subprocess.run([ENGINE, verb], env=self._env, check=True, capture_output=True, text=True).stdout.strip()

    def kill_engine(self):
        """With all that it runs, since the script that restarts it clears the state that would lead to those."""
        engine = psutil.Process(int(self._pid.read_text()))
        own = f"{self._pid.parent}/run/containerd/"
        engine.kill()
        eventually(lambda: not Path(f"/proc/{engine.pid}/exe").exists())
        for shim in psutil.process_iter(["cmdline"]):
            if any(own in word for word in shim.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):
                    for process in (*shim.children(), shim):
                        process.kill()
        self.engine("find")


@contextmanager
def _mounted(path, *source):
    path.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", *source, path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", "--quiet", path], check=False)  # A stopping engine may have done it.


def _small_disk(path, size):
    return _mounted(path, "-t", "tmpfs", "-o", f"size={size}", "soak")


@contextmanager
def own_machine(directory, image):
    """Needs root on Debian. The engine's images are kept for the next run."""
    state = Path("/var/tmp/sandboxd-soak")
    machine, usual = OwnMachine(state), os.environ.get("DOCKER_HOST")
    source = docker.from_env().images.get(image)
    with ExitStack() as stack:
        machine.disks.append(stack.enter_context(_small_disk(directory / "data", "256m")))
        # Unless its data is a mount already, the engine makes it one, which would hide the small disk.
        stack.enter_context(_mounted(state / "docker/data", "--bind", state / "docker/data"))
        machine.disks.append(stack.enter_context(_small_disk(state / "docker/data/volumes", "1g")))
        stack.callback(machine.engine, "stop")
        machine.engine_url = machine.engine("find")
        own = docker.DockerClient(machine.engine_url, timeout=900)
        if source.id not in [known.id for known in own.images.list(image)]:
            own.images.load(source.save(named=image))
        os.environ["DOCKER_HOST"] = machine.engine_url
        stack.callback(lambda: os.environ.update(DOCKER_HOST=usual) if usual else os.environ.pop("DOCKER_HOST"))
        yield machine

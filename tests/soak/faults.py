"""The faults. Each returns whether it found something to break."""

import shutil
import time
from contextlib import suppress

import docker
import requests


class Faults:
    def __init__(self, server, machine, cable, random):
        self._server, self._machine, self._cable, self._random = server, machine, cable, random
        self.weights = {"harness": 26, "runner": 16, "container": 12, "link": 28, "server": 10}
        if machine.owns_engine:
            self.weights |= {"engine": 3, "disk": 5}

    def inject(self, kind):
        with suppress(docker.errors.APIError, requests.RequestException):  # Its target went away meanwhile.
            return getattr(self, kind)()
        return False

    def _container(self):
        running = [container for container in self._server.containers() if container.status == "running"]
        return self._random.choice(running) if running else None

    def harness(self):
        """A model's harness, or the shell of a shell thread, inside one of our own containers."""
        container = self._container()
        return container and container.exec_run(["pkill", "-9", "-n", "-x", "claude|codex|pi|sh"]).exit_code == 0

    def runner(self):
        return (container := self._container()) and container.kill() is None

    def container(self):
        return (container := self._container()) and container.remove(force=True) is None

    def link(self):
        self._cable.cut()
        return True

    def server(self):
        self._server.kill()
        self._server.start()
        return True

    def engine(self):
        self._machine.kill_engine()
        return True

    def disk(self):
        filler = self._random.choice(self._machine.disks) / "filler"
        assert shutil.disk_usage(filler.parent).total <= 2**30, f"{filler.parent} is not the soak's small disk"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        time.sleep(self._random.uniform(0.5, 2))
        filler.unlink(missing_ok=True)
        return True

import json
import signal
import subprocess

import pytest

from tests.support.harnesses import logins
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import SANDBOXD, eventually


class Machine:
    """Someone's computer, with a home of its own and a real `sandboxd host`."""

    def __init__(self, server, directory, programs, model):
        self.server, self.process, self.id = server, None, None
        self.home, self.work, self.log = directory / "home", directory / "my work", directory / "host.log"
        self.work.mkdir(parents=True)
        for name, text in logins(model.url).items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{programs}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SANDBOXD_URL": server.url,
            "SANDBOXD_TOKEN": server.token,
        }

    def start(self, *options, under=()):
        with self.log.open("ab") as log:
            argv = [*under, SANDBOXD, "host", self.work, "--json", *options]
            self.process = subprocess.Popen(argv, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True)
        printed = ""
        while not printed.rstrip().endswith("}"):
            printed += (line := self.process.stdout.readline())
            assert line, self.log.read_text()
        self.facts = json.loads(printed)
        self.id = self.facts["id"]
        return self

    def sandbox(self):
        return self.server.get(f"/sandboxes/{self.id}")

    def ready(self):
        eventually(lambda: (now := self.sandbox())["state"] == "ready" and not now["reason"])
        return self

    def end(self, number=signal.SIGINT):
        self.process.send_signal(number)
        self.process.stdout.close()
        return self.process.wait(60)

    def close(self):
        if self.process:
            self.end()
            self.server.http.delete(f"/sandboxes/{self.id}")
            assert "Traceback" not in self.log.read_text(), self.log.read_text()


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    """Not the shared one: these tests restart it, and `--where local` must find no other test's machine."""
    return start_module_server({"upstreams": upstreams(session_model)}, KEY_ENV)


@pytest.fixture
def machines(server, tmp_path, harness_bin, model):
    made = []

    def make(programs=harness_bin):
        made.append(Machine(server, tmp_path.resolve() / str(len(made)), programs, model))
        return made[-1]

    yield make
    for machine in made:
        machine.close()


@pytest.fixture
def machine(machines):
    return machines().start()

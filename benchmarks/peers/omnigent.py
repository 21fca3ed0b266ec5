"""Omnigent, in a container with only loopback. `omnigent_driver` runs beside it there, and takes the times."""

import json
import subprocess
from pathlib import Path

from benchmarks.peers.plain import CLAUDE_ENV

_ROOT = Path(__file__).parents[2]


class Omnigent:
    def __init__(self, rig):
        mounts = [f"--volume={_ROOT / name}:/bench/{name}:ro" for name in ("benchmarks", "sandboxd")]
        options = ["--interactive", "--rm", "--init", "--network=none", "--env=PYTHONPATH=/bench", *mounts]
        driver = ["/opt/peers/driver/bin/python", "-m", "benchmarks.peers.omnigent_driver", json.dumps(CLAUDE_ENV)]
        command = ["docker", *rig.docker_run, *options, rig.peers_image, *driver]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.idle_memory = self._answer()

    def measure(self, name):
        print(name, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        if not (line := self._process.stdout.readline()):
            raise RuntimeError("Omnigent's driver has ended; its error is above")
        return json.loads(line)

    def close(self):
        self._process.communicate()

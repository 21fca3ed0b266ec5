import subprocess
import tempfile
from pathlib import Path

from tests.soak.machine import ENGINE, Machine
from tests.soak.run import soak


def test_a_short_soak_keeps_every_invariant(sandbox_image):
    engine_url = subprocess.run([ENGINE, "find"], check=True, capture_output=True, text=True).stdout.strip()
    with tempfile.TemporaryDirectory() as directory:  # Short, since it holds a socket.
        report = soak(Path(directory), Machine(engine_url), sandbox_image, seed=1, turns=60, faults=10, seconds=220)
    assert "10 faults" in report

"""Starts the local server so that it outlives the terminal."""

import os
import subprocess
import sys
import time
from pathlib import Path

from sandboxd.client import Client, discovery
from sandboxd.errors import Problem, Unavailable

START_SECONDS = 120


def local_client() -> Client | None:
    """A client of the data directory's server, if that answers."""
    url, stored = discovery.local()
    token = os.environ.get("SANDBOXD_TOKEN") or stored  # As the server chooses its own.
    try:
        Client(url, token, retry_seconds=0).get("/info")
    except Problem:
        return None
    return Client(url, token)


def start(log: Path) -> tuple[Client, int]:
    """Starts the server, and returns a client and the process id once it answers."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sandboxd", "serve", "--data-dir", discovery.data_dir()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if client := local_client():
            return client, process.pid
        time.sleep(0.2)
    process.terminate()
    last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
    raise Unavailable("server_start", f"the server did not start; {log} ends with:\n{last_lines}")

"""How every side is timed: in turn, on a machine that has come to rest, with the same light HTTP client."""

import http.client
import json
import time
from collections import defaultdict

import psutil

PATIENCE = 120
"""Seconds after which any one step of a measurement is given up."""


class Http:
    """One connection, kept alive. Full-featured clients cost as much as the round trips that are measured."""

    def __init__(self, port, headers=None, prefix=""):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self._headers, self._prefix = {"Content-Type": "application/json", **(headers or {})}, prefix
        self._used = time.monotonic()

    def open(self, method, path, body=None, headers=None):
        if time.monotonic() - self._used > 4:  # Some servers close a connection after five idle seconds.
            self.close()
        self._used = time.monotonic()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            self._connection.request(method, self._prefix + path, data, self._headers | (headers or {}))
            response = self._connection.getresponse()
        except OSError:
            self.close()
            raise
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {response.read()[:500]}")
        return response

    def call(self, method, path, body=None):
        return json.loads(self.open(method, path, body).read() or "null")

    def get(self, path):
        return self.call("GET", path)

    def post(self, path, **body):
        return self.call("POST", path, body)

    def close(self):
        self._connection.close()


def timed(work, *args, **kwargs):
    began = time.perf_counter()
    work(*args, **kwargs)
    return time.perf_counter() - began


def until(check, pause=0.05):
    """The first truthy result of `check`. A connection that fails counts as not yet."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            if result := check():
                return result
        except ConnectionError:
            pass
        time.sleep(pause)
    raise TimeoutError(f"{check} did not hold within {PATIENCE} s")


def rest(most=1.5):
    """Wait until the machine is quiet, so that no side pays for what another left running."""
    deadline = time.monotonic() + most
    while psutil.cpu_percent(0.1) * psutil.cpu_count() > 40 and time.monotonic() < deadline:
        pass


def interleave(rounds, sides, between=rest, warm_up=True):
    """Take one sample of each side in turn, after a first round that only warms caches."""
    samples = defaultdict(list)
    for _ in range(rounds + warm_up):
        for name, sample in sides.items():
            if between:
                between()
            samples[name].append(sample())
    return {name: taken[warm_up:] for name, taken in samples.items()}


def resident(process):
    """Bytes resident in a process and all its descendants."""
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])

"""The disposable cluster of scripts/cluster, for tests marked `cluster`."""

import contextlib
import functools
import json
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from sandboxd import images

ROOT = Path(__file__).parents[2]
NET = os.environ.get("SANDBOXD_CLUSTER_NET", "213")
NODE_IP, MACHINE_IP = f"10.{NET}.0.1", f"10.{NET}.0.2"


def run(*argv, input=None, check=True, env=None):
    result = subprocess.run(list(map(str, argv)), input=input, env=env, capture_output=True, text=True)
    assert not (check and result.returncode), f"{argv}: {result.stdout}{result.stderr}"
    return result.stdout if check else result


class Cluster:
    def __init__(self):
        exports = dict(word.split("=", 1) for word in self.script("up").split()[1:])
        self.kubeconfig = exports["KUBECONFIG"]
        self._home = tempfile.TemporaryDirectory()
        path = exports["PATH"].replace("$PATH", os.environ["PATH"])
        self.env = {"KUBECONFIG": self.kubeconfig, "PATH": path, "HOME": self._home.name}

    def script(self, *argv, **options):
        return run(ROOT / "scripts/cluster", *argv, **options)

    def kubectl(self, *argv, **options):
        return run("kubectl", *argv, env=self.env, **options)

    def helm(self, *argv, **options):
        return run("helm", *argv, env=self.env, **options)

    def apply(self, namespace, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "-n", namespace, "-f", "-", input=json.dumps(listed))

    def get(self, namespace, kinds, *options):
        return json.loads(self.kubectl("get", "-n", namespace, kinds, "-o", "json", *options))["items"]

    @contextlib.contextmanager
    def namespace(self, volumes=0):
        """A new namespace that admits only `restricted` pods."""
        name = f"test-{uuid.uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        self.kubectl("wait", "-n", name, "--for=create", "serviceaccount/default")
        if volumes:
            self.script("volumes", volumes)
        try:
            yield name
        finally:
            self.kubectl("delete", "namespace", name, "--wait=false")


@functools.cache
def running():
    made = Cluster()
    made.script("load", images.default_tag("default"))
    return made


@pytest.fixture(scope="session")
def cluster():
    return running()


def pytest_sessionfinish():
    """With SANDBOXD_KEEP_CLUSTER=1 the cluster is left running, for a look or for the next run."""
    if running.cache_info().misses and not os.environ.get("SANDBOXD_KEEP_CLUSTER"):
        run(ROOT / "scripts/cluster", "down")

"""An installed chart, and the PostgreSQL beside it."""

import contextlib
import json

import httpx

from sandboxd import images
from tests.support import postgres
from tests.support.cluster import ROOT
from tests.support.docker import find_image
from tests.support.server import Api, eventually

CHART = ROOT / "charts/sandboxd"
SERVERS = "app.kubernetes.io/component=server"


def _loaded(cluster, image):
    cluster.script("load", image)
    return image


class Release(Api):
    def __init__(self, cluster, namespace):
        self.cluster, self.namespace, self.sandboxes = cluster, namespace, f"{namespace}-sandboxes"
        # The node may have two cores.
        self.values = {
            "image": _loaded(cluster, images.default_tag("server")),
            "imagePullPolicy": "Never",
            "sandbox": {"namespace": self.sandboxes},
            "resources": {"requests": {"cpu": "100m"}},
            "config": {
                "sandbox": {"spares": 0},
                "kubernetes": {"cpu_request": 0.01, "memory_request": "128MiB"},
                "telemetry": {"log_level": "warning"},
            },
        }

    def kubectl(self, *argv, **options):
        return self.cluster.kubectl("-n", self.namespace, *argv, **options)

    def helm(self, *argv, **options):
        return self.cluster.helm(*argv, "-n", self.namespace, **options)

    def secret(self, name, **values):
        self.kubectl("create", "secret", "generic", name, *(f"--from-literal={k}={v}" for k, v in values.items()))

    def install(self, *options):
        """Install or upgrade, and return the notes."""
        return self.helm("upgrade", "--install", "sandboxd", CHART, "-f", "-", *options, input=json.dumps(self.values))

    def rolled_out(self):
        self.kubectl("rollout", "status", "deployment/sandboxd", "--timeout=300s")
        token = self.kubectl("get", "secret/sandboxd-token", "-o", "go-template={{.data.token | base64decode}}")
        address = self.kubectl("get", "service/sandboxd", "-o", "jsonpath={.spec.clusterIP}")
        super().__init__(f"http://{address}:7420", token)
        eventually(self.is_ready, what="the Service")

    def is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get(f"{self.url}/readyz", timeout=2).is_success

    def replicas(self):
        found = self.cluster.get(self.namespace, "pods", "-l", SERVERS)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def left_over(self, kinds="pods,pvc,secrets"):
        return [f"{found['kind']}/{found['metadata']['name']}" for found in self.cluster.get(self.sandboxes, kinds)]

    def log(self):
        return self.kubectl("logs", "-l", SERVERS, "--tail=-1", "--ignore-errors")

    def add_postgres(self, docker_client):
        image = _loaded(self.cluster, find_image(docker_client, *postgres.IMAGES))
        manifest = (ROOT / "tests/cluster/postgres.yaml").read_text().replace("IMAGE", image)
        self.kubectl("apply", "-f", "-", input=manifest)
        self.kubectl("rollout", "status", "statefulset/postgres", "--timeout=300s")
        self.secret("database", url="postgresql://postgres:test-password@postgres/postgres")
        self.values["database"] = {"existingSecret": "database"}


@contextlib.contextmanager
def release(cluster, volumes):
    with cluster.namespace(volumes) as namespace:
        made = Release(cluster, namespace)
        try:
            yield made
            log = made.log().replace("\\n", "\n")
            print(log)  # pytest shows it beside a failure
            assert "Traceback" not in log
        finally:
            made.helm("uninstall", "sandboxd", "--ignore-not-found")
            cluster.kubectl("delete", "namespace", made.sandboxes, "--wait=false", "--ignore-not-found")

"""A project with services, in pods."""

import pytest

from tests.services import rig
from tests.support.cluster import MACHINE_IP
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD, Api, Server, eventually
from tests.workspaces.rig import inside

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


@pytest.fixture
def server(cluster, tmp_path, session_model):
    """A server on this machine, whose sandboxes are pods."""
    with cluster.namespace(volumes=4) as namespace:
        server = Server(tmp_path / "server", env=KEY_ENV)
        Api.__init__(server, f"http://{MACHINE_IP}:{server.port}", server.token)
        server.config = {
            "server": {"host": MACHINE_IP},
            "upstreams": upstreams(session_model),
            "egress": rig.EGRESS,
            "sandbox": {"runtime": "kubernetes", **NOTHING_AHEAD},
            "kubernetes": {
                "kubeconfig": cluster.kubeconfig,
                "namespace": namespace,
                "control_url": server.url,
                "network": "open",
                "image_pull_policy": "Never",
                "cpu_request": 0.01,
            },
        }
        try:
            yield server.start()
        finally:
            server.close()


def test_an_application_with_postgresql_passes_its_tests_and_keeps_its_data(
    server, cluster, docker_client, sandbox_image, tmp_path
):
    cluster.script("load", image := rig.postgres_image(docker_client))
    thread = rig.shop_passes_its_tests(server, tmp_path, image)
    sandbox = f"/sandboxes/{thread['sandbox_id']}"
    inside(server, thread, rig.PLACE_ORDER)

    # A pod cannot restart a container, so the idle sandbox sleeps, and wakes with all that the project now has.
    server.call("PATCH", "/projects/shop", json={"add_services": {"web": rig.counter(sandbox_image)}})
    server.exec(
        thread, """.venv/bin/python -c 'import orders; orders.connect().run("COPY orders TO PROGRAM $$kill 1$$")'"""
    )
    eventually(lambda: server.get(sandbox)["state"] == "asleep", 300)
    assert inside(server, thread, "curl -sS web:8100") == "hit 1"
    assert server.get(f"{sandbox}/services/start/logs")["text"] == "migrated, with 1 orders\n"
    assert [service["state"] for service in server.get(f"{sandbox}/services")["items"]] == ["running", "running"]

    broken = {"image": sandbox_image, "command": ["sh", "-c", "echo bad setting; exit 3"], "ports": [8400]}
    server.call("PATCH", "/projects/shop", json={"services": {"db": broken, "absent": "sandboxd-absent:1"}})
    failed = server.run("true", project="shop")
    assert failed["reason"] == "service" and "ended with status 3. Its log ends:\nbad setting" in failed["detail"]
    assert "absent has an image that the cluster cannot pull" in failed["detail"]

    server.delete(sandbox, force=True)
    eventually(lambda: not cluster.get(server.config["kubernetes"]["namespace"], "pods,pvc,secrets"), 300)

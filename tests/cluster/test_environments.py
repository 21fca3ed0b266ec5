"""On a cluster, an environment is unpacked from the database."""

from urllib.parse import urlsplit

import pytest

from tests.cluster.enforcer import enforcing
from tests.cluster.forwarder import Forwarder
from tests.cluster.release import release
from tests.environments.rig import MARK
from tests.support.cluster import MACHINE_IP

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


def test_set_up_runs_once_and_each_pod_unpacks_what_it_made(cluster, gitea):
    repo = gitea.repo(gitea.user(), files={"README": "one\n"})
    gitea_address = ("127.0.0.1", urlsplit(gitea.url).port)
    with Forwarder(MACHINE_IP, gitea_address) as forwarder, enforcing(cluster), release(cluster, volumes=6) as chart:
        host = f"http://{MACHINE_IP}:{forwarder.port}"
        chart.secret("keys", github=repo.owner.token)
        chart.values["keys"] = {"github": {"existingSecret": "keys", "key": "github"}}
        chart.values["config"]["github"] = {"url": host}
        chart.install()
        chart.rolled_out()
        setup = f"{MARK}; echo base > installed; export MODE=prepared"
        chart.post("/projects", name="shop", repo=f"{host}/{repo.full_name}.git", setup=setup)
        look = "cat ~/runs installed; echo $MODE; echo mine > installed"
        first, second, third = (chart.run(look, project="shop") for _ in range(3))
        assert first["text"].split()[1:] == ["base", "prepared"] and first["text"] == second["text"] == third["text"]
        assert chart.get("/projects/shop")["environment"] == "ready"

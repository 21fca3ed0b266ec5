"""What only the Kubernetes runtime has: its pods, the names of its failures, its watch and its canary."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from sandboxd.errors import Unavailable
from sandboxd.runtimes.kubernetes import watch
from sandboxd.runtimes.kubernetes.pods import Pods
from tests.cluster.enforcer import enforcing
from tests.cluster.forwarder import Forwarder
from tests.runtimes.sites import kubernetes
from tests.runtimes.sites.base import failure, new_id, until, up
from tests.runtimes.test_any_image import MACHINE
from tests.support.cluster import MACHINE_IP, NODE_IP

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(600)]


@pytest.fixture
async def site():
    async with kubernetes.site() as site:
        yield site


async def configure(site, **settings):
    site.settings |= settings
    await site.restart()


def only(site, kind):
    (found,) = site.cluster.get(site.namespace, kind)
    return found


def quota(site, **hard):
    spec = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    site.cluster.apply(site.namespace, spec)
    site.cluster.kubectl("wait", "-n", site.namespace, "quota/q", "--for=jsonpath={.status.used}")


async def test_a_pod_has_its_template_and_marks_and_nothing_of_the_cluster(site):
    container = {"name": "sandbox", "env": [{"name": "TEAM", "value": "blue"}]}
    labels = {"team": "blue", "sandboxd.sandbox": "mine"}
    await configure(site, pod_template={"metadata": {"labels": labels}, "spec": {"containers": [container]}})
    link = await up(site, id := new_id())
    script = "echo $TEAM; ls /var/run/secrets"
    result = await link.call("exec", {"argv": ["sh", "-c", script]})
    assert result["stdout"] == "blue\n" and "No such file" in result["stderr"]

    ours = {"sandboxd.sandbox": id, "sandboxd.installation": site.installation}
    assert only(site, "pvc")["metadata"]["labels"] == ours
    assert only(site, "pods")["metadata"]["labels"] == {"team": "blue", **ours}
    assert f"credential-of-{id}" not in json.dumps(only(site, "pods"))
    for busy, marks in ((True, ["false", "true"]), (False, ["true"])):
        await site.runtime.mark_busy(id, busy)
        assert list(only(site, "pods")["metadata"]["annotations"].values()) == marks

    await site.runtime.remove(id)

    async def nothing_left():
        return not await site.kubectl("get", "pods,pvc,secrets", "-o", "name")

    await until(nothing_left)


async def test_a_full_quota_is_a_wait_in_line(site):
    quota(site, pods="1")
    await up(site, first := new_id())
    error = await failure(site.start(second := new_id()))
    assert error.code == "capacity" and error.message.startswith("quota: exceeded quota")
    await site.runtime.sleep(first)

    async def admitted():
        return not isinstance((await asyncio.gather(up(site, second), return_exceptions=True))[0], Unavailable)

    await until(admitted)


async def test_no_room_is_a_wait_in_line_until_its_deadline(site):
    await configure(site, pod_template={"spec": {"nodeSelector": {"pool": "absent"}}})
    error = await failure(up(site, id := new_id()))
    assert error.code == "capacity" and error.message.startswith("unschedulable: 0/1 nodes")
    assert (await site.runtime.observe(id)).reason == "unschedulable"
    await configure(site, schedule_timeout_seconds=1)
    assert (await failure(up(site, id))).code == "unschedulable"


@pytest.mark.parametrize(
    ("settings", "image", "code", "words"),
    [
        ({}, "sandboxd-absent:1", "image_pull", "sandboxd-absent:1"),
        ({}, "Not An Image", "image_pull", "Not An Image"),
        ({}, "localhost/pause:1", "bad_image", "no shell"),
        ({"storage_class": "fast"}, None, "storage_class", "no storage class 'fast'; set the chart's storageClass"),
        ({"runtime_class": "gvisor"}, None, "cluster_refused", 'RuntimeClass "gvisor" not found'),
        ({"pod_template": {"spec": {"hostPID": True}}}, None, "cluster_refused", "violates PodSecurity"),
        ({"pod_template": {"spec": {"toleration": []}}}, None, "cluster_refused", 'unknown field "spec.toleration"'),
        ({"namespace": "absent"}, None, "cluster_refused", 'namespaces "absent" not found'),
    ],
)
async def test_a_pod_that_cannot_start_says_why(site, settings, image, code, words):
    await configure(site, **settings)
    site.image = image or site.image
    error = await failure(up(site, new_id()))
    assert error.code == code and words in error.message


async def test_a_bare_image_runs_from_a_copy_of_the_toolbox(site, bare_image):
    subprocess.run([Path(__file__).parents[2] / "scripts/cluster", "load", bare_image], check=True)
    site.image = bare_image
    link = await up(site, new_id())
    script = f"{MACHINE} claude --version; codex --version; pi --version; touch ~/kept; ln ~/kept .; ls /workspace"
    result = await link.call("exec", {"argv": ["sh", "-c", script]})
    assert result["exit_code"] == 0 and result["stdout"].split()[-1] == "kept", result


async def test_a_pod_that_hangs_in_starting_gives_the_clusters_last_warning(site):
    name = f"absent-{new_id()}"
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": "absent"}
    site.cluster.apply(site.namespace, kind)
    await configure(site, runtime_class=name, start_timeout_seconds=10)
    error = await failure(up(site, new_id()))
    assert error.code == "start_timeout" and 'no runtime for "absent"' in error.message


async def test_an_eviction_is_named_after_the_pod_is_gone(site):
    link = await up(site, id := new_id())
    name = only(site, "pods")["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    path = f"/api/v1/namespaces/{site.namespace}/pods/{name}/eviction"
    await site.kubectl("create", "--raw", path, "-f", "-", input=eviction)
    await link.wait_closed()
    await site.kubectl("wait", "--for=delete", f"pod/{name}")
    assert (await failure(site.runtime.connect(id))).code == "sandbox_lost"
    seen = await site.runtime.observe(id)
    assert (seen.state, seen.reason, seen.has_volume) == ("missing", "evicted", True)
    await up(site, id)
    assert (await site.runtime.observe(id)).reason is None


async def test_a_pod_that_the_kernel_kills_whole_is_oom_and_is_replaced(site):
    hog = {"name": "sandbox", "command": ["python3", "-c", "b'x' * 2**30"]}
    await configure(site, pod_template={"spec": {"containers": [hog]}})
    error = await failure(up(site, id := new_id()))
    assert error.code == "sandbox_lost" and "out of memory" in error.message
    assert (await site.runtime.observe(id)).reason == "oom"
    await configure(site, pod_template={})
    await up(site, id)


async def test_no_second_pod_starts_while_the_first_may_still_run(site, monkeypatch):
    monkeypatch.setattr("sandboxd.runtimes.kubernetes.pods._LEAVING_SECONDS", 1)
    await up(site, id := new_id())
    first = only(site, "pods")["metadata"]
    await site.kubectl("patch", "pod", first["name"], "-p", '{"metadata": {"finalizers": ["example.test/hold"]}}')
    await site.runtime.sleep(id)
    error = await failure(site.start(id))
    assert error.code == "capacity" and "still ending on node" in error.message
    assert only(site, "pods")["metadata"]["uid"] == first["uid"]
    monkeypatch.undo()
    await site.kubectl("patch", "pod", first["name"], "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    await up(site, id)


def kubeconfig_through(cluster, port, folder):
    config = yaml.safe_load(Path(cluster.kubeconfig).read_text())
    config["clusters"][0]["cluster"] |= {"server": f"https://127.0.0.1:{port}", "tls-server-name": NODE_IP}
    (path := folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return path


@pytest.mark.parametrize("fault", ["expiry", "stall"])
async def test_the_watch_recovers(site, monkeypatch, tmp_path, fault):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 2)
    await site.start(new_id())
    name = only(site, "pods")["metadata"]["name"]
    await site.kubectl("wait", "--for=condition=Ready", f"pod/{name}")
    with Forwarder("127.0.0.1", (NODE_IP, 6443)) as forwarder:
        settings = {"kubeconfig": kubeconfig_through(site.cluster, forwarder.port, tmp_path)}
        pods = Pods(site.runtime._config.kubernetes.model_copy(update=settings), site.installation)
        versions, present = [], pods.watch._present_version

        async def version():
            versions.append("1" if fault == "expiry" and not versions else await present())
            return versions[-1]

        monkeypatch.setattr(pods.watch, "_present_version", version)
        async with asyncio.timeout(60):
            with pods.watch.following(name) as changed:
                await changed.wait()
                if fault == "stall":
                    forwarder.stall()
                await until(lambda: asyncio.sleep(0, len(versions) > 1))
                changed.clear()
                await site.kubectl("annotate", "pod", name, "seen=yes")
                await changed.wait()
        await pods.close()


async def test_where_the_policy_is_ignored_no_sandbox_starts(site):
    allow_only_the_server(site)
    await configure(site, network="isolated")
    error = await failure(site.start(new_id()))
    assert error.code == "network_policy" and "network=open" in error.message
    assert (await failure(site.runtime.check(site.image))).code == "network_policy"
    assert await site.runtime.list() == {}


async def test_where_the_policy_is_enforced_a_sandbox_starts(site):
    allow_only_the_server(site)
    await configure(site, network="isolated")
    with enforcing(site.cluster):
        await up(site, new_id())
    await site.kubectl("wait", "--for=delete", "pods", "-l", "sandboxd.canary", check=False)
    assert "sandboxd.sandbox" in only(site, "pods")["metadata"]["labels"]


async def test_a_pod_that_loses_its_policy_is_cut_off_though_the_canary_passed(site):
    allow_only_the_server(site)
    await configure(site, network="isolated")
    with enforcing(site.cluster):
        link = await up(site, id := new_id())
        await site.runtime.require_isolation(id, link)
    await link.wait_closed()
    assert link.why_closed == "its pod reached the network"
    link = await site.runtime.connect(id)
    link.serve({}, {})
    assert (await failure(site.runtime.require_isolation(id, link))).code == "network_policy"

    link = await up(site, other := new_id())  # The canary's verdict still stands.
    assert (await failure(site.runtime.require_isolation(other, link))).code == "network_policy"


async def test_a_network_that_blocks_everything_does_not_pass_for_enforcement(site):
    allow_only_the_server(site, port=1)
    await configure(site, network="isolated")
    with enforcing(site.cluster):
        error = await failure(site.start(new_id()))
    assert error.code == "control_unreachable"


def allow_only_the_server(site, port=None):
    port = port or int(site.settings["control_url"].rpartition(":")[2])
    rule = {"to": [{"ipBlock": {"cidr": f"{MACHINE_IP}/32"}}], "ports": [{"port": port}]}
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "p"}, "spec": spec}
    site.cluster.apply(site.namespace, policy)

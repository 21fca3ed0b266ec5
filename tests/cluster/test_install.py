"""The chart with its defaults: one replica on SQLite."""

import pytest

from tests.cluster.enforcer import enforcing
from tests.cluster.release import release
from tests.support.certificates import write_certificates
from tests.support.cluster import NODE_IP
from tests.support.server import eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]


@pytest.fixture
def chart(cluster):
    with release(cluster, volumes=5) as made:
        yield made


def helm_test(chart):
    result = chart.helm("test", "sandboxd", "--logs", check=False)
    return result.returncode, result.stdout + result.stderr


def test_helm_test_names_a_missing_storage_class(chart):
    chart.values["storageClass"] = "fast"
    chart.install()
    code, said = helm_test(chart)
    assert code and "no storage class 'fast'; set the chart's storageClass" in said and "one of local" in said


def test_deleting_the_policy_ends_a_running_thread_and_keeps_its_files(chart, cluster):
    with enforcing(cluster):
        chart.install()
        chart.rolled_out()
        thread = chart.spawn("echo kept > file; echo up; sleep 600")
        eventually(lambda: chart.output(thread)["text"], 300)
        cluster.kubectl("delete", "-n", chart.sandboxes, "networkpolicies", "--all")
        assert chart.wait(thread)["reason"] == "network_policy"
        assert not chart.left_over("pods")
        chart.tell(thread, "true")
        assert chart.wait(thread)["reason"] == "network_policy"
        assert len(chart.events(thread, "turn.started")) == 1

        chart.install()
        chart.tell(thread, "cat file")
        assert chart.output(chart.wait(thread))["text"] == "kept\n"


def test_an_ignored_policy_is_named_and_stops_threads_until_the_network_is_opened(chart):
    assert "helm test" in chart.install()
    chart.rolled_out()
    thread = chart.spawn("echo hello")
    code, said = helm_test(chart)
    assert code and "NetworkPolicy should block" in said and "network=open" in said
    assert chart.wait(thread)["reason"] == "network_policy"
    assert chart.refused("POST", "/threads", provider="shell", prompt="true")["code"] == "network_policy"
    eventually(lambda: not chart.left_over(), what="an empty namespace")

    chart.values["network"] = "open"
    assert "WARNING" in chart.install()
    chart.rolled_out()
    assert chart.run("echo hello")["text"] == "hello\n"


def test_a_workspace_survives_sleep_eviction_and_reinstalling(chart, cluster, tmp_path):
    authority = write_certificates(tmp_path) / "ca.pem"
    chart.kubectl("create", "configmap", "company", f"--from-file=ca.crt={authority}")
    chart.values["caBundle"] = {"existingConfigMap": "company"}
    chart.values["config"]["sandbox"]["sleep_after_seconds"] = 6
    with enforcing(cluster):
        chart.install()
        chart.rolled_out()
        code, said = helm_test(chart)
        assert code == 0 and "network policy: enforced" in said and "storage class: local" in said
        trusted = chart.kubectl("exec", "deployment/sandboxd", "--", "cat", "/etc/ssl/certs/ca-certificates.crt")
        assert trusted.endswith(authority.read_text()) and trusted.count("BEGIN CERTIFICATE") > 50

        thread = chart.run("echo kept >file")
        reach = f"curl --noproxy '*' -sk -m 2 https://{NODE_IP}:6443/ >/dev/null; echo $?"
        eventually(lambda: chart.exec(thread, reach)["stdout"] == "28\n", what="a timeout towards the API server")
        eventually(lambda: not chart.left_over("pods"), what="sleep")

        chart.tell(thread, "cat file; sleep 600")
        chart.until_output(thread, "kept")
        cluster.kubectl("drain", "node", "--force", "--pod-selector", "sandboxd.sandbox")
        cluster.kubectl("uncordon", "node")
        assert chart.wait(thread)["reason"] == "evicted"

        chart.tell(thread, "cat file; sleep 600 &")
        assert chart.wait(thread)["status"] == "completed"
        token = chart.token
        chart.helm("uninstall", "sandboxd", "--wait")
        assert len(chart.left_over("pods,pvc,networkpolicies")) == 3
        chart.install()
        chart.rolled_out()
        assert chart.token == token
        # The Service has a new address, so the old pod is replaced; a turn sent before then is lost with it.
        eventually(
            lambda: chart.http.post(f"/sandboxes/{thread['sandbox_id']}/exec", json={"argv": ["true"]}).is_success, 120
        )
        chart.tell(thread, "cat file")
        assert chart.output(chart.wait(thread))["text"] == "kept\n"


def test_a_spare_is_used_and_what_does_not_fit_waits_and_says_why(chart):
    chart.values["network"] = "open"
    chart.values["sandbox"]["quota"] = {"pods": 1}
    chart.values["config"]["sandbox"]["spares"] = 1
    chart.install()
    chart.rolled_out()
    (spare,) = eventually(lambda: chart.left_over("pods"), what="a spare")
    chart.cluster.kubectl("wait", "-n", chart.sandboxes, spare, "--for=condition=Ready", "--timeout=120s")
    first = chart.run("true")
    assert first["sandbox_id"] in spare

    second = chart.spawn("echo at last")
    eventually(lambda: "exceeded quota" in (chart.thread(second)["waiting"] or ""), what="the quota's name")
    chart.archive(first)
    assert chart.output(chart.wait(second))["text"] == "at last\n"


def test_a_missing_image_fails_its_thread_and_leaves_nothing(chart):
    chart.values["sandbox"]["image"] = "sandboxd-absent:1"
    chart.install()
    chart.rolled_out()
    thread = chart.run("true")
    assert thread["reason"] == "image_pull" and "sandboxd-absent:1" in thread["detail"]
    eventually(lambda: not chart.left_over(), what="an empty namespace")


def test_the_servers_account_can_do_little(chart):
    chart.values["replicas"] = 0
    chart.install()
    account = f"--as=system:serviceaccount:{chart.namespace}:sandboxd"

    def can(namespace, *what):
        return chart.cluster.kubectl("auth", "can-i", account, "-n", namespace, *what, check=False).stdout == "yes\n"

    assert can(chart.sandboxes, "create", "pods")
    assert not any(can(chart.sandboxes, verb, "secrets") for verb in ("get", "list", "watch", "patch"))
    assert not can(chart.sandboxes, "create", "pods", "--subresource=exec")
    assert not can(chart.sandboxes, "delete", "networkpolicies")
    assert not can(chart.namespace, "get", "pods")

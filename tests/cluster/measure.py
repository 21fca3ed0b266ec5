"""Figures for sizing a cluster: `scripts/setup cluster && scripts/run python -m tests.cluster.measure`."""

import json
import os
import statistics
import time

import docker

from sandboxd.scripted import Say, ScriptedModel, script
from tests.cluster.release import release
from tests.support import cluster as clusters
from tests.support.model import KEYS, upstreams
from tests.support.server import eventually

SANDBOXES = 20
# The kubelet samples memory about this often.
SAMPLING_SECONDS = 20


def memory(chart, namespace, prefix=""):
    """The working set of each pod, in MiB."""
    summary = json.loads(chart.cluster.kubectl("get", "--raw", "/api/v1/nodes/node/proxy/stats/summary"))
    pods = [pod for pod in summary["pods"] if pod["podRef"]["namespace"] == namespace]
    return [round(pod["memory"]["workingSetBytes"] / 2**20) for pod in pods if pod["podRef"]["name"].startswith(prefix)]


def timed(action):
    began = time.monotonic()
    result = action()
    return time.monotonic() - began, result


def measure(chart):
    def replicas(when):
        time.sleep(SAMPLING_SECONDS)
        print(f"replicas, {when}: {memory(chart, chart.namespace, 'sandboxd')} MiB")

    replicas("idle")
    seconds, threads = zip(*(timed(lambda: chart.run("true")) for _ in range(SANDBOXES)), strict=True)
    print(f"new sandbox to first result: median {statistics.median(seconds):.1f} s")
    replicas(f"{SANDBOXES} sandboxes awake")
    print(f"idle sandbox: median {statistics.median(memory(chart, chart.sandboxes))} MiB")

    hosts = dict(zip(("claude", "codex", "pi"), threads, strict=False))
    for harness, host in hosts.items():
        assert chart.run(script(Say("done")), provider=harness, sandbox_id=host["sandbox_id"])["text"] == "done"
    replicas("after model calls")
    for harness, host in hosts.items():
        print(f"sandbox with {harness}, after one turn: {memory(chart, chart.sandboxes, host['sandbox_id'])} MiB")
    count = "SELECT count(*) FROM pg_stat_activity WHERE client_addr IS NOT NULL"
    print("database connections:", chart.kubectl("exec", "postgres-0", "--", "psql", "-U", "postgres", "-Atc", count))

    chart.values["config"]["sandbox"]["sleep_after_seconds"] = 10
    chart.install()
    chart.rolled_out()
    eventually(lambda: not chart.left_over("pods"), 300)
    seconds = [timed(lambda t=thread: (chart.tell(t, "true"), chart.wait(t)))[0] for thread in threads]
    print(f"sleeping sandbox to first result: median {statistics.median(seconds):.1f} s")
    print(f"load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


def main():
    with ScriptedModel(host=clusters.MACHINE_IP) as model, release(clusters.running(), SANDBOXES + 1) as chart:
        chart.add_postgres(docker.from_env())
        chart.secret("keys", **KEYS)
        keys = {name: {"existingSecret": "keys", "key": name} for name in KEYS}
        chart.values |= {"replicas": 2, "network": "open", "keys": keys}
        chart.values["config"]["upstreams"] = {
            name: {"base_url": u["base_url"]} for name, u in upstreams(model).items()
        }
        chart.values["config"]["sandbox"]["warm_harnesses"] = False
        chart.install()
        chart.rolled_out()
        measure(chart)


if __name__ == "__main__":
    try:
        main()
    finally:
        clusters.pytest_sessionfinish()

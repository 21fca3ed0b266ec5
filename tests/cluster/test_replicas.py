"""The chart with two replicas and PostgreSQL, under an enforced policy."""

import shlex
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from sandboxd.client import Client
from sandboxd.scripted import Run, Say, ScriptedModel, demo, script
from tests.cluster.enforcer import enforcing
from tests.cluster.forwarder import Forwarder
from tests.cluster.release import SERVERS, release
from tests.support.cluster import MACHINE_IP
from tests.support.model import KEYS, upstreams
from tests.support.server import Api, eventually

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1200)]

TREES = 20
HARNESSES = ("claude", "codex", "pi")
COUNT = 'n=0; until [ -e /workspace/end ]; do n=$((n + 1)); echo $n; sleep 0.5; done; echo "last $n"'
SHORT = "for n in 1 2 3 4 5; do echo $n; sleep 0.4; done"
LEAD = f"""set -e
until [ -e end ]; do sandboxd thread spawn --provider shell --title short --prompt {shlex.quote(SHORT)}; sleep 8; done
"""


@pytest.fixture(scope="module")
def remote(gitea):
    """The demo's repository, private, at an address that pods reach."""
    repo = gitea.repo(gitea.user(), files=demo.FILES)
    with Forwarder(MACHINE_IP, ("127.0.0.1", urlsplit(gitea.url).port)) as forwarder:
        yield f"http://{MACHINE_IP}:{forwarder.port}", repo


@pytest.fixture(scope="module")
def chart(cluster, docker_client, remote):
    host, repo = remote
    with ScriptedModel(demo.play, host=MACHINE_IP) as model, enforcing(cluster), release(cluster, TREES + 6) as made:
        made.model = model
        made.add_postgres(docker_client)
        made.secret("keys", **KEYS, github=repo.owner.token)
        made.values["replicas"] = 2
        made.values["keys"] = {name: {"existingSecret": "keys", "key": name} for name in [*KEYS, "github"]}
        made.values["config"] |= {
            "upstreams": {name: {"base_url": upstream["base_url"]} for name, upstream in upstreams(model).items()},
            "github": {"url": host},
        }
        made.install()
        made.rolled_out()
        yield made


def flatten(tree):
    return [tree, *(thread for child in tree["children"] for thread in flatten(child))]


def test_the_demo_tree_runs_on_the_real_harnesses(chart, remote):
    host, repo = remote
    chart.post("/projects", name="slugs", repo=f"{host}/{repo.full_name}.git")
    root = chart.spawn(provider="external")
    lead = chart.wait(chart.spawn(demo.PROMPT, "claude", parent_id=root["id"], project="slugs"), 140)
    assert chart.output(lead)["text"].endswith(demo.SUMMARY)
    children = chart.children(lead)
    assert {child["provider"]: child["status"] for child in children} == {"codex": "completed", "pi": "completed"}
    assert sorted(event["child_id"] for event in chart.events(lead, "notice")) == sorted(c["id"] for c in children)
    assert all(thread["usage"]["cost_usd"] > 0 for thread in [lead, *children])

    # Only one of them holds the sandbox's link.
    for pod in chart.replicas():
        replica = Api(f"http://{pod['status']['podIP']}:7420", chart.token)
        assert replica.exec(lead, "git status --short")["stdout"] == "?? USAGE.md\n?? slugs.py\n"
    shown = chart.cluster.kubectl("get", "-n", chart.sandboxes, "pods", "-o", "yaml")
    assert not any(key in shown for key in [*KEYS.values(), repo.owner.token, chart.token])
    chart.archive(root)
    eventually(lambda: not chart.left_over(), 120, "an empty namespace")


def test_a_replica_that_shuts_down_first_finishes_its_commands_and_model_calls(chart):
    def listens(replica):
        try:
            return httpx.get(f"{replica.url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    agent, shell = chart.spawn(script(Say("A whole reply.", stall="drain")), "pi"), chart.run("true")
    chart.model.wait_stalled("drain")
    replicas = [Api(f"http://{pod['status']['podIP']}:7420", chart.token) for pod in chart.replicas()]
    with ThreadPoolExecutor() as pool:
        # One of the two borrows the other's link.
        commands = [pool.submit(replica.exec, shell, "mktemp -p .; sleep 15") for replica in replicas]
        eventually(lambda: chart.exec(shell, "ls")["stdout"].count("tmp.") == 2)
        chart.kubectl("delete", "pods", "-l", SERVERS, "--wait=false")
        eventually(lambda: not any(map(listens, replicas)))
        chart.model.release("drain")
        assert [command.result()["exit_code"] for command in commands] == [0, 0]
    chart.rolled_out()
    assert chart.output(chart.wait(agent))["text"] == "A whole reply."
    assert [call["cut"] for call in chart.events(agent, "model.call")] == [False]
    for thread in (agent, shell):
        chart.archive(thread)


def kill_a_replica(chart):
    victim = chart.replicas()[0]
    container = victim["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    chart.cluster.script(
        "exec", "ctr", "--namespace", "k8s.io", "tasks", "kill", "--all", "--signal", "KILL", container
    )
    restarted = "--for=jsonpath={.status.containerStatuses[0].restartCount}=1"
    chart.kubectl("wait", f"pod/{victim['metadata']['name']}", restarted, "--timeout=120s")


def upgrade(chart):
    before = {pod["metadata"]["name"] for pod in chart.replicas()}
    chart.values["podAnnotations"] = {"example.test/release": "next"}
    chart.install()
    chart.rolled_out()
    chart.kubectl("wait", "--for=delete", *(f"pod/{name}" for name in before), "--timeout=120s")


def restart_postgres(chart):
    chart.kubectl("delete", "pod/postgres-0")
    chart.kubectl("wait", "--for=create", "pod/postgres-0")
    chart.kubectl("wait", "--for=condition=Ready", "pod/postgres-0", "--timeout=120s")


def test_20_trees_lose_nothing_to_a_kill_an_upgrade_and_a_database_restart(chart):
    roots = [chart.spawn(provider="external") for _ in range(TREES)]
    leads = [chart.spawn(LEAD, parent_id=root["id"], title="lead") for root in roots]
    counters = [chart.spawn(COUNT, parent_id=lead["id"], title="counter") for lead in leads]
    task = script(Run("until [ -e /workspace/end ]; do sleep 1; done"), Say("It has ended."))
    agents = [chart.spawn(task, name, parent_id=lead["id"]) for name, lead in zip(HARNESSES, leads, strict=False)]

    def everything_moves():
        """Each tree logs more, and starts and finishes another child."""
        chart.rolled_out()
        before = [len(chart.events(lead, "notice")) for lead in leads]
        for lead, count in zip(leads, before, strict=True):
            eventually(lambda: len(chart.events(lead, "notice")) > count, 240, f"a notice in {lead['id']}")  # noqa: B023

    everything_moves()
    for agent in agents:
        eventually(lambda: chart.events(agent, "tool.started"), 120)  # noqa: B023

    def follow(thread):
        path, client = "/threads/{}/events", Client(chart.url, chart.token)
        return [event for batch in client.batches(path, thread["id"], until="done") for event in batch]

    pool = ThreadPoolExecutor(TREES)
    followed = [pool.submit(follow, counter) for counter in counters]
    pool.shutdown(wait=False)
    for disturb in (kill_a_replica, upgrade, restart_postgres):
        disturb(chart)
        everything_moves()
    for lead in leads:
        assert chart.exec(lead, "touch end")["exit_code"] == 0

    for root, lead, counter, stream in zip(roots, leads, counters, followed, strict=True):
        chart.wait(lead)
        *numbers, last = chart.output(counter)["text"].splitlines()
        assert numbers == [str(n + 1) for n in range(int(last.removeprefix("last ")))]
        assert stream.result(60) == chart.events(counter)
        threads = flatten(chart.get(f"/threads/{root['id']}/tree"))
        shorts = [thread for thread in threads if thread["title"] == "short"]
        spawned = [line for line in chart.output(lead)["text"].splitlines() if line.startswith("th-")]
        assert sorted(spawned) == sorted(thread["id"] for thread in shorts)
        assert all(chart.output(thread)["text"] == "1\n2\n3\n4\n5\n" for thread in shorts)
        for thread in threads:
            events = chart.events(thread)
            assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
            settled = [(event["turn"], event["status"]) for event in events if event["type"] == "turn.settled"]
            assert settled == ([] if thread["id"] == root["id"] else [(1, "completed")]), events[-3:]
            notices = Counter(event["child_id"] for event in events if event["type"] == "notice")
            assert notices == {child["id"]: 1 for child in thread["children"]}
    assert [chart.output(agent)["text"] for agent in agents] == ["It has ended."] * len(agents)

    with ThreadPoolExecutor(TREES) as pool:
        list(pool.map(chart.archive, roots))
    eventually(lambda: not chart.left_over(), 180, "an empty namespace")


def test_a_restored_backup_goes_on_with_the_workspaces_as_they_are(chart):
    def in_postgres(command):
        chart.kubectl("exec", "postgres-0", "--", "sh", "-ec", command)

    known = chart.run("echo one >file")
    in_postgres("pg_dump -U postgres --format custom --file /tmp/backup")
    chart.tell(known, "echo two >>file")
    chart.wait(known)
    later = chart.run("true")

    chart.kubectl("scale", "deployment/sandboxd", "--replicas=0")
    chart.kubectl("wait", "--for=delete", "pods", "-l", SERVERS, "--timeout=120s")
    chart.cluster.kubectl("delete", "pods", "-n", chart.sandboxes, "--all")
    in_postgres("pg_restore -U postgres --clean --if-exists --single-transaction --dbname postgres /tmp/backup")
    chart.kubectl("scale", "deployment/sandboxd", "--replicas=2")
    chart.rolled_out()

    eventually(lambda: chart.get(f"/sandboxes/{known['sandbox_id']}")["state"] == "asleep")
    # The runner has seen this turn's number, and never runs a turn that may be a repeat.
    chart.tell(known, "echo three >>file")
    assert chart.wait(known)["reason"] == "sandbox_lost"
    chart.tell(known, "cat file")
    assert chart.output(chart.wait(known))["text"] == "one\ntwo\n"
    assert chart.refused("GET", f"/threads/{later['id']}")["status"] == 404
    assert any(later["sandbox_id"] in claim for claim in chart.left_over("pvc"))

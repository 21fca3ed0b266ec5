"""An engine that lacks a cgroup controller drops a limit, and only warns. The warnings are Docker's and Podman's."""

import os

import pytest

from sandboxd.runtimes.docker import limits
from tests.faults.engine import FaultyEngine

LACKS = "Your kernel does not support {} or the cgroup is not mounted. {}"
MEMORY = LACKS.format("memory limit capabilities", "Limitation discarded.")
SWAP = LACKS.format("swap limit capabilities", "Memory limited without swap.")


@pytest.fixture
def engine(tmp_path_factory):
    engine = FaultyEngine(tmp_path_factory.mktemp("engine") / "sock", os.environ)
    yield engine
    engine.close()


def doctor(server):
    (check,) = [check for check in server.get("/doctor")["items"] if check["name"] == "limits"]
    return check["status"], check["detail"]


def test_a_sandbox_runs_without_a_limit_only_if_that_is_allowed(start_server, engine):
    server = start_server({"sandbox": {"optional_limits": ["pids"]}}, {"DOCKER_HOST": engine.url})
    assert doctor(server) == ("ok", "memory, cpus, pids enforced")

    engine.create_warnings, engine.info = [MEMORY], {"MemoryLimit": False, "PidsLimit": True, "CpuCfsQuota": True}
    thread = server.run("echo ran")
    assert (thread["reason"], thread["text"]) == ("limits_unenforced", "")
    assert "sandbox.memory" in thread["detail"] and 'optional_limits = ["memory"]' in thread["detail"]
    assert not server.containers() and not server.volumes()
    assert doctor(server) == ("failed", thread["detail"])

    engine.create_warnings = [SWAP, LACKS.format("PIDs limit capabilities", "PIDs limit discarded.")]
    engine.info |= {"MemoryLimit": True, "PidsLimit": False}
    assert server.run("echo ran")["text"] == "ran\n"
    assert doctor(server) == ("ok", "memory, cpus enforced; sandbox.optional_limits excuses pids")


@pytest.mark.parametrize(
    ("warning", "dropped"),
    [
        (MEMORY, ["memory"]),
        (SWAP, []),
        (LACKS.format("pids limit capabilities", "PIDs limit discarded."), ["pids"]),
        ("Your kernel does not support CPU CFS scheduler. CPU period/quota discarded.", ["cpus"]),
        (LACKS.format("CPU cfs quota", "Quota discarded."), ["cpus"]),
        ("Resource limits are not supported and ignored on cgroups V1 rootless systems", ["memory", "cpus", "pids"]),
        ("Your kernel does not support OomKillDisable. OomKillDisable discarded.", []),
        ("IPv4 forwarding is disabled. Networking will not work.", []),
    ],
)
def test_only_a_dropped_limit_counts(warning, dropped):
    assert limits.dropped([warning]) == dropped

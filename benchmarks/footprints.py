"""Memory at rest."""

import time
from contextlib import closing

import psutil

from benchmarks import conversations
from benchmarks.figures import Goal, Row
from benchmarks.peers.servers import SWE_REX, Running
from benchmarks.starts import echo
from benchmarks.timing import resident
from sandboxd.scripted import Say, script

_WATCHED_SECONDS = 4


def memory(rig):
    """An idle sandbox's memory, an idle server's, and what harnesses started ahead add."""
    with rig.serve() as server, closing(Running(rig, SWE_REX)) as peer:
        server.await_spares()

        def of(sandbox_id):
            return [rig.memory(server.containers(sandbox_id)[0].id)]

        with server.sandbox() as sandbox_id:
            echo(server.api, sandbox_id)
            server.await_spares()
            time.sleep(1)
            sandbox, idle = of(sandbox_id), [resident(psutil.Process(server.process.pid))]
        yield Row("idle sandbox's memory", sandbox, SWE_REX.name, [rig.memory(peer.id)], Goal("half", 1 / 2), "MiB")
        yield Row("idle server's memory", idle, "Omnigent", [rig.omnigent.idle_memory], Goal("a third", 1 / 3), "MiB")

        leads = [server.wait(server.spawn(script(Say("ready")), "claude", leaf=leaf)) for leaf in (True, False)]
        project = server.post("/projects", name="idle", repo=rig.origin.repository("idle", 30))
        server.post("/sandboxes", project="idle")
        server.await_spares(project)
        conversations.think()
        listed = server.get("/sandboxes", spares=True)["items"]
        spare = next(each["id"] for each in listed if each["project_id"] and each["user"] is None)
        yield Row("a project's spare with Claude Code started ahead", of(spare), unit="MiB")
        alone, beside = (of(lead["sandbox_id"]) for lead in leads)
        yield Row("a lead's sandbox with three harnesses started ahead", beside, "with none", alone, unit="MiB")

        def seconds_used():
            return [
                server.get(f"/sandboxes/{lead['sandbox_id']}", stats=True)["stats"]["cpu_seconds"] for lead in leads
            ]

        before = seconds_used()
        time.sleep(_WATCHED_SECONDS)
        alone, beside = ([100 * (b - a) / _WATCHED_SECONDS] for a, b in zip(before, seconds_used(), strict=True))
        yield Row("its processor use", beside, "with none", alone, unit="% of a core")

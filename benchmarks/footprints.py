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
        conversations.think()
        conversations.think()
        alone, beside = (of(lead["sandbox_id"]) for lead in leads)
        yield Row("a lead's sandbox with three harnesses started ahead", beside, "with none", alone, unit="MiB")

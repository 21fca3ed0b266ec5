"""Sandboxes of a project whose set-up installs 30,000 files, with no spare."""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import MIB, Row, under, within
from benchmarks.timing import interleave

AT_ONCE = 20
_INSTALL = """python3 -c '
import os
for number in range(30_000):
    os.makedirs(folder := f".venv/package{number // 30}", exist_ok=True)
    with open(f"{folder}/file{number}", "wb") as file:
        file.write(os.urandom(3000))
'"""
_OWN_DISK = "du -sk /run/sandboxd/changes || du -sk /sandbox"


def clones(rig):
    """Twenty fresh threads at once on a prepared project, beside twenty with no project; and the disk of each."""
    server, setups, disks = rig.cold_server, [], []
    server.post("/projects", name="installed", repo=rig.origin.repository("installed", 300), setup=_INSTALL)
    server.discard(server.run("true", project="installed")["sandbox_id"])

    def run(project):
        api = server.connect()
        command = "test -e .venv/package999/file29999" if project else "true"
        thread = api.post("/threads", provider="shell", project=project, prompt=command)
        assert api.get(f"/threads/{thread['id']}/wait?timeout=100")["status"] == "completed"
        return thread

    def all_at_once(project):
        with ThreadPoolExecutor(AT_ONCE) as pool:
            began = time.perf_counter()
            threads = list(pool.map(run, [project] * AT_ONCE))
            seconds = time.perf_counter() - began
            if project:
                steps = [event["step"] for thread in threads for event in server.events(thread, "sandbox.step")]
                setups.append(steps.count("setup"))
                disks.append(int(server.exec(threads[0], _OWN_DISK)["stdout"].split()[0]) * 1024)
            list(pool.map(server.discard, (thread["sandbox_id"] for thread in threads)))
        return seconds

    sides = {"empty": lambda: all_at_once(None), "project": lambda: all_at_once("installed")}
    taken = interleave(rig.rounds(2), sides, warm_up=False)
    server.delete("/projects/installed")
    measure = f"{AT_ONCE} fresh threads at once, 30,000 installed files"
    yield Row(measure, taken["project"], f"{AT_ONCE} empty sandboxes", taken["empty"], within(1.5))
    yield Row("set-ups among them", [max(setups)], unit="runs")
    yield under("disk for each further sandbox", max(disks), 10 * MIB, "MiB")

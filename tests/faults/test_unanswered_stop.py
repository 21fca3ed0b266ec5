"""A stop that its sandbox does not answer says what may still run."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.support.server import eventually


def test_a_stop_in_a_paused_container_names_what_may_still_run_and_is_carried_out_later(server):
    lead = server.run("true")
    children = [server.spawn("echo up; exec sleep 654", parent_id=lead["id"]) for _ in range(3)]
    for child in children:
        server.until_output(child, "up")
    by_rest, by_cli, archived = (child["id"] for child in children)
    (container,) = server.containers(lead["sandbox_id"])
    container.pause()
    try:
        with ThreadPoolExecutor() as pool:  # Each waits as long as a stop does.
            stopping = pool.submit(server.cli, "thread", "stop", by_cli)
            archiving = pool.submit(server.cli, "thread", "archive", archived, "--json")
            (left,) = server.stop(by_rest)["may_still_run"]
    finally:
        container.unpause()
    assert left["thread_id"] == by_rest and "does not answer" in left["detail"]
    assert server.events(by_rest, "stop.failed")
    assert stopping.result().returncode == 1 and f"{by_cli} may still run" in stopping.result().stderr
    assert [one["thread_id"] for one in json.loads(archiving.result().stdout)["may_still_run"]] == [archived]
    eventually(lambda: "sleep" not in server.exec(lead, "cat /proc/[0-9]*/comm")["stdout"])
    assert server.archive(lead)["may_still_run"] == []

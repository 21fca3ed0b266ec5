"""Checkpoints under `kill -9`, past their size, and past the storage quota."""

import threading
from contextlib import suppress

import httpx
import pytest

from tests.checkpoints.test_turns import changed, turn
from tests.support.server import NOTHING_AHEAD, eventually
from tests.support.users import person
from tests.workspaces.rig import completed, inside

# A filter that holds git up as it reads or writes the file `slow`, for as long as /tmp/hold-clean or -smudge exists.
SLOW = r"""
git init -q; echo 'slow filter=slow' > .gitattributes
for way in clean smudge; do
  wait="while [ -e /tmp/hold-$way ] || [ -e /tmp/frozen ]; do sleep 0.05; done"
  git config filter.slow.$way "if [ -e /tmp/hold-$way ]; then touch /tmp/held; $wait; fi; cat"
done
"""


@pytest.fixture(scope="module")
def plane(start_module_server, database_env):
    return start_module_server({"limits": {"checkpoint": "1MiB"}, "sandbox": NOTHING_AHEAD}, database_env)


def interrupt(plane, thread, way, action, *, sandbox=False):
    """Kill the server, and perhaps the sandbox, while `action` has git held up. Then start the server again."""

    def attempt():
        with suppress(httpx.TransportError, AssertionError):
            action()

    (container,) = plane.containers(thread["sandbox_id"])
    inside(plane, thread, f"rm -f /tmp/held /tmp/frozen; touch /tmp/hold-{way}")
    (acting := threading.Thread(target=attempt)).start()
    eventually(lambda: container.exec_run("test -e /tmp/held").exit_code == 0)
    plane.kill()
    acting.join()
    if sandbox:
        container.exec_run(f"mv /tmp/hold-{way} /tmp/frozen")
        container.kill()
    else:
        container.exec_run(f"rm /tmp/hold-{way}")
    plane.start()


def test_kill_9_leaves_the_old_state_or_the_new(plane):
    thread = completed(plane, f"{SLOW}echo 1 | tee a slow z")
    path, files = f"/threads/{thread['id']}", "cat a slow z | xargs"

    interrupt(plane, thread, "clean", lambda: plane.tell(thread, "echo 2 | tee a slow z"))
    assert plane.wait(thread)["status"] == "completed"
    assert changed(plane, thread, 2) == ["a", "slow", "z"]

    interrupt(plane, thread, "smudge", lambda: plane.post(f"{path}/rewind", turn=1), sandbox=True)
    eventually(lambda: plane.http.post(f"/sandboxes/{thread['sandbox_id']}/exec", json={"argv": ["true"]}).is_success)
    assert inside(plane, thread, files) == "1 1 1"
    (event,) = eventually(lambda: plane.events(thread, "thread.rewound"))
    assert (event["to_turn"], event["failure"]) == (1, None)

    child = turn(plane, thread, "sandboxd thread fork $SANDBOXD_THREAD_ID --prompt 'echo 3 | tee a slow z'").strip()
    plane.wait(child)
    interrupt(plane, thread, "smudge", lambda: plane.post(f"{path}/merge", children=[child]))
    eventually(lambda: plane.exec(thread, files)["stdout"] == "3 3 3\n")


def test_limits_cost_checkpoints_and_never_a_turn(plane):
    user = person(plane)
    thread = completed(user, "head -c 1100000 /dev/urandom > large")
    (event,) = user.events(thread, "checkpoint.failed")
    assert "limits.checkpoint" in event["message"]
    assert user.refused("GET", f"/threads/{thread['id']}/diff?turn=1")["code"] == "no_checkpoint"
    assert [each["path"] for each in user.get(f"/threads/{thread['id']}/diff")["files"]] == ["large"]

    for number in (2, 3, 4):
        turn(user, thread, f"head -c 900000 /dev/urandom > large; echo {number} > number")
    assert changed(user, thread, 4) == ["large", "number"]
    user.tell(thread, "until [ -e /tmp/go ]; do sleep 0.05; done; head -c 900000 /dev/urandom > large; echo 5 > number")
    plane.call("PATCH", "/quotas", json={"user": user.name, "storage_bytes": 3_000_000})
    inside(user, thread, "touch /tmp/go")
    user.wait(thread)
    eventually(lambda: user.http.get(f"/threads/{thread['id']}/diff?turn=3").status_code == 404)
    plane.call("PATCH", "/quotas", json={"user": user.name, "storage_bytes": 10**9})
    turn(user, thread, "echo 6 > number")
    user.post(f"/threads/{thread['id']}/rewind", turn=5)
    assert inside(user, thread, "cat number; wc -c < large") == "5\n900000"

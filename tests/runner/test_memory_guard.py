"""Where the kernel would kill every process at the memory limit, the runner gets there first."""

import pytest

pytestmark = pytest.mark.asyncio(loop_scope="module")

# It stops short of the limit, so that only the runner can be what kills it.
GROW = """python3 -c '
import os, time
file, name = next(pair for pair in [("memory.stat", "anon"), ("memory/memory.stat", "total_rss")]
                  if os.path.exists("/sys/fs/cgroup/" + pair[0]))
held = []
while int(dict(map(str.split, open("/sys/fs/cgroup/" + file)))[name]) < 488 * 2**20:
    held.append(b"x" * 2**20)
time.sleep(600)'; exit $?"""


@pytest.fixture(scope="module")
def sandbox_options():
    return {"memory": "512MiB", "env": {"SANDBOXD_MEMORY_GUARD": "on"}}


async def test_the_largest_process_is_ended_and_its_siblings_go_on(box):
    sibling = await box.start("echo up; until [ -e /tmp/killed ]; do sleep .05; done")
    await box.says(sibling, "up")
    assert (await box.run(GROW))["reason"] == "oom"
    assert "oom_kill 0" in await box.sh("cd /sys/fs/cgroup; cat memory.events memory/memory.oom_control; true")
    await box.sh("touch /tmp/killed")
    assert (await box.ended(sibling))["status"] == "completed"

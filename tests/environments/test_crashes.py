"""`kill -9` of the server leaves no half-made environment in use, and no volume behind."""

from tests.environments.rig import MARK, frozen
from tests.support.server import eventually

# Git runs this hook as the freeze refreshes its copy's index, which holds the freeze until its container is removed.
HOLD = """
printf '#!/bin/sh\\ncase $PWD in */frozen/*) sleep 600;; esac\\n' > .git/hooks/post-index-change
chmod +x .git/hooks/post-index-change; touch README
"""
SETUP = f"{MARK}; until [ -s /tmp/go ]; do sleep .05; done; sh -e /tmp/go; echo whole > installed"


def test_a_kill_during_a_build_a_freeze_and_a_collection(start_server, project):
    server = start_server()
    shop = project(SETUP, on=server)
    thread = server.spawn("wc -l < ~/runs; cat installed", project=shop.name)

    def next_build(*earlier):
        """Wait until set-up runs in a new build."""
        build = eventually(lambda: (found := shop.environment()["id"]) not in earlier and found)
        eventually(lambda: server.containers(thread["sandbox_id"]))
        (container,) = server.containers(thread["sandbox_id"])
        eventually(lambda: container.reload() or container.status == "running")
        eventually(lambda: container.exec_run(["test", "-s", "/sandbox/home/runs"]).exit_code == 0)
        return build, container

    def go_on(container, script):
        assert container.exec_run(["sh", "-c", 'echo "$0" > /tmp/go', script]).exit_code == 0

    first, _ = next_build()
    server.kill()
    server.start()

    second, container = next_build(first)
    go_on(container, HOLD)
    eventually(lambda: any(each.status == "running" for each in server.containers() if each.id != container.id))
    assert frozen(server) == {second} and shop.environment()["state"] == "building"
    server.kill()
    server.start()

    third, container = next_build(first, second)
    go_on(container, "true")
    assert server.output(server.wait(thread))["text"] == "1\nwhole\n"
    clone = shop.run("wc -l < ~/runs; cat installed")
    assert clone["text"] == "1\nwhole\n"
    eventually(lambda: frozen(server) == {third}, 120)

    # The row goes first, and the clone keeps the volume: this server dies between the two halves of a collection.
    server.delete(f"/projects/{shop.name}/environment")
    server.kill()
    server.start()
    assert server.exec(clone, "cat installed")["stdout"] == "whole\n"
    for each in (thread, clone):
        server.delete(f"/sandboxes/{each['sandbox_id']}", force=True)
    eventually(lambda: not server.containers() and not [v for v in server.volumes() if "toolbox" not in v.name], 120)

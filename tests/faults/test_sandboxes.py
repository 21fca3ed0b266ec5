"""Sandboxes that sleep, wait in line, get lost or cannot start."""

import pytest

from tests.support.server import eventually


@pytest.fixture(scope="module")
def small(start_module_server):
    return start_module_server({"sandbox": {"max": 2, "sleep_after_seconds": 1}})


def state(server, thread):
    return server.get(f"/sandboxes/{thread['sandbox_id']}")["state"]


def test_a_removed_container_fails_its_turn_and_the_next_message_brings_the_workspace_back(server):
    root = server.spawn(provider="external")
    thread = server.spawn("echo kept > file; echo up; sleep 600", parent_id=root["id"])
    server.until_output(thread, "up")
    server.containers(thread["sandbox_id"])[0].remove(force=True)
    assert (server.wait(thread)["status"], server.thread(thread)["reason"]) == ("failed", "sandbox_lost")
    assert [notice["reason"] for notice in server.events(root, "notice")] == ["sandbox_lost"]
    server.tell(thread, "cat file")
    assert server.output(server.wait(thread))["text"] == "kept\n"
    server.archive(root)


def test_a_deleted_sandbox_is_rebuilt_from_its_saved_work(server):
    thread = server.spawn('echo kept > file; echo home > "$HOME/note"; echo up; sleep 600')
    server.until_output(thread, "up")
    assert server.delete(f"/sandboxes/{thread['sandbox_id']}")["state"] == "removed"
    assert server.thread(thread)["reason"] == "sandbox_lost" and not server.volumes(thread["sandbox_id"])
    assert server.refused("POST", f"/sandboxes/{thread['sandbox_id']}/exec", argv=["true"])["status"] == 404
    server.tell(thread, 'cat file "$HOME/note"')
    assert server.output(server.wait(thread))["text"] == "kept\nhome\n"
    server.archive(thread)


def remove_volume(server, thread):
    """As an engine's clean-up would. A turn is running, so that the server has seen the loss when this returns."""
    server.tell(thread, "echo later > file; echo up; sleep 600")
    server.until_output(thread, "up")
    server.containers(thread["sandbox_id"])[0].remove(force=True)
    eventually(lambda: state(server, thread) == "asleep")
    server.volumes(thread["sandbox_id"])[0].remove()


def test_a_removed_volume_is_told_to_each_thread_and_to_an_agents_next_prompt(server, model):
    shell = server.run("true")
    agent = server.run("remember the word quince", provider="pi", sandbox_id=shell["sandbox_id"])
    server.get(f"/threads/{agent['id']}/diff", turn=1)  # It waits until the checkpoint is stored.
    remove_volume(server, shell)
    assert server.exec(shell, "ls")["stdout"] == ""
    for thread in (shell, agent):
        (event,) = server.events(thread, "sandbox.rebuilt")
        assert "from its last checkpoint" in event["message"]
    assert server.thread(agent)["turn"] == 1, "the news alone starts no turn"
    server.tell(agent, "which word?")
    assert server.wait(agent)["status"] == "completed"
    told = model.wait("which word?").text
    assert told.index("quince") < told.index("conversations are lost") < told.index("which word?")
    server.archive(agent)
    server.archive(shell)


def test_an_empty_volume_is_not_saved_over_the_last_save(server):
    thread = server.run("echo kept > file")
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    thread = server.wait(server.tell(thread, "true") and thread)
    assert not server.events(thread, "sandbox.rebuilt"), "nothing was lost"
    remove_volume(server, thread)
    server.archive(thread)
    assert "+kept" in server.get(f"/threads/{thread['id']}/diff")["text"]


def test_work_that_cannot_be_saved_keeps_its_volume_until_that_is_forced(start_server):
    server = start_server({"limits": {"upload": "10KiB"}})
    thread = server.run("head -c 200000 /dev/urandom > big")
    path = f"/sandboxes/{thread['sandbox_id']}"
    problem = server.refused("DELETE", path)
    assert problem["code"] == "save_failed" and "--force" in problem["detail"]
    assert server.exec(thread, "wc -c < big")["stdout"] == "200000\n"
    server.delete(path, force=True)
    assert not server.volumes()


def test_archiving_a_thread_whose_sandbox_is_still_starting_leaves_nothing(server):
    thread = server.spawn("sleep 600")
    server.archive(thread)
    assert not server.containers(thread["sandbox_id"]) and not server.volumes(thread["sandbox_id"])


def test_a_sandbox_that_has_no_room_to_start_names_the_disk(start_server, docker_client):
    server = start_server()
    thread = server.run("true")
    (volume,) = server.volumes()
    server.kill()
    server.containers()[0].remove(force=True)
    volume.remove()
    tiny = {"type": "tmpfs", "device": "tmpfs", "o": "size=16k,uid=1000"}
    docker_client.volumes.create(volume.name, driver_opts=tiny, labels=volume.attrs["Labels"])
    server.start()
    eventually(lambda: state(server, thread) == "asleep")
    server.tell(thread, "true")
    assert server.wait(thread)["reason"] == "disk"


def test_an_idle_sandbox_sleeps_but_not_under_a_silent_command(small):
    thread = small.run("echo kept > file; sleep 2.5")
    assert thread["status"] == "completed"
    eventually(lambda: state(small, thread) == "asleep")
    assert not small.containers(thread["sandbox_id"])
    small.tell(thread, "cat file")
    assert small.output(small.wait(thread))["text"] == "kept\n"
    eventually(lambda: state(small, thread) == "asleep")
    assert small.exec(thread, "cat file")["stdout"] == "kept\n"
    small.archive(thread)
    assert not small.volumes(thread["sandbox_id"])


def test_when_the_host_is_full_a_thread_waits_in_line_and_says_why(small):
    busy = [small.spawn("echo up; sleep 600") for _ in range(2)]
    third = small.spawn("echo ran")
    eventually(lambda: "sandbox.max" in (small.thread(third)["waiting"] or ""))
    small.stop(busy[0])
    assert small.wait(third)["status"] == "completed"
    for thread in (busy[1], busy[0], third):
        small.archive(thread)


def test_a_spawn_that_only_its_ancestors_block_is_refused(small):
    fresh = "sandboxd thread spawn --provider shell --where fresh --from-remote --wait --prompt"
    lead = small.run(f"{fresh} '{fresh} true'")
    assert "ancestors hold all" in small.output(small.children(lead)[0])["text"]
    small.archive(lead)


def test_a_long_sleepers_volume_is_released_and_a_message_rebuilds_it(start_server):
    server = start_server({"sandbox": {"sleep_after_seconds": 0.5, "release_after_seconds": 0.5}})
    thread = server.run('echo kept > file; echo home > "$HOME/note"')
    eventually(lambda: not server.volumes() and state(server, thread) == "asleep")
    server.tell(thread, 'cat file "$HOME/note"')
    assert server.output(server.wait(thread))["text"] == "kept\nhome\n"


@pytest.mark.parametrize(
    ("config", "env", "code", "fix"),
    [
        ({"sandbox": {"image": "sandboxd-absent:1"}}, {}, "missing_image", "images build"),
        ({}, {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}, "engine_down", "DOCKER_HOST"),
    ],
)
def test_a_missing_image_or_engine_refuses_the_spawn(start_server, config, env, code, fix):
    server = start_server(config, env)
    problem = server.refused("POST", "/threads", provider="shell", prompt="true")
    assert problem["code"] == code and fix in problem["detail"]
    assert server.refused("POST", "/threads", provider="claude")["code"] == "missing_key"
    assert server.get("/threads")["items"] == [] and not server.containers()

"""The server dies, alone or as one replica of two, and the database restarts."""

import httpx
import pytest

from tests.support.server import eventually

COUNT = "for i in $(seq 200); do echo $i; sleep 0.005; done; until [ -e go ]; do sleep 0.05; done; seq 201 400"
NUMBERS = [str(number) for number in range(1, 401)]


def assert_whole(server, root, thread):
    assert server.wait(thread)["status"] == "completed"
    assert server.output(thread)["text"].split() == NUMBERS
    events = server.events(thread)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [notice["status"] for notice in server.events(root, "notice")] == ["completed"]


def test_a_turn_outlives_a_killed_server(start_server, database_env):
    server = start_server(env=database_env)
    root = server.spawn(provider="external")
    thread = server.spawn(COUNT, parent_id=root["id"])
    server.until_output(thread, "20\n")
    seen = server.events(thread)
    server.kill()
    server.containers()[0].exec_run(["touch", "/workspace/go"])
    server.start()
    assert_whole(server, root, thread)
    assert server.events(thread)[: len(seen)] == seen


def test_a_sandbox_that_was_starting_at_the_kill_is_adopted(start_server):
    server = start_server()
    thread = server.spawn("echo ran")
    eventually(server.volumes)
    server.kill()
    other = start_server()  # Another installation on the same engine, whose reconciler has just run.
    server.start()
    assert server.output(server.wait(thread))["text"] == "ran\n"
    assert len(server.containers()) == 1 and other.installation != server.installation


def test_a_container_that_restarted_while_the_server_was_down_has_lost_its_turn(start_server):
    server = start_server()
    thread = server.spawn("echo once >> runs; echo up; sleep 600")
    server.until_output(thread, "up")
    server.kill()
    server.containers()[0].restart(timeout=0)
    server.start()
    assert server.wait(thread)["reason"] == "sandbox_lost"
    assert server.exec(thread, "cat runs")["stdout"] == "once\n"


def test_a_second_server_on_one_data_directory_is_refused(server):
    result = server.cli("serve", "--data-dir", server.data_dir, "--port", "0")
    assert result.returncode != 0 and "another server is using" in result.stderr


def test_any_replica_serves_a_sandbox_and_takes_it_over(start_server, postgres_url):
    first = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    root = first.spawn(provider="external")
    thread = first.spawn(COUNT, parent_id=root["id"])
    first.until_output(thread, "20\n")
    second = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    assert second.exec(thread, "echo relayed")["stdout"] == "relayed\n"
    assert second.cli("sandbox", "exec", "-i", thread["sandbox_id"], "--", "cat", input="streamed").stdout == "streamed"
    assert second.run("echo sibling", sandbox_id=thread["sandbox_id"])["text"] == "sibling\n"

    with first.http.stream("GET", f"/threads/{thread['id']}/events") as stream:
        assert first.terminate() == 0
        assert stream.read().startswith(b"id: 1\n"), "a drain ends streams cleanly"
    with pytest.raises(httpx.TransportError):
        first.get("/info")
    second.exec(thread, "touch go")
    assert_whole(second, root, thread)


def test_a_turn_outlives_a_restart_of_postgresql(start_server, postgres, postgres_url):
    server = start_server(env={"SANDBOXD_DATABASE_URL": postgres_url})
    root = server.spawn(provider="external")
    thread = server.spawn(COUNT, parent_id=root["id"])
    server.until_output(thread, "20\n")
    postgres.restart()
    server.exec(thread, "touch go")
    assert_whole(server, root, thread)

"""What was accepted reaches the model, whatever fails, stops or restarts first."""

import subprocess

import pytest

from sandboxd.scripted import Run, Say, script
from tests.support.server import eventually

THREE = ["claude", "codex", "pi"]


@pytest.fixture(scope="module")
def box(server):
    sandbox_id = server.post("/sandboxes")["id"]
    yield {"sandbox_id": sandbox_id}
    server.delete(f"/sandboxes/{sandbox_id}", force=True)


def last_heard(model, marker):
    """What the model was told in its latest request that has `marker`."""
    request = next(request for request in reversed(model.requests) if marker in request.text)
    return "\n".join(message.text for message in request.messages if message.role == "user")


def test_a_task_and_all_that_was_accepted_outlive_a_failed_set_up(server, model, tmp_path):
    repo = empty_repository(tmp_path)
    project = server.post("/projects", name="kept-messages", repo=f"file://{repo}", setup="sleep 600")
    lead = server.spawn("echo the shell\\'s task", project=project["id"])
    agents = [server.spawn(f"the task of {name}", name, parent_id=lead["id"]) for name in THREE]

    flooded = agents[0]
    texts = [f"part-{number}. {'wordy ' * 330_000}" for number in range(6)]
    answers = [server.http.post(f"/threads/{flooded['id']}/messages", json={"text": text}) for text in texts]
    assert [answer.status_code for answer in answers] == [202] + [429] * 5
    assert "limits.message" in answers[-1].json()["detail"]

    eventually(lambda: server.containers(lead["sandbox_id"]))
    (container,) = server.containers(lead["sandbox_id"])
    eventually(lambda: container.exec_run(["pkill", "-x", "sleep"]).exit_code == 0 if running(container) else False)
    assert [server.wait(thread)["reason"] for thread in (*agents, lead)] == ["setup"] * 4

    server.call("PATCH", f"/projects/{project['id']}", json={"setup": "true"})
    for name, agent in zip(THREE, agents, strict=True):
        server.tell(agent, f"try again, {name}")
    server.tell(lead, "echo again")
    for name, agent in zip(THREE, agents, strict=True):
        assert server.wait(agent)["detail"] is None
        heard = last_heard(model, f"try again, {name}")
        assert heard.index(f"the task of {name}") < heard.index("try again")
    assert [text.strip() in last_heard(model, "try again, claude") for text in texts] == [True] + [False] * 5
    server.wait(lead)
    written = [event["text"] for event in server.events(lead, "output") if event["stream"] == "stdout"]
    assert written == ["the shell's task\n", "again\n"]
    server.archive(lead)


def running(container):
    container.reload()
    return container.status == "running"


def empty_repository(folder):
    commit = "git -c user.name=Test -c user.email=test@example.test commit -q --allow-empty -m start"
    subprocess.run(["sh", "-ec", f"git init -q -b main && {commit}"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("provider", THREE)
def test_a_result_and_a_steer_that_came_during_a_long_tool_arrive_with_the_restart(server, model, box, provider):
    lead = server.spawn(script(Run("sleep 600")), provider, **box)
    eventually(lambda: server.events(lead, "tool.started"))
    server.run("echo result-$((6*7))", parent_id=lead["id"])
    server.tell(lead, "mind the tests")
    server.stop(lead)
    server.tell(lead, f"go on, {provider}")
    assert server.wait(lead)["status"] == "completed"
    heard = last_heard(model, f"go on, {provider}")
    assert "result-42" in heard and "mind the tests" in heard
    assert not server.events(lead, "message.undelivered")
    server.stop(lead)


def test_a_prompt_that_no_model_has_answered_outlives_a_stop_and_a_killed_sandbox(server, model):
    model.rules.append(lambda request: None if "go on" in request.text else Say("", seconds=600))
    place = {"sandbox_id": server.post("/sandboxes")["id"]}
    threads = {name: server.spawn(f"the task of {name}", name, **place) for name in THREE}
    for name, thread in threads.items():
        server.stop(thread)
        server.tell(thread, f"more for {name}")
    for name in THREE:
        model.wait(f"more for {name}")
    server.containers(place["sandbox_id"])[0].kill()
    assert [server.wait(thread)["reason"] for thread in threads.values()] == ["sandbox_lost"] * 3
    for name, thread in threads.items():
        server.tell(thread, f"go on, {name}")
    for name, thread in threads.items():
        assert server.wait(thread)["status"] == "completed"
        heard = last_heard(model, f"go on, {name}")
        assert f"the task of {name}" in heard and f"more for {name}" in heard
    server.delete(f"/sandboxes/{place['sandbox_id']}", force=True)

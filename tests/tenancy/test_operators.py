"""An operator gets none of a user's text without the transcript grant, and no power to act with it."""

import json
import re

import pytest
from websockets.sync.client import connect

from sandboxd.scripted import Run, Say, script
from tests.support.server import eventually
from tests.support.users import person

WORD = "quince"


def test_no_route_shows_a_users_words(server, repo):
    project = server.post(
        "/projects", repo=str(repo), name="operators", setup=f"echo {WORD.upper()} | tr A-Z a-z; false"
    )
    member, operator = person(server, projects=["operators"]), person(server, "operator")
    root = member.spawn(provider="external", title=WORD)
    failed = member.wait(member.spawn(f"echo {WORD}", project="operators", parent_id=root["id"], slug=WORD))
    agent = member.wait(member.spawn(script(Run(f"echo {WORD}"), Say(WORD)), "pi"))
    asking = member.spawn(f"sandboxd thread ask {WORD}", sandbox_id=agent["sandbox_id"])
    eventually(lambda: member.thread(asking)["question"])
    machine = member.post("/hosts", name="laptop", folders=[f"/{WORD}"], providers=["shell"])
    local = member.spawn(f"echo {WORD}", where="local", cwd=f"/{WORD}")
    member.post("/tokens", label=WORD)
    assert WORD in member.get(f"/sandboxes/{failed['sandbox_id']}")["detail"]

    threads = [each["id"] for each in (root, failed, agent, asking, local)]
    ids = {"threads": threads, "sandboxes": [failed["sandbox_id"], machine["id"]], "projects": [project["id"]]}
    paths = [
        path for path, item in server.http.get(f"{server.url}/openapi.json").json()["paths"].items() if "get" in item
    ]
    for path in paths:
        for id in ids.get(path.split("/")[2], [""]) if "{id}" in path else [""]:
            url = server.url + re.sub(r"\{\w+\}", member.name, path.replace("{id}", id))
            with operator.http.stream("GET", url, params={"by": "tree"} if path == "/v1/usage" else {}) as answer:
                live = "event-stream" in answer.headers.get("content-type", "")
                text = next(line for line in answer.iter_lines() if "data:" in line) if live else answer.read().decode()
            assert WORD not in text, url
    headers = {"Authorization": f"Bearer {operator.token}"}
    with connect(f"ws://127.0.0.1:{server.port}/console/feeds", additional_headers=headers, proxy=None) as socket:
        for number, feed in enumerate(("roots", "tree", "log")):
            socket.send(json.dumps({"id": number, "feed": feed, "thread": root["id"]}))
            while not (message := socket.recv(60)).startswith(str(number)):
                assert WORD not in message
            assert WORD not in message
    assert WORD not in json.dumps([operator.stop(asking), operator.post(f"/threads/{root['id']}/emergency-stop")])

    server.call("PATCH", f"/users/{operator.name}", json={"reads_transcripts": True})
    assert WORD in operator.get(f"/sandboxes/{failed['sandbox_id']}")["detail"]
    server.delete(f"/sandboxes/{machine['id']}")
    for thread in (root, agent, asking, local):
        member.archive(thread)
    server.delete("/projects/operators")


@pytest.mark.parametrize("route", ["diff", "patch", "work"])
def test_a_token_in_a_workspace_file_is_of_no_use_to_an_operator(server, route):
    member, operator = person(server), person(server, "operator", reads_transcripts=True)
    thread = member.run("echo $SANDBOXD_TOKEN > notes")
    path, copy = f"/threads/{thread['id']}", server.as_token(member.exec(thread, "cat notes")["stdout"].strip())
    assert member.http.get(f"{path}/{route}").is_success and copy.http.get(path).is_success
    assert operator.http.get(f"{path}/{route}").is_success
    assert copy.http.get(path).status_code == 401
    member.tell(thread, "sandboxd thread show $SANDBOXD_THREAD_ID")
    assert member.wait(thread)["status"] == "completed"
    member.archive(thread)

"""One task for several harnesses, and the one notice that compares them."""

import json
import re

import pytest

from sandboxd.scripted import Run, Say, script
from sandboxd.scripted.demo import make_repository
from tests.support.model import KEY_ENV, upstreams


@pytest.fixture(scope="module")
def server(start_module_server, session_model, tmp_path_factory):
    server = start_module_server({"upstreams": upstreams(session_model)}, KEY_ENV)
    server.post("/projects", name="shop", repo=make_repository(tmp_path_factory.mktemp("shop") / "repo"))
    return server


def test_a_lead_tries_three_harnesses_and_merges_the_one_whose_check_passes(server, model):
    task = "Write the answer, candidates"

    def play(request):
        if task in request.news:
            written = {"codex": "echo 42", "pi": "echo 41; echo wrong"}.get(request.harness)
            return Run(f"test -e draft && ({written}) >answer") if written else Say("All tests pass.")
        if passed := re.search(r"(th-\w+) +\S+ +completed +passed", request.news):
            return Run(f"sandboxd thread merge {passed[1]}")

    model.rules.append(play)
    spawn = (
        f"sandboxd thread spawn --best-of claude,codex,pi --check 'grep -qx 42 answer' --repairs 1 --prompt '{task}'"
    )
    lead = server.run(
        script(Run(f"echo unsaved >draft; {spawn} >/dev/null"), Say("Started.")), provider="pi", project="shop"
    )

    children = server.children(lead)
    assert len({thread["sandbox_id"] for thread in (lead, *children)}) == 4
    (notice,) = server.events(lead, "notice")
    rows = [[row[name] for name in ("provider", "reason", "verdict", "files", "added")] for row in notice["candidates"]]
    assert rows == [
        ["claude", "check", "failed", 0, 0],
        ["codex", None, "passed", 1, 1],
        ["pi", "check", "failed", 1, 2],
    ]
    assert all(row["cost_usd"] > 0 and row["seconds"] > 0 for row in notice["candidates"])
    assert server.exec(lead, "cat answer draft")["stdout"] == "42\nunsaved\n"
    assert [found["id"] for found in server.get("/threads", file="answer", parent_id=lead["id"])["items"]] == [
        children[2]["id"],
        children[1]["id"],
    ]


def test_a_person_waits_for_the_comparison_and_a_refusal_starts_none(server):
    before = server.get("/threads")["items"]
    for entries, cause in (
        (["shell", "nope"], "nope"),
        (["shell", "external"], "each entry"),
        (["shell"], "at least 2"),
    ):
        assert cause in server.refused("POST", "/threads", best_of=entries, prompt="true", project="shop")["detail"]
    assert len(server.get("/threads")["items"]) == len(before)

    options = ["--best-of=shell,shell", "--project=shop", "--check=test -e a", "--wait", "--json"]
    ran = server.cli("thread", "spawn", *options, "--prompt", "touch a; echo made")
    assert ran.returncode == 0, ran.stderr
    rows = json.loads(ran.stdout)["candidates"]
    assert [(row["verdict"], row["answer"]) for row in rows] == [("passed", "made\n")] * 2
    root = server.thread(server.thread(rows[0]["id"])["parent_id"])
    assert (root["provider"], root["unread"], len(server.events(root, "notice"))) == ("external", 0, 1)
    assert f"best-of: {rows[0]['id']} completed, {rows[1]['id']}" in server.cli("thread", "logs", root["id"]).stdout
    server.tell(rows[0]["id"], "true")
    assert server.wait(root)["notices"][0]["child_turn"] == 2

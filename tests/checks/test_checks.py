"""Checks and schemas, on the real harnesses and on shells."""

import json

import pytest

from sandboxd.client import Client
from sandboxd.scripted import Run, Say, script
from sandboxd.scripted.demo import make_repository
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import eventually

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture(scope="module")
def server(start_module_server, session_model):
    return start_module_server({"upstreams": upstreams(session_model)}, KEY_ENV)


@pytest.fixture(scope="module")
def box(server):
    return server.post("/sandboxes")["id"]


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_a_false_claim_and_a_wrong_answer_go_back_to_the_agent_in_one_turn(server, model, box, provider):
    name = f"made-by-{provider}"
    # Each fault quotes the script that mends it.
    repair = script(Run(f"touch {name}"), Say('Here it is:\n```json\n{"n": 2}\n```'))
    schema = {**SCHEMA, "properties": {"n": {"const": 2}, "fix": {"const": script(Say('{"n": 2}'))}}}
    server.exec(box, f"echo {repair} >{name}.hint")
    check = f'test -e {name} || {{ cat {name}.hint; exit 3; }}; test "$SANDBOXD_THREAD_ID"'
    lead = server.spawn(provider="external")
    options = {"parent_id": lead["id"], "sandbox_id": box, "check": check, "schema": schema}
    child = server.run(script(Say('{"n": 2, "fix": 1}')), provider=provider, **options)

    assert (child["status"], child["turn"], child["verdict"]) == ("completed", 1, "passed")
    output = server.output(child)
    assert (output["json"], output["text"], output["complete"]) == ({"n": 2}, '{"n": 2}', True)
    assert [event["exit_code"] for event in server.events(child, "check.finished")] == [3, 0]
    assert "at /fix: " in server.events(child, "schema.failed")[0]["message"]
    (notice,) = server.events(lead, "notice")
    own_words = notice["text"].partition("<child_words>")[0]
    assert notice["verdict"] == "passed" and "passed the check" in own_words and "after 2 of 2 repair" in own_words
    assert any("must be one JSON value" in request.system and name in request.system for request in model.requests)
    spans = server.get(f"/threads/{child['id']}/trace")["spans"]
    assert [span["error"] for span in spans if span["kind"] == "check"] == ["check", None]
    server.archive(lead)


def test_a_projects_check_is_the_default_and_fails_the_turn_after_two_repairs(server, model, tmp_path):
    name, secret = "checked", "a-secret-of-the-project"
    repo = make_repository(tmp_path / "repo")
    added = server.cli("project", "add", repo, "--name", name, "--check", 'sleep 600 & echo "bad $KEY"; false')
    assert added.returncode == 0, added.stderr
    server.call("PUT", f"/projects/{name}/secrets/KEY", json={"value": secret})
    thread = server.run(script(Say("All tests pass.")), provider="pi", project=name)
    assert (thread["status"], thread["reason"], thread["verdict"]) == ("failed", "check", "failed")
    assert thread["detail"] == "the check exited with 1:\nbad ***"
    assert len(server.events(thread, "check.finished")) == 3 and not server.output(thread)["complete"]
    assert server.cli("thread", "logs", thread["id"]).stdout.count("  | bad ***\n") == 3
    assert not any(secret in request.text for request in model.requests)
    eventually(lambda: server.exec(thread, "pgrep -x sleep")["exit_code"] == 1)

    beside = {"sandbox_id": thread["sandbox_id"]}
    unchecked = [{"provider": "shell"}, {"provider": "pi", "agent": "scout"}, {"provider": "pi", "check": ""}]
    assert [server.spawn(**beside, **options)["check"] for options in unchecked] == [None] * 3
    assert server.spawn(provider="pi", check="make", **beside)["check"] == "make"


def test_a_stop_ends_a_check_and_the_next_turn_is_checked_anew(server, box):
    thread = server.spawn("true", sandbox_id=box, check="test -e go-on || exec sleep 617")
    eventually(lambda: server.exec(box, "pgrep -f '^sleep 617'")["exit_code"] == 0)
    assert (server.stop(thread)["status"], server.thread(thread)["verdict"]) == ("stopped", None)
    assert server.exec(box, "pgrep -f '^sleep 617'")["exit_code"] == 1
    server.tell(thread, "touch go-on")
    assert server.wait(thread)["verdict"] == "passed"


@pytest.mark.parametrize(
    ("printed", "fault"),
    [
        ("done", "not JSON"),
        ('{"n": "1"}', 'at /n: "1" is not of type "integer"'),
        ('{"n": 1, "x": NaN}', "NaN is not a number"),
        ('{"n": 1, "x": 1e999}', "1e999 is not a number"),
        ('{"n": 1, "x": "\\ud800"}', "surrogates"),
        ('{"n": 1, "x": ' + "[" * 200 + "]" * 200 + "}", "nested over 100"),
    ],
    ids=["prose", "type", "nan", "infinite", "surrogate", "deep"],
)
def test_an_answer_that_does_not_fit_fails_with_its_cause(server, box, printed, fault):
    thread = server.run(f"printf %s '{printed}'", sandbox_id=box, schema=SCHEMA)
    assert (thread["status"], thread["reason"]) == ("failed", "schema") and fault in thread["detail"]
    assert server.output(thread)["json"] is None


def test_a_schema_file_as_windows_saves_it_and_the_sdk_give_the_value(server, box, tmp_path):
    (tmp_path / "s.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(SCHEMA, indent=1).replace("\n", "\r\n").encode())
    prompt = """echo noise >&2; echo '{"n": 7}'"""
    ran = server.cli(
        "thread", "spawn", "--provider=shell", "--schema", tmp_path / "s.json", "--wait", "--prompt", prompt
    )
    assert (ran.returncode, json.loads(ran.stdout)) == (0, {"n": 7}), ran.stderr
    thread = Client(server.url, server.token).spawn(prompt, provider="shell", sandbox_id=box, schema=SCHEMA)
    assert thread.wait().output().json == {"n": 7}


def test_an_unusable_schema_is_refused_and_nothing_is_fetched(server, model):
    def refusal(schema):
        return server.refused("POST", "/threads", provider="shell", schema=schema)["detail"]

    assert "objekt" in refusal({"type": "objekt"})
    assert f"{model.url}/s.json" in refusal({"$ref": f"{model.url}/s.json"})
    assert "over 65536 bytes" in refusal({"description": "x" * 70_000})
    assert "no check and no schema" in server.refused("POST", "/threads", provider="external", check="true")["detail"]

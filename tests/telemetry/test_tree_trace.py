"""One tree on the three real harnesses, as the API, the CLI, a collector and Prometheus see it."""

import json
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sandboxd.scripted import Fail, Run, Say, script
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import eventually

CALLER = "00-" + "c0" * 16 + "-" + "d1" * 8 + "-01"


@pytest.fixture(scope="module")
def traced(start_module_server, session_model, collector):
    telemetry = {"trace_url": "https://traces.example.test/{trace_id}"}
    env = {**KEY_ENV, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
    config = {"upstreams": upstreams(session_model), "telemetry": telemetry}
    return start_module_server({**config, "sandbox": {"spares": 0}}, env)  # A metric counts the ready sandboxes.


@pytest.fixture(scope="module")
def tree(traced, collector):
    """An external root, a Claude Code lead, a Codex child and a failing Pi child, while the collector is down."""
    collector.down = True
    root = traced.call("POST", "/threads", json={"provider": "external"}, headers={"traceparent": CALLER})
    spawns = [
        f"sandboxd thread spawn --provider codex --title tests --prompt {script(Run('echo SECRET'), Say('SECRET'))}",
        f"sandboxd thread spawn --provider pi --title docs --prompt {script(Fail(401, 'SECRET'))}",
    ]
    prompt = script(Run("; ".join(spawns)), Say("started"))
    lead = traced.wait(traced.spawn(prompt, "claude", parent_id=root["id"], title="SECRET"))
    threads = [lead, *traced.children(lead)]
    assert [thread["status"] for thread in threads] == ["completed", "completed", "failed"]
    usage = {name: sum(t["usage"][name] for t in threads) for name in ("input_tokens", "output_tokens", "cost_usd")}
    assert all(usage.values())
    trace = traced.get(f"/threads/{root['id']}/trace")
    return SimpleNamespace(root=root, lead=lead, threads=threads, usage=usage, trace=trace, spans=trace["spans"])


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == f"sandboxd_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def exported(server, collector, thread):
    eventually(lambda: metric(server, "unsent_spans") == 0, what="an empty outbox")
    return collector.trace(thread["trace_id"])


def test_the_trace_is_connected_and_leads_to_the_transcript(traced, tree):
    seen = {"d1" * 8}
    for span in tree.spans:
        assert span["parent_span_id"] in seen and span["trace_id"] == "c0" * 16
        seen.add(span["span_id"])
    assert {span["kind"] for span in tree.spans} == {"spawn", "turn", "model", "tool", "sandbox"}
    assert tree.trace["cost_usd"] == pytest.approx(tree.usage["cost_usd"])
    assert tree.trace["url"] == "https://traces.example.test/" + "c0" * 16
    child_turns = {span["span_id"] for span in tree.spans if span["name"] in ("invoke_agent codex", "invoke_agent pi")}
    assert {link for span in tree.spans for link in span["links"]} == child_turns
    for tool in (span for span in tree.spans if span["kind"] == "tool"):
        assert traced.events(tool["thread_id"])[tool["seq"] - 1]["type"] == "tool.started"


def test_a_childs_trace_and_a_cut_one_keep_their_cost(traced, tree):
    child = traced.get(f"/threads/{tree.threads[1]['id']}/trace")
    assert {span["thread_id"] for span in child["spans"]} == {tree.threads[1]["id"]}
    assert child["cost_usd"] == pytest.approx(tree.threads[1]["usage"]["cost_usd"])
    cut = traced.get(f"/threads/{tree.root['id']}/trace", limit=1)
    assert len(cut["spans"]) + cut["omitted"] == len(tree.spans) > len(cut["spans"])
    assert cut["cost_usd"] == pytest.approx(tree.usage["cost_usd"])


def test_the_terminal_draws_it(traced, tree):
    lines = traced.cli("thread", "trace", tree.root["id"]).stdout.splitlines()
    assert len(lines) == len(tree.spans) + 2
    assert any("invoke_agent pi" in line and line.endswith("auth") for line in lines)
    assert any("create_agent codex · tests" in line for line in lines)


def test_usage_top_metrics_and_logs_agree(traced, tree):
    for by in ("tree", "user", "project", "model", "day"):
        report = json.loads(traced.cli("usage", "--by", by, "--json").stdout)
        for name, total in tree.usage.items():
            assert sum(row[name] for row in report["items"]) == pytest.approx(total) == report["total"][name]
    assert tree.root["id"] in traced.cli("usage", "--by", "tree").stdout
    assert "No model calls" in traced.cli("usage", "--until", "2020-01-01").stdout

    first = traced.get("/top")["items"][0]
    assert (first["root_id"], first["user"]) == (tree.root["id"], "admin")
    assert first["recent_cost_usd"] == pytest.approx(tree.usage["cost_usd"]) == first["tree_cost_usd"]
    assert traced.cli("top").stdout.splitlines()[1].startswith(tree.root["id"])

    assert metric(traced, "tokens_total", type="input") == tree.usage["input_tokens"]
    assert metric(traced, "cost_usd_total") == pytest.approx(tree.usage["cost_usd"])
    assert metric(traced, "turns_total", reason="auth") == metric(traced, "threads", status="failed") == 1
    assert (metric(traced, "notice_seconds_count"), metric(traced, "sandboxes", state="ready")) == (2, 1)

    logged = [json.loads(line) for line in traced.log.read_text().splitlines() if line.startswith("{")]
    failure = next(line for line in logged if line.get("reason") == "auth")
    assert (failure["thread_id"], failure["trace_id"]) == (tree.threads[2]["id"], "c0" * 16)
    assert "SECRET" not in traced.log.read_text()


def test_a_collector_gets_all_that_it_missed_also_across_a_kill(traced, tree, collector):
    assert collector.refused and metric(traced, "unsent_spans") == len(tree.spans)
    held = traced.spawn("echo $TRACEPARENT; until [ -e go ]; do sleep .1; done", sandbox_id=tree.lead["sandbox_id"])
    traced.until_output(held, "-01")
    turn = next(span for span in traced.get(f"/threads/{held['id']}/trace")["spans"] if span["kind"] == "turn")
    assert turn["running"] and traced.output(held)["text"] == f"00-{held['trace_id']}-{turn['span_id']}-01\n"

    traced.kill()
    collector.down = False
    traced.start()
    traced.exec(held, "touch go")
    traced.wait(held)

    assert turn["span_id"] in exported(traced, collector, held)
    spans = exported(traced, collector, tree.root)
    assert {id: (span.name, span.parent_span_id, span.attributes, span.links) for id, span in spans.items()} == {
        span["span_id"]: (span["name"], span["parent_span_id"], span["attributes"], span["links"])
        for span in tree.spans
    }
    for name in ("input_tokens", "output_tokens"):
        assert sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans.values()) == tree.usage[name]
    assert "SECRET" not in str(spans)


def test_content_and_a_failover_are_exported_when_switched_on(traced, tree, collector):
    traced.terminate()
    collector.down = False
    traced.config["telemetry"]["content"] = True
    traced.start()
    prompt = script(Fail(429, model="haiku"), Run("echo 4$((1+1))"), Say("the answer"))
    pool = ["claude:haiku", "claude:sonnet"]
    thread = traced.run(prompt, provider=None, pool=pool, sandbox_id=tree.lead["sandbox_id"])
    assert metric(traced, "failovers_total", reason="rate_limit") == 1
    traced.terminate()  # A polite stop sends what has just ended.

    spans = {span.name.split()[0]: span.attributes for span in collector.trace(thread["trace_id"]).values()}
    assert spans["failover"]["error.type"] == "rate_limit"
    assert prompt in spans["invoke_agent"]["gen_ai.input.messages"]
    assert "the answer" in spans["invoke_agent"]["gen_ai.output.messages"]
    assert "1+1" in spans["execute_tool"]["gen_ai.tool.call.arguments"]
    assert "42" in spans["execute_tool"]["gen_ai.tool.call.result"]

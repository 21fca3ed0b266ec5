"""The alert rules that the docs hand to operators."""

import re
import subprocess
from pathlib import Path

import yaml

from sandboxd.rules.trees.thread import Event, Thread
from sandboxd.telemetry.metrics import Levels, Metrics
from tests.support.events import whole

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
RULES = yaml.safe_load((DOCS / "alerts.yaml").read_text())["groups"][0]["rules"]
CALL = dict.fromkeys(["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd"], 1)


def promtool(*args, stdin=None):
    done = subprocess.run(["promtool", *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(*log):
    metrics = Metrics()
    events = [Event("t", seq, seq, 1, whole(type, **fields)) for seq, (type, fields) in enumerate(log, 1)]
    metrics.count(events, {"t": Thread("t", "t", "ada", "claude", "", 0, turn=1, turn_seq=3, turn_at=3)})
    return metrics.render(Levels({"queued": 0}, {"ready": 0}, 0, 0)).decode()


def test_the_rules_fire_when_they_should_and_each_has_a_runbook_section():
    promtool("test", "rules", HERE / "alerts_test.yaml")
    assert {rule["alert"] for rule in RULES} <= set(re.findall(r"^## (\w+)", (DOCS / "runbook.md").read_text(), re.M))


def test_the_rules_use_metrics_that_exist():
    text = scrape(("model.call", CALL), ("turn.settled", {"status": "failed", "reason": "oom"}))
    promtool("check", "metrics", stdin=text)
    assert {name for rule in RULES for name in re.findall(r"sandboxd_\w+", rule["expr"])} <= {*re.findall(r"\w+", text)}


def test_an_agent_cannot_multiply_the_series():
    text = scrape(*(("model.call", {**CALL, "upstream": "u", "model": f"m{number}"}) for number in range(300)))
    assert text.count("sandboxd_cost_usd_total{") == 101
    assert 'sandboxd_cost_usd_total{model="other",upstream="u"} 200.0' in text


def test_start_latency_ends_when_the_harness_takes_the_first_prompt():
    before = [("message", {}), ("message", {}), ("turn.queued", {}), ("turn.started", {}), ("message", {})]
    text = scrape(*before, *(("message.consumed", {"message_id": id}) for id in "125"))
    assert "sandboxd_turn_start_seconds_count 1.0\nsandboxd_turn_start_seconds_sum 3.0" in text
    assert "_created" not in text


def test_notice_latency_ends_when_the_parent_takes_the_notice():
    text = scrape(("notice", {"message_id": "1"}), ("output", {}), ("message.consumed", {"message_id": "1"}))
    assert "sandboxd_notice_seconds_sum 2.0" in text

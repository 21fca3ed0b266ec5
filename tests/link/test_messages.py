"""The link's message types: one table for both ends, and no answer of a runner taken on trust."""

import subprocess
import sys
from dataclasses import fields
from typing import get_args, get_overloads, get_type_hints

import pytest

from sandboxd.errors import Problem
from sandboxd.harnesses import Spec
from sandboxd.link import results
from sandboxd.link.session import Calls, Link
from sandboxd.rules import link_messages
from sandboxd.rules.link_messages import SpecFields
from tests.support.links import link_pair

TYPES = {"m": link_messages}
DONE = {"exit_code": 0, "stdout": "", "stderr": "", "truncated": False}


def test_callers_handlers_and_the_check_agree_on_each_call():
    promised = {}
    for overload in get_overloads(Link.call):
        hints = get_type_hints(overload, localns=TYPES)
        promised[get_args(hints["method"])[0]] = hints["params"], hints["return"]
    served = {}
    for name, handler in get_type_hints(Calls, localns=TYPES).items():
        [params], result = get_args(handler)
        served[name] = params, get_args(result)[0]
    assert promised.pop("events")[1] is type(None) and served.pop("events")
    assert promised == served
    assert {name: result for name, (_, result) in promised.items()} == results.RESULTS


def test_a_spec_has_the_fields_that_are_sent():
    assert {field.name for field in fields(Spec)} == set(SpecFields.__annotations__)


async def ask(method, answer):
    async def handler(_):
        return answer

    server, runner = await link_pair()
    server.serve({}, {})
    runner.serve({method: handler}, {})
    try:
        return await server.call(method, {})
    finally:
        server.close()
        runner.close()


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        ("exec", None),
        ("exec", {"exit_code": 0}),
        ("exec", DONE | {"exit_code": False}),
        ("exec", DONE | {"stdout": ["a"]}),
        ("command", {"left": ["1"]}),
        ("command", {"left": 1}),
        ("status", {"busy": 0, "disk_bytes": 1}),
        ("reaches", None),
    ],
)
async def test_a_malformed_answer_is_a_problem_that_names_the_call(method, answer):
    with pytest.raises(Problem, match=f"answer to `{method}` is malformed"):
        await ask(method, answer)


async def test_a_newer_runner_may_add_a_field():
    assert await ask("exec", DONE | {"signal": 9}) == DONE | {"signal": 9}


def test_a_runner_starts_without_building_the_types():
    script = "import sys, sandboxd.link.boot, sandboxd.runner.main, sandboxd.harnesses; print(*sys.modules)"
    assert link_messages.__name__ not in subprocess.check_output([sys.executable, "-c", script], text=True).split()

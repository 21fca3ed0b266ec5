"""Runs a release, has it store each case, and starts today's server on the same data.

A case is a function that uses the released server. Its name is then a fixture, which gives what it returned:

    @stored
    def note(old):
        return old.run("echo kept > note")

    def test_a_note_is_kept(upgraded, note):
        assert upgraded.exec(note, "cat note")["stdout"] == "kept\\n"

`old` and `upgraded` are one `Server`, before and after. A case can ask for other fixtures that outlive a test, such as
`gitea`, by their names. The cases of one file are stored side by side and share an upgrade, for each release and
database. A file that needs other settings overrides the fixture `released_config`, and pays for upgrades of its own.
"""

import inspect
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pytest

from tests.support.server import SANDBOXD, Server, eventually
from tests.upgrade import views

_CASES = defaultdict(list)


def stored(case=None, *, asleep=False):
    """Make a case of a function. With `asleep`, the sandboxes that it leaves are asleep at the upgrade."""
    if case is None:
        return partial(stored, asleep=asleep)
    _CASES[case.__module__].append((case, asleep))

    @pytest.fixture(name=case.__name__)
    def result(upgrade):
        return upgrade.results[case.__name__]

    return result


@dataclass
class Upgrade:
    server: Server
    results: dict
    """What each case returned, by its name."""
    before: dict
    after: dict
    """The `views.read` of the release as it stopped, and of today's server as it started."""


def perform(server, request):
    """`server` is a running release. Only the cases that the selected tests of this file need are stored."""
    tests = [test for test in request.session.items if test.module is request.module]
    needed = {name for test in tests for name in test.fixturenames}
    cases = [each for each in _CASES[request.module.__name__] if each[0].__name__ in needed or "everything" in needed]
    results = _store(server, request, [case for case, asleep in cases if asleep])
    if results:
        _put_to_sleep(server)
    results |= _store(server, request, [case for case, asleep in cases if not asleep])
    before = views.read(server)
    assert server.terminate() == 0
    server.program = (SANDBOXD,)
    server.start()
    return Upgrade(server, results, before, views.read(server))


def _store(server, request, cases):
    calls = {
        case.__name__: partial(
            case, server, *map(request.getfixturevalue, list(inspect.signature(case).parameters)[1:])
        )
        for case in cases
    }
    with ThreadPoolExecutor(8) as pool:
        running = {name: pool.submit(call) for name, call in calls.items()}
    return {name: future.result() for name, future in running.items()}


def _put_to_sleep(server):
    """Only a setting can ask for that, so the release runs with it for a moment."""
    usual = server.config["sandbox"]
    server.terminate()
    server.config["sandbox"] = {**usual, "sleep_after_seconds": 0.2}
    server.start()
    eventually(lambda: {each["state"] for each in server.get("/sandboxes")["items"]} <= {"asleep", "removed"})
    server.terminate()
    server.config["sandbox"] = usual
    server.start()

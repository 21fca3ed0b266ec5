"""Fresh threads from git. The remote gets a new commit before each sample, which every side has to fetch."""

import time
from contextlib import contextmanager
from functools import partial

from benchmarks import conversations
from benchmarks.figures import Row, faster
from benchmarks.origin import TEST
from benchmarks.peers import plain
from benchmarks.rig import INDEX_HOST
from benchmarks.timing import interleave, timed

FILES = 3600


@contextmanager
def _project(server, name, url, **settings):
    """A project that has been used once, so that the server has its mirror and environment, and keeps it a spare."""
    project = server.post("/projects", name=name, repo=url, **settings)
    server.discard(server.run("true", project=name)["sandbox_id"])
    yield project
    server.delete(f"/projects/{name}")


def _fresh(rig, server, project, spawn):
    """One sample of `spawn(project_name) -> (seconds, thread)`, checked to have started from the newest commit."""
    server.await_spares(project)
    commit = rig.origin.advance(project["name"])
    if server is rig.server:
        conversations.think()
    seconds, thread = spawn(server, project["name"])
    assert server.wait(thread)["status"] == "completed", server.output(thread)
    assert server.exec(thread, "git rev-parse HEAD")["stdout"].strip() == commit
    server.discard(thread["sandbox_id"])
    server.archive(thread)
    server.await_spares(project)
    return seconds


def _compare(rig, name, size, spawn, peers, rounds, *, warm_up=False, **settings):
    url = rig.origin.repository(name, size)
    with _project(rig.server, name, url, **settings) as one, _project(rig.cold_server, name, url, **settings) as two:
        ours = {
            "spare": partial(_fresh, rig, rig.server, one, spawn),
            "cold": partial(_fresh, rig, rig.cold_server, two, spawn),
        }
        theirs = {peer: partial(run, url) for peer, run in peers.items()}
        return interleave(rig.rounds(rounds), theirs | ours, warm_up=warm_up)


def _shell(command, server, project):
    began = time.perf_counter()
    thread = server.api.post("/threads", provider="shell", project=project, prompt=command)
    server.api.get(f"/threads/{thread['id']}/wait?timeout=100")
    return time.perf_counter() - began, thread


def _plain_shell(rig, command, url):
    with plain.fresh_container(rig) as docker:
        return timed(rig.docker, *docker, plain.clone(url) + command)


def fresh(rig):
    """A fresh thread from git to its first model request."""

    def ours(server, project):
        def spawn(prompt):
            return server.api.post("/threads", provider="claude", project=project, prompt=prompt)

        return conversations.first_request(rig.model, spawn)

    def docker(url):
        with plain.fresh_container(rig) as run:
            return plain.first_request(rig.model, run, "claude", plain.clone(url))

    peers = {"docker run, clone, harness": docker, "Omnigent": lambda _: rig.omnigent.measure("start")}
    taken = _compare(rig, "fresh", FILES, ours, peers, 5, warm_up=True)
    for name in peers:
        yield Row("fresh from git to first model request", taken["spare"], name, taken[name], faster(5))
    name = next(iter(peers))
    yield Row("the same with no spare", taken["cold"], name, taken[name])


def tests(rig):
    """A fresh thread from git to a passing test run, in a project with dependencies."""
    assert rig.peers_image  # It brings the wheels.
    name = "docker run, clone, install, test"
    peers = {name: partial(_plain_shell, rig, f"{rig.origin.setup('127.0.0.1')} && {TEST}")}
    setup = rig.origin.setup(INDEX_HOST)
    taken = _compare(rig, "tested", FILES, partial(_shell, TEST), peers, 3, setup=setup)
    yield Row("fresh from git to passing tests", taken["spare"], name, taken[name], faster(5))
    yield Row("the same with no spare", taken["cold"], name, taken[name], faster(2))
    server = rig.cold_server
    with _project(server, "floor", rig.origin.repository("floor", 30), setup=setup), server.sandbox("floor") as sandbox:
        again = interleave(rig.rounds(3), {"": partial(timed, server.exec, sandbox, TEST)})[""]
    yield Row("the test run alone, repeated", again, name, taken[name])


def repositories(rig):
    """A fresh thread's first command, in repositories of 30 and of 30,000 files."""
    name = "docker run, clone"
    for size, rounds in ((30, 3), (30_000, 2)):
        peers = {name: partial(_plain_shell, rig, "true")}
        taken = _compare(rig, f"files{size}", size, partial(_shell, "true"), peers, rounds)
        yield Row(f"fresh from git to first command, {size:,} files", taken["spare"], name, taken[name])
        yield Row("the same with no spare", taken["cold"], name, taken[name])

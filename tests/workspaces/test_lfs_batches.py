"""A host counts LFS batch calls against its rate limit, so files travel in batches, as git-lfs sends them."""

import selectors
import socket
import socketserver
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from sandboxd.workspaces.remotes import lfs
from tests.workspaces.rig import completed, inside


@pytest.fixture
def counted(gitea):
    """Another address of gitea, which counts the batch calls that pass."""
    state = SimpleNamespace(batches=0)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            target = urlsplit(gitea.url)
            with socket.create_connection((target.hostname, target.port)) as far, selectors.DefaultSelector() as both:
                both.register(self.request, selectors.EVENT_READ, far)
                both.register(far, selectors.EVENT_READ, self.request)
                while data := (ready := both.select()[0][0]).fileobj.recv(2**16):
                    state.batches += data.count(b"/objects/batch HTTP/")
                    ready.data.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, state.url = True, f"http://127.0.0.1:{relay.server_address[1]}"
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        yield state
        relay.shutdown()


def test_a_push_a_pull_request_and_a_checkout_call_once_for_a_hundred_files(start_server, github, counted, repo):
    server = start_server({"github": {**github, "url": counted.url}})
    project = server.post("/projects", repo=repo.full_name, push=True)["id"]
    script = "git lfs install --local; git lfs track '*.dat'; for n in $(seq 20); do echo $n > $n.dat; done"
    thread = completed(server, f"{script}; git add -A; git commit -qm Large; git push -q", project=project)
    assert counted.batches == 1
    inside(server, thread, "for n in $(seq 21 110); do echo $n > $n.dat; done")
    branch = server.post(f"/threads/{thread['id']}/pr")["branch"]
    assert counted.batches == 2
    for _ in range(2):  # The second finds them on the server.
        assert completed(server, "cat *.dat | sort -n", project=project, ref=branch)["text"].split() == [
            str(number) for number in range(1, 111)
        ]
        assert counted.batches == 4


async def test_a_small_limit_a_missing_object_and_a_lapsed_link_each_keep_their_meaning(tmp_path):
    calls, (held, lapsed, absent) = [], (letter * 64 for letter in "abc")
    answers = {
        held: {},
        lapsed: {"actions": {"upload": {"href": "", "expires_at": "2016-01-01T00:00:00Z"}}},
        absent: {"error": {"code": 422, "message": "Too large"}},
    }

    async def call(method, url, headers, body):
        calls.append(oids := [item["oid"] for item in body["objects"]])
        answer = {"objects": [{"oid": oid, **answers[oid]} for oid in reversed(oids)]}
        return (413, {}) if len(oids) > 2 else (200, answer)

    class Remote:
        url, folder, hosts = "https://git.example.test/a/b", None, SimpleNamespace(call=call)

        async def authorization(self):
            return {}

    transfers, remote, file = lfs.Lfs(), Remote(), tmp_path / "file"
    file.write_text("x")
    assert await transfers.expect_uploads(remote, dict.fromkeys(answers, 1)) == [lapsed, absent]
    with pytest.raises(lfs.NotFound, match="Too large"):
        await transfers.upload(remote, absent, file)
    answers[lapsed] = {}
    await transfers.upload(remote, lapsed, file)
    assert calls == [[held, lapsed, absent], [held, lapsed], [absent], [lapsed]]

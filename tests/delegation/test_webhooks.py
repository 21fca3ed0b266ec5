import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from tests.support.server import eventually

SECRET = "whsec_" + base64.b64encode(b"a secret of some length").decode()


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            payload = Webhook(SECRET).verify(self.rfile.read(int(self.headers["content-length"])), dict(self.headers))
            (listener.taken if listener.up else listener.refused).append((self.headers["webhook-id"], payload))
            if payload["type"] == "asked":
                listener.may_answer.wait(120)
            self.send_response(204 if listener.up else 503)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.up, listener.taken, listener.refused = False, [], []
        listener.may_answer = threading.Event()
        listener.may_answer.set()
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield listener
        listener.shutdown()


def test_signed_events_arrive_after_an_outage_and_a_restart(start_server, receiver):
    hook = {"url": f"http://127.0.0.1:{receiver.server_port}/hook", "secret_env": "HOOK"}
    server = start_server({"webhooks": {"team": hook}, "limits": {"turns": 1}}, {"HOOK": SECRET})
    thread = server.spawn("sandboxd thread ask which?")
    assert server.wait(thread)["question"] == "which?"
    eventually(lambda: server.log.read_text().count("it is sent again") >= 2)
    server.terminate()
    receiver.up = True
    server.start()
    server.stop(thread)

    eventually(lambda: len(receiver.taken) == 3)
    events = {payload["type"]: payload["data"]["event"] for _, payload in receiver.taken}
    assert (events["asked"]["text"], events["turn.settled"]["status"]) == ("which?", "stopped")
    assert events["limit.warning"]["limit"] == "turns"
    assert {payload["data"]["thread"]["id"] for _, payload in receiver.taken} == {thread["id"]}
    assert {id for id, _ in receiver.refused} < {id for id, _ in receiver.taken}


def test_a_slow_answer_holds_up_no_other_event(start_server, receiver):
    receiver.up = True
    receiver.may_answer.clear()
    hook = {"url": f"http://127.0.0.1:{receiver.server_port}/hook", "secret_env": "HOOK"}
    server = start_server({"webhooks": {"team": hook}}, {"HOOK": SECRET})
    thread = server.spawn("sandboxd thread ask which?")
    eventually(lambda: receiver.taken)
    server.stop(thread)
    eventually(lambda: len(receiver.taken) == 2, 30)
    receiver.may_answer.set()
    assert [payload["type"] for _, payload in receiver.taken] == ["asked", "turn.settled"]
    assert "sent again" not in server.log.read_text()


def test_a_webhook_without_its_secret_stops_the_start(server, tmp_path):
    (tmp_path / "config.toml").write_text('[webhooks.team]\nurl = "http://127.0.0.1:9/"\nsecret_env = "UNSET"\n')
    result = server.cli("serve", "--data-dir", tmp_path, "--port", "0")
    assert result.returncode != 0 and "[webhooks.team]: UNSET must hold" in result.stderr

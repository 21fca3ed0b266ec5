"""Runs inside Omnigent's container: starts it, prints its idle memory, then answers each line with a measurement."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks import conversations
from benchmarks.timing import Http, resident, rest, until
from sandboxd.scripted import Call, ScriptedModel

_PORT = 6767
_HOME = Path("/sandbox/home")
_TOOL = "mcp__omnigent__"
_QUIET = ("DO_NOT_TRACK", "OMNIGENT_NO_UPDATE_CHECK", "OMNIGENT_DISABLE_CATALOG_LOOKUP", "OMNIGENT_DISABLE_KEYRING")


def _configure(model_url):
    upstream = {"base_url": model_url, "api_key": "fake", "models": {"default": "claude-sonnet-4-6"}}
    agent = {
        "spec_version": 1,
        "prompt": "Do as you are asked.",
        "executor": {"type": "omnigent", "config": {"harness": "claude-sdk"}},
        "os_env": {"type": "caller_process", "cwd": ".", "sandbox": {"type": "none"}},
    }
    providers = {"mock": {"kind": "gateway", "default": True, "anthropic": upstream}}
    for name, content in {
        ".omnigent": {"telemetry": False, "providers": providers},
        "boss": {**agent, "name": "boss", "async": True, "tools": {"agents": ["worker"]}},
        "boss/agents/worker": {**agent, "name": "worker"},
    }.items():
        (_HOME / name).mkdir(parents=True)
        (_HOME / name / "config.yaml").write_text(json.dumps(content))


def _read_inbox(request):
    """Omnigent wakes a parent without the result, which the parent then has to fetch."""
    if "sys_read_inbox" in request.news and request.messages[-1].role != "tool":
        return Call(f"{_TOOL}sys_read_inbox", {})


class Driver:
    def __init__(self, model, claude_env):
        _configure(model.url)
        env = {"PATH": os.environ["PATH"], "HOME": str(_HOME), **dict.fromkeys(_QUIET, "1"), **claude_env}
        env["OMNIGENT_RUNNER_ENV_PASSTHROUGH"] = ",".join(claude_env)
        self._env, self._model, self._http = env, model, Http(_PORT, prefix="/v1")
        self.processes = [self._launch("server", "--agent", "boss")]
        agents = until(lambda: self._http.get("/agents")["data"], 0.2)
        self._agent = next(agent["id"] for agent in agents if agent["name"] == "boss")
        self.processes.append(self._launch("host", "--server", f"http://127.0.0.1:{_PORT}", "--non-interactive"))
        self._host = until(lambda: self._http.get("/hosts")["hosts"], 0.2)[0]["host_id"]

    def _launch(self, *args):
        with (_HOME / f"{args[0]}.log").open("w") as log:
            command = ["/opt/peers/omnigent/bin/omnigent", *args, "--no-open"]
            return psutil.Popen(command, cwd=_HOME, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _open(self, prompt):
        place = {"agent_id": self._agent, "host_id": self._host, "workspace": "/sandbox/workspace"}
        session = self._http.post("/sessions", title="bench", **place)["id"]
        self._tell(session, prompt)
        return session

    def _tell(self, session, text):
        data = {"role": "user", "content": [{"type": "input_text", "text": text}]}
        self._http.post(f"/sessions/{session}/events", type="message", data=data)

    def _end(self, session):
        rest()
        self._http.call("DELETE", f"/sessions/{session}")
        self._model.requests.clear()

    def start(self):
        seconds, session = conversations.first_request(self._model, self._open)
        self._end(session)
        return seconds

    def delegate(self):
        def spawn(task):
            return Call(f"{_TOOL}sys_session_send", {"agent": "worker", "title": "part", "args": task})

        _, session = conversations.first_request(self._model, self._open)
        conversations.think()
        times = conversations.delegate(self._model, lambda text: self._tell(session, text), spawn)
        self._end(session)
        return times


def main():
    with ScriptedModel(_read_inbox) as model:
        driver = Driver(model, json.loads(sys.argv[1]))
        time.sleep(2)  # Its fork server starts after the host has registered.
        rest(10)
        print(sum(map(resident, driver.processes)), flush=True)
        for line in sys.stdin:
            print(json.dumps(getattr(driver, line.strip())()), flush=True)


if __name__ == "__main__":
    main()

"""One random tree, driven by a client that retries as the SDK does, and then held to the invariants."""

import json
import shlex
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress

import httpx

from sandboxd.scripted import Run, Say, script

PATIENCE = 240


class Tree:
    def __init__(self, server, model, random):
        self._server, self._model, self._random = server, model, random
        self.mark = f"tree{uuid.UUID(int=random.getrandbits(128)).hex}"
        self._accepted, self._seen, self._words = [], [], []
        self._stopped_at = None

    def call(self, method, path, *, allow=(), **body):
        headers, deadline = {"Idempotency-Key": uuid.uuid4().hex}, time.monotonic() + PATIENCE
        while True:
            try:
                response = self._server.http.request(method, path, json=body or None, headers=headers)
                if response.status_code not in (503, 507):  # Down, or its disk is full.
                    assert response.is_success or response.json()["code"] in allow, f"{path}: {response.text}"
                    return response
            except httpx.TransportError as error:
                response = error
            assert time.monotonic() < deadline, f"{method} {path} never got through: {response}"
            time.sleep(0.2)

    def _echo(self):
        """A command that says a word of its own, to show that it ran at most once."""
        self._words.append(word := f"word{len(self._words)}.")
        return f"echo {word}; seq {self._random.choice([1, 10, 5000])}; sleep {self._random.choice([0, 0, 0.1, 0.6])}"

    def _prompt(self, provider, depth):
        commands = [self._echo() if provider == "shell" else "true"]
        for _ in range(self._random.choice([0, 1, 3]) if depth < 2 else 0):
            child = self._provider()
            wait = self._random.choice(["", "", " --wait >/dev/null 2>&1"])
            prompt = shlex.quote(self._prompt(child, depth + 1))
            commands.append(f"sandboxd thread spawn --provider {child} --title child --prompt {prompt}{wait}")
        line = "; ".join(commands)
        return line if provider == "shell" else f"{self.mark} {script(Run(line), Say('done'))}"

    def _provider(self):
        return self._random.choices(["shell", "claude", "codex", "pi"], [30, 1, 1, 1])[0]

    def _follow(self, thread_id):
        """A client that resumes its stream until the thread is archived."""
        while not (self._seen and self._seen[-1]["type"] == "thread.archived") and not self._server.http.is_closed:
            headers = {"Last-Event-ID": str(self._seen[-1]["seq"] if self._seen else 0)}
            path = f"/threads/{thread_id}/events"
            with suppress(httpx.HTTPError, RuntimeError), self._server.http.stream("GET", path, headers=headers) as sse:
                self._seen.extend(json.loads(line[6:]) for line in sse.iter_lines() if line.startswith("data: "))
            time.sleep(0.1)

    def _tell(self, thread_id, text):
        response = self.call("POST", f"/threads/{thread_id}/messages", text=text)
        self._accepted.append((thread_id, response.json()["message_id"]))

    def _done(self, thread_id):
        """Invariant 3: nothing stays queued or running."""
        deadline = time.monotonic() + PATIENCE
        while not (thread := self.call("GET", f"/threads/{thread_id}/wait?timeout=10").json())["done"]:
            assert time.monotonic() < deadline, f"stuck: {self.call('GET', f'/threads/{thread_id}/tree').text}"
        return thread

    def _until_it_runs(self, thread_id, command):
        for _ in range(30):
            self._tell(thread_id, command)
            if (thread := self._done(thread_id))["status"] == "completed":
                return self.call("GET", f"/threads/{thread_id}/output").json()["text"]
        raise AssertionError(f"{command} never ran: {thread}")

    def run(self):
        """Returns how each turn ended."""
        random = self._random
        root = self.call("POST", "/threads", provider="external").json()["id"]
        spawned = self.call("POST", "/threads", provider="shell", parent_id=root).json()
        lead = spawned["id"]
        follower = threading.Thread(target=self._follow, args=(lead,), daemon=True)
        follower.start()
        self._until_it_runs(lead, f"echo {self.mark} > unsaved")
        for _ in range(random.randint(2, 5)):
            self._tell(lead, self._prompt("shell", 0))
            time.sleep(random.uniform(0, 0.5))
        if random.random() < 0.3:
            self.call("POST", f"/threads/{lead}/stop")
            self._stopped_at = time.time()
        self._done(lead)
        if random.random() < 0.3:
            self.call("DELETE", f"/sandboxes/{spawned['sandbox_id']}", allow=_NOT_REMOVED)
        # Invariant 4: whatever happened to its sandbox, the work is still there.
        assert self._until_it_runs(lead, "cat unsaved || true") == f"{self.mark}\n"
        self.call("POST", f"/threads/{root}/archive")
        follower.join(PATIENCE)
        return self._check(root, lead)

    def _check(self, root, lead):
        members = [self.call("GET", f"/threads/{root}/tree").json()]
        for member in members:
            members.extend(member["children"])
        logs = {member["id"]: self._log(member["id"]) for member in members}

        for log in logs.values():  # Invariant 1
            assert [event["seq"] for event in log] == list(range(1, len(log) + 1))
        assert self._seen and self._seen == logs[lead][: len(self._seen)]

        for member in members[1:]:  # Invariant 2
            log = logs[member["id"]]
            settled = [(event["turn"], event["status"]) for event in log if event["type"] == "turn.settled"]
            notices = [event for event in logs[member["parent_id"]] if event["type"] == "notice"]
            assert [(n["child_turn"], n["status"]) for n in notices if n["child_id"] == member["id"]] == settled
            assert [turn for turn, _ in settled] == list(range(1, member["turn"] + 1))
            fates = Counter(e["message_id"] for e in log if e["type"] in ("message.consumed", "message.undelivered"))
            fates.update({event["message_id"] for event in log if event["type"] == "message.kept"} - fates.keys())
            sent = [event["message_id"] for event in log if event["type"] == "message"]
            assert all(fates[message_id] == 1 for message_id in sent), (member["id"], fates, sent)
        assert [id for _, id in self._accepted] == [e["message_id"] for e in logs[lead] if e["type"] == "message"]
        shells = [logs[member["id"]] for member in members if member["provider"] == "shell"]
        said = Counter(word for log in shells for e in log if e["type"] == "output" for word in e["text"].split())
        assert all(said[word] <= 1 for word in self._words)

        if self._stopped_at:  # Invariant 3
            assert not [r for r in list(self._model.requests) if r.at > self._stopped_at and self.mark in r.text]
        return Counter(e["reason"] or e["status"] for log in logs.values() for e in log if e["type"] == "turn.settled")

    def _log(self, thread_id):
        text = self.call("GET", f"/threads/{thread_id}/events?follow=false").text
        return [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: ")]


_NOT_REMOVED = ("unknown_sandbox", "save_failed", "engine_down", "link_closed", "sandbox_lost", "disk")

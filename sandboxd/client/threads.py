"""A thread, and what can be done with it."""

from __future__ import annotations

import os
import time

from sandboxd.client.records import Diff, Event, MergeResult, Output, PullRequest, Record, Rewound, Usage
from sandboxd.errors import Problem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, Literal

    from sandboxd.client.api import Api
    from sandboxd.client.attachments import File
    from sandboxd.rules.event_types import Attachment, Candidate, UnreadMessage

POLL_SECONDS = 50
"""The longest single wait: below the minute after which proxies commonly drop a silent request."""


class WaitTimeout(Problem):
    """A wait ran out. The thread goes on."""


class Unfinished(Problem):
    """A result was asked of a thread that failed, was stopped or needs an answer. `code` is the reason."""

    def __init__(self, thread: Thread, output: Output) -> None:
        code = "question" if thread.asks else output.reason or output.status
        cause = thread.question or output.detail or output.reason or output.status
        super().__init__(code, f"thread {thread.id} has no finished result: {cause}")
        self.thread = thread
        self.output = output


def once(key: str | None = None) -> dict[str, str]:
    """The header that makes a request take effect once, however often it is sent."""
    return {"Idempotency-Key": key or os.urandom(16).hex()}


def with_files(attach: Iterable[File] | None) -> dict[str, object]:
    """The field of a request that carries these files, if there are any."""
    if not attach:
        return {}
    from sandboxd.client.attachments import encoded

    return {"attachments": encoded(attach)}


def polls(timeout: float | None) -> Iterator[float]:
    """The lengths of the long polls that make up one wait."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        yield round(min(POLL_SECONDS, max(0, deadline - time.monotonic())), 3)
        if time.monotonic() >= deadline:
            return


class Comparison(Record):
    """The candidates of a best-of side by side. `text` is the same as a table."""

    candidates: list[Candidate]
    done: bool
    text: str


class Thread(Record):
    """A thread as it stood when it was last read. `refresh` and `wait` bring it up to date."""

    id: str
    parent_id: str | None
    root_id: str
    sandbox_id: str | None
    project_id: str | None
    restricted: bool
    provider: str
    model: str | None
    title: str
    status: str
    reason: str | None
    detail: str | None
    trace_id: str
    slug: str | None
    run: str | None
    turn: int
    last_seq: int
    done: bool
    waiting: str | None
    question: str | None
    needs_answer: list[str] | None
    notices: list[UnreadMessage] | None
    may_still_run: list[dict[str, str]] | None
    tree_cost_usd: float
    check: str | None
    verdict: Literal["passed", "failed"] | None
    best_of: str | None
    created_at: str

    def __init__(self, api: Api, raw: dict[str, Any]) -> None:
        super().__init__(raw)
        self._api = api
        # These are about the spawn, and so outlast `refresh` and `wait`.
        self.reused: bool | None = raw.get("reused")
        self.note: str | None = raw.get("note")

    @property
    def usage(self) -> Usage:
        return Usage(self.raw["usage"])

    @property
    def children(self) -> list[Thread]:
        """The thread's children. They are filled in only on the result of `tree`."""
        return [Thread(self._api, child) for child in self.raw.get("children", ())]

    @property
    def asks(self) -> bool:
        """Whether the last wait ended on a question: this thread's, or that of another child of the caller."""
        return bool(self.question or self.needs_answer)

    def refresh(self) -> Thread:
        self.raw = self._api.get("/threads/{}", self.id)
        return self

    def wait(self, timeout: float | None = None, *, peek: bool = False) -> Thread:
        """Returns once the thread is done or `asks`.

        An external thread returns once it has `notices`, which are then read, unless `peek`.
        """
        for seconds in polls(timeout):
            self.raw = self._api.get("/threads/{}/wait", self.id, timeout=seconds, peek=peek or None)
            if self.provider != "external" and (self.done or self.asks):
                return self
            if self.provider == "external" and (self.notices or self.status in ("stopped", "archived")):
                return self
        raise WaitTimeout("timeout", f"thread {self.id} is still {self.status} after {timeout:g} s")

    def output(self, offset: int | None = None, limit: int | None = None) -> Output:
        """The latest turn's text, or `limit` characters of it from `offset`."""
        return Output(self._api.get("/threads/{}/output", self.id, offset=offset, limit=limit))

    def result(self, timeout: float | None = None) -> str:
        """Waits, and returns the finished report. Partial text is never returned: it is in `Unfinished.output`."""
        output = self.wait(timeout).output()
        if not output.complete:
            raise Unfinished(self, output)
        self.ack(output.turn)
        return output.text

    def comparison(self, *, take: bool = False) -> Comparison:
        """The best-of that it is a candidate of, as it stands. With `take`, a finished one's notice wakes nobody."""
        found = Comparison(self._api.get("/threads/{}/comparison", self.id))
        if take and found.done:
            self._api.request("POST", "/threads/{}/comparison/ack", self.id, repeatable=True)
        return found

    def candidates(self) -> list[Thread]:
        """All candidates of the best-of that it is one of."""
        return [Thread(self._api, self._api.get("/threads/{}", each["id"])) for each in self.comparison().candidates]

    def ack(self, turn: int) -> None:
        """Says that the parent has taken this turn's result, so that its notice wakes nobody."""
        if self.parent_id:
            self._api.request("POST", "/threads/{}/ack", self.id, body={"turn": turn}, repeatable=True)

    def events(self, *, after: int = 0, follow: bool = True, until_done: bool = False) -> Iterator[Event]:
        """Each event after the one numbered `after`, exactly once, across dropped connections and restarts."""
        for batch in self.event_batches(after=after, follow=follow, until_done=until_done):
            yield from batch

    def event_batches(self, *, after: int = 0, follow: bool = True, until_done: bool = False) -> Iterator[list[Event]]:
        """`events`, in the lists in which they arrive."""
        until = "done" if until_done else None
        while True:
            for batch in self._api.batches("/threads/{}/events", self.id, after=after, follow=follow, until=until):
                after = batch[-1]["seq"]
                yield [Event(event) for event in batch]
            # A proxy may end a stream cleanly that was cut behind it, so an end counts only if the thread bears it out.
            if not follow:
                return
            now = Thread(self._api, self._api.get("/threads/{}", self.id))
            if now.last_seq <= after and (now.status == "archived" or (until_done and now.done)):
                return
            time.sleep(0.1)

    def tell(
        self, text: str, *, attach: Iterable[File] = (), now: bool = False, idempotency_key: str | None = None
    ) -> dict[str, Any]:
        """Steers a running turn, answers an open question, or starts the next turn.

        `attach` takes paths, or pairs of a name and the content. `now` interrupts a running tool.
        """
        body, headers = {"text": text, **with_files(attach), **({"now": True} if now else {})}, once(idempotency_key)
        sent = self._api.request("POST", "/threads/{}/messages", self.id, body=body, headers=headers, repeatable=True)
        return dict(sent or {})

    def attachments(self) -> list[Attachment]:
        """The files of its messages and the images that its tools returned, oldest first."""
        return list(self._api.pages("/threads/{}/attachments", self.id))

    def attachment(self, attachment_id: str) -> bytes:
        return self._api.download("/threads/{}/attachments/{}", self.id, attachment_id)

    def stop(self) -> Thread:
        """Stops the thread and its descendants. `may_still_run` then names those whose processes may not have ended."""
        self.raw = self._api.request("POST", "/threads/{}/stop", self.id, repeatable=True)
        return self

    def archive(self) -> Thread:
        """Archives the thread and its descendants. Their work is saved before a sandbox is removed."""
        self.raw = self._api.request("POST", "/threads/{}/archive", self.id, repeatable=True)
        return self

    def diff(
        self, *, stat: bool = False, part: Literal["changes", "carried", "commits"] = "changes", turn: int | None = None
    ) -> Diff:
        """What changed in its workspace, and all else that a pull request would publish. `stat` leaves out the text.

        With `turn`, only what that turn changed.
        """
        query = {"stat": stat, "part": part, "turn": turn}
        return Diff(self._api.request("GET", "/threads/{}/diff", self.id, query=query))

    def rewind(self, turn: int | None = None, *, undo: bool = False, yes: bool = False) -> Rewound:
        """Takes its files and conversation back to the end of `turn`, or with `undo` to before its last rewind.

        Unless `yes`, it is refused with `undoes_others` if it would take back anyone else's edits.
        """
        body = {"turn": turn, "undo": undo, "yes": yes}
        return Rewound(self._api.request("POST", "/threads/{}/rewind", self.id, body=body, timeout=None))

    def fork(
        self,
        prompt: str | None = None,
        *,
        turn: int | None = None,
        provider: str | None = None,
        model: str | None = None,
        thinking: str | None = None,
        title: str | None = None,
        budget_usd: float | None = None,
        timeout: float | None = None,
    ) -> Thread:
        """Starts a thread in a new sandbox with its files and conversation, as they are or as `turn` left them."""
        body: dict[str, object] = {
            "prompt": prompt,
            "turn": turn,
            "provider": provider,
            "model": model,
            "thinking": thinking,
        }
        body |= {"title": title, "budget_usd": budget_usd, "timeout": timeout}
        path = "/threads/{}/fork"
        return Thread(
            self._api,
            self._api.request("POST", path, self.id, body=body, headers=once(), repeatable=True, timeout=None),
        )

    def merge(self, *children: str, check: str | None = None) -> list[MergeResult]:
        """Merges children's work into its files, one by one. `check` must exit 0 after each; the default is its own."""
        body = {"children": children, "check": check}
        done = self._api.request("POST", "/threads/{}/merge", self.id, body=body, timeout=None)
        return list(map(MergeResult, done["items"]))

    def pull_request(
        self,
        *,
        title: str | None = None,
        body: str | None = None,
        force: bool = False,
        carried: Literal["include", "omit"] | None = None,
        expect: str | None = None,
    ) -> PullRequest:
        """Opens or updates its pull request. Files that were carried uncommitted need an answer in `carried`.

        With `expect`, the `version` of a diff, it is refused if the work has changed since.
        """
        fields = {"title": title, "body": body, "force": force, "carried": carried, "expect": expect}
        return PullRequest(self._api.post("/threads/{}/pr", self.id, **fields))

    def delete(self) -> None:
        """Removes an archived root and its descendants for good, with their logs and saved work."""
        self._api.request("DELETE", "/threads/{}", self.id)

    def tree(self) -> Thread:
        return Thread(self._api, self._api.get("/threads/{}/tree", self.id))

    def inbox(self) -> list[UnreadMessage]:
        """An external thread's unread notices and questions. They stay unread until `mark_read`."""
        return list(self._api.get("/threads/{}/inbox", self.id)["items"])

    def mark_read(self, ids: list[str]) -> None:
        if ids:
            self._api.request("POST", "/threads/{}/inbox/read", self.id, body={"ids": ids}, repeatable=True)

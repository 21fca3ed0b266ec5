"""Gets a turn going again after its harness gave up on a model call.

The harnesses differ in what they recover from by themselves. This does the rest, so that a cut reply, an overload, an
overlong conversation and one that the API refuses end the same way on all of them.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from sandboxd.harnesses.base import AdapterHost, Spec
from sandboxd.harnesses.history import History, fingerprint
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.call_failures import quoted_status
from sandboxd.rules.retries import CONTINUATIONS, TRANSIENT, retry_delay, should_retry

CONTINUE = (
    "[sandboxd] Your reply was cut at the output limit. Go on exactly where it stopped, with no preface, and repeat "
    "nothing. If you were writing a tool call, make it again in smaller parts."
)
_GO_ON = "Go on from where you were, and do not repeat what is done."
_MOST_REPAIRS = 20  # In one turn, for a model that keeps fetching what its API refuses.
_LONG_PROMPT = 20_000  # Characters. Past this, a harness may cut an unread prompt to make room, and not say so.
_ABOUT_REASONING = re.compile(r"thinking|reasoning|signature|encrypted", re.I)


class Recoverable(Protocol):
    """What recovery asks of a harness. `agent.py` describes each."""

    spec: Spec
    host: AdapterHost
    hides_statuses: bool

    @property
    def has_earlier_turns(self) -> bool: ...
    async def start(self) -> None: ...
    async def close(self) -> None: ...
    async def compact(self) -> bool: ...
    def history_files(self) -> list[Path] | None: ...
    def start_over(self) -> Callable[[], None]: ...


class Recovery:
    """The attempts to save one turn."""

    def __init__(self, agent: Recoverable, turn: Turn, prompt: str) -> None:
        self._agent, self._turn, self._prompt = agent, turn, prompt
        self._refused_prompts = agent.host.state / "refused-prompts"
        self._repairs = 0
        self._begin_again()

    def _begin_again(self) -> None:
        self._progress = self._turn.progress
        self._compacted = False
        self._undo: Callable[[], None] | None = None
        self._drops: Iterator[str] | None = None

    async def next_prompt(self) -> str | None:
        """Do what may help an idle harness past `turn.failure`, and return what to tell it. None ends the turn."""
        turn = self._turn
        if turn.progress != self._progress:  # The model has answered since, so the last repair worked.
            self._begin_again()
        if turn.interrupted or not turn.failure:
            return None
        reason, detail = turn.given_up or turn.failure
        if reason == "output_limit":
            said, turn.forgotten = turn.forgotten, ""
            reminder = said and f"\n\nThis is the part that was cut:\n\n{said}"
            return CONTINUE + reminder if turn.cuts <= CONTINUATIONS else None
        if self._is_refusal(reason, detail):
            return await self._repair(reason, detail)
        if reason in TRANSIENT and await self._wait_to_retry(reason, detail):
            return f"[sandboxd] The call to the model failed ({reason}) and is made again. {_GO_ON}"
        return None

    async def settle(self) -> None:
        """At the turn's end: undo a repair that did not help, and note a prompt that the API has never taken."""
        turn, agent = self._turn, self._agent
        refused = turn.failure and self._is_refusal(*(turn.given_up or turn.failure))
        if refused and self._undo:
            await agent.close()
            self._undo()
            await self._log("That did not help, so the conversation is whole again.")
        if turn.progress:
            self._refused_prompts.unlink(missing_ok=True)
        elif refused:
            with self._refused_prompts.open("a") as file:
                file.write(fingerprint(self._prompt) + "\n")

    def _is_refusal(self, reason: str, detail: str) -> bool:
        unexplained = reason == "outage" and self._agent.hides_statuses and not quoted_status(detail)
        return unexplained or reason in ("context", "invalid_request")

    async def _wait_to_retry(self, reason: str, detail: str) -> bool:
        turn = self._turn
        # An outage with no status is a cut connection, which each harness has retried in full without telling.
        if turn.given_up or (reason == "outage" and not quoted_status(detail)):
            return False
        turn.retries += 1
        delay = retry_delay(turn.retries)
        if not should_retry(reason, detail, turn.retries, delay, can_fail_over=self._agent.spec.can_fail_over):
            return False
        with suppress(TimeoutError):
            await asyncio.wait_for(turn.interruption.wait(), delay)
        return not turn.interrupted

    async def _repair(self, reason: str, detail: str) -> str | None:
        self._repairs += 1
        if self._repairs > _MOST_REPAIRS:
            return None
        if reason == "context" and not self._turn.progress and len(self._prompt) > _LONG_PROMPT:
            return None
        if reason == "context" and not (self._compacted or self._undo):
            self._compacted = True
            if await self._agent.compact():
                await self._log("The conversation was too long for the model, so a summary replaces its earlier part.")
                return f"[sandboxd] The conversation was too long, and has been summarised. {_GO_ON}"
        if not (left_out := await self._leave_out_more(reason, detail)):
            return None
        cause = "The conversation was too long for the model" if reason == "context" else "The API refused the request"
        account = f"{cause}, so it goes on without {left_out}. The API said: {detail[:300]}"
        await self._log(account)
        await self._agent.start()
        return f"[sandboxd] {account}\nDo not fetch the same again. {_GO_ON}"

    async def _leave_out_more(self, reason: str, detail: str) -> str:
        """Change the saved conversation, by the least that has not been tried. The harness is then closed."""
        agent = self._agent
        if (paths := agent.history_files()) is None:
            if self._undo or not (self._turn.progress or agent.has_earlier_turns):
                return ""
            await agent.close()
            self._undo = agent.start_over()
            return "its tool calls, images and reasoning"
        # A harness may not have written all of it until it ends, but most refusals leave nothing to drop.
        if self._drops is None:
            if not (self._turn.progress or any(self._each_drop(History(paths), reason, detail))):
                return ""
            await agent.close()
            self._history = History(agent.history_files() or ())
            self._drops = filter(None, self._each_drop(self._history, reason, detail))
        if left_out := next(self._drops, ""):
            await agent.close()
            self._undo = self._history.restore
            self._history.save()
        return left_out

    def _each_drop(self, history: History, reason: str, detail: str) -> Iterator[str]:
        refused = self._refused_prompts.read_text().split() if self._refused_prompts.exists() else []
        prompts = partial(history.drop_prompts, {*refused} - {fingerprint(self._prompt)})
        drops: list[Callable[[], str]]
        if reason == "context":
            drops = [prompts, history.drop_long_results, history.drop_attachments]
        elif _ABOUT_REASONING.search(detail):
            drops = [history.drop_reasoning, history.drop_attachments, prompts, history.drop_last_tool_calls]
        else:
            drops = [history.drop_attachments, prompts, history.drop_last_tool_calls, history.drop_reasoning]
        return (drop() for drop in drops)

    async def _log(self, message: str) -> None:
        await self._agent.host.emit({"type": "history.mended", "message": message})

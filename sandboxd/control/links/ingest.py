"""Commits what a runner reports. It is believed only about its own sandbox's threads, and only in known shapes."""

import json
import logging
from collections import defaultdict
from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from sandboxd.control.plane import Plane
from sandboxd.control.sandboxes.lifecycle import lock_as_keeper
from sandboxd.errors import Conflict
from sandboxd.link.session import Unchecked
from sandboxd.models.prices import UNKNOWN, Usage
from sandboxd.models.upstreams import same_model
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees import attempts, budgets
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, sandboxes, threads
from sandboxd.store.accounts import spend
from sandboxd.store.base import Tx
from sandboxd.store.trees import StoredTree

logger = logging.getLogger(__name__)

_BATCH_EVENTS = 5000  # Well above what a runner sends, and few enough that no other write waits long.
_EVENT_BYTES = 64  # What an event takes in the log besides its fields, so that empty ones are not free.

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Amount = Annotated[float, Field(ge=0, lt=1e10)]
_Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{0,300}$")]
_Reason = Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
_Text = Annotated[str, Field(min_length=0)]


@with_config(ConfigDict(extra="allow"))
class _Report(TypedDict):
    thread: _Word
    turn: _Count
    attempt: _Count
    type: str
    at: _Amount


class _Batch(TypedDict):
    spool: str
    first: Annotated[int, Field(ge=0, lt=2**62)]
    events: Annotated[list[Any], Field(max_length=_BATCH_EVENTS)]


_TOKENS = dict.fromkeys(
    ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), NotRequired[_Count]
)
_FIELDS: dict[str, dict[str, Any]] = {
    "output": {"stream": Literal["stdout", "stderr", "assistant", "thinking"], "text": str},
    "tool.started": {"call_id": str, "name": str, "input": NotRequired[Any]},
    "tool.finished": {"call_id": str, "name": str, "output": Any, "is_error": bool, "duration": _Amount},
    "harness.started": {"provider": _Word, "model": _Word | None, "thinking": _Word | None},
    "harness.warning": {"message": str},
    "history.mended": {"message": str},
    "message.sent": {"message_id": str},
    "message.consumed": {"message_id": str},
    "permission.requested": {"request_id": str, "tool": str, "input": Any},
    "model.call": {
        "model": _Word | None,
        "upstream": NotRequired[_Word | None],
        "duration": NotRequired[_Amount],
        **_TOKENS,
    },
    "turn.ended": {
        "status": Literal["completed", "failed"],
        "reason": NotRequired[_Reason | None],
        "detail": NotRequired[str | None],
        "answer": NotRequired[str | None],
    },
}
_SHAPES: dict[str, TypeAdapter[Any]] = {
    name: TypeAdapter(TypedDict("Fields", fields))  # type: ignore[operator]
    for name, fields in _FIELDS.items()
}
_REPORT, _BATCH = TypeAdapter(_Report), TypeAdapter(_Batch)
_LOG_ONLY = ("output", "tool.started", "tool.finished")


def commit(tx: Tx, plane: Plane, keeper: Sandbox, params: Unchecked) -> None:
    """Apply the part of a batch that is new, and move the sandbox's acknowledgement past it."""
    batch = _BATCH.validate_python(params)
    acked = sandboxes.get(tx, keeper.id).acked
    malformed = 0
    owners: dict[str, Thread | None] = {}
    by_tree: dict[str, list[tuple[_Report, dict[str, Any], int]]] = defaultdict(list)
    for raw in batch["events"][max(0, acked + 1 - batch["first"]) :]:
        try:
            report = _REPORT.validate_python(raw)
            fields = _SHAPES[report["type"]].validate_python(raw)
            size = len(fields["text"]) if report["type"] == "output" else len(json.dumps(fields, allow_nan=False))
        except (ValidationError, KeyError, ValueError, RecursionError):
            malformed += 1
            continue
        if report["thread"] not in owners:
            owners[report["thread"]] = threads.find(tx, report["thread"])
        if (owner := owners[report["thread"]]) and owner.sandbox_id == keeper.id:
            by_tree[owner.root_id].append((report, fields, size + _EVENT_BYTES))
    if malformed:
        logger.warning("sandbox %s sent %d malformed events", keeper.id, malformed)

    for root_id, reported in sorted(by_tree.items()):
        log_only = all(report["type"] in _LOG_ONLY for report, _, _ in reported)
        with plane.tree(tx, root_id, {report["thread"] for report, _, _ in reported} if log_only else ()) as tree:
            for report, fields, size in reported:
                thread = tree.threads.get(report["thread"])
                if thread and thread.status != "archived":
                    _apply(plane, tree, thread, report, fields, size)
    sandbox = lock_as_keeper(tx, keeper)
    if batch["spool"] != sandbox.spool:  # Its numbers would pass over the events of the volume that has replaced it.
        raise Conflict("old_spool", "these events are from a volume that the sandbox no longer has")
    with sandboxes.changing(tx, sandbox):
        sandbox.acked = max(acked, batch["first"] + len(batch["events"]) - 1)


def _apply(plane: Plane, tree: StoredTree, thread: Thread, report: _Report, fields: dict[str, Any], size: int) -> None:
    kind, current = report["type"], attempts.is_current(thread, report["attempt"])
    if kind in ("message.sent", "message.consumed"):
        if current:
            attempts.message_moved(tree, thread, fields["message_id"], consumed=kind == "message.consumed")
        elif kind == "message.consumed" and report["attempt"] == thread.attempt:
            attempts.taken_late(tree, thread, fields["message_id"])
        return
    if kind == "turn.ended":
        if current:
            fields |= _as_the_gateway_saw_it(plane, tree, thread, fields)
            detail, answer = (_encodable(fields.get(name)) for name in ("detail", "answer"))
            ok = fields["status"] == "completed"
            attempts.attempt_ended(tree, thread, ok, fields.get("reason"), detail and detail[-8000:], answer)
        return
    if kind == "model.call":
        if thread.where != "local":  # Elsewhere the gateway counts.
            return
        fields = _self_reported(plane, fields)
        budgets.charge(tree, thread, fields)
        spend.record(tree.tx, thread, fields, tree.now)
    elif kind == "permission.requested" and current:
        thread.waiting = "needs permission; see `thread logs`"
    elif kind == "harness.started" and current and thread.agent:
        thread.model, thread.thinking = fields["model"] or thread.model, fields["thinking"]
    tree.log_reported(thread, kind, report["at"], min(report["turn"], thread.turn), fields, size)
    if kind == "model.call" and current and (gauge := budgets.spent(tree, thread)):
        budgets.enforce(tree, gauge)


def _as_the_gateway_saw_it(plane: Plane, tree: StoredTree, thread: Thread, ended: dict[str, Any]) -> dict[str, str]:
    """Correct the end of an ACP agent's turn. An agent may take a cut reply for whole, or any error for an outage."""
    completed = ended["status"] == "completed"
    if not plane.catalog.is_acp(thread.provider) or not (completed or ended.get("reason") == "outage"):
        return {}
    calls = events.of_types(tree.tx, thread.id, ["model.call"], after=thread.turn_seq)
    own = [call for call in calls if same_model(thread.model, call["model"] or "")]
    last = own[-1] if own else {}
    if last.get("failure") == "output_limit" or (last.get("failure") and not completed):
        return {"status": "failed", "reason": last["failure"], "detail": last["detail"]}
    return {}


def _encodable(text: str | None) -> str | None:
    """JSON can carry half of a surrogate pair, which no response could."""
    return text and text.encode(errors="replace").decode()


def _self_reported(plane: Plane, call: dict[str, Any]) -> dict[str, Any]:
    """At list prices, and so an estimate: a person's own login may be a subscription."""
    counts = {name: call.get(name, 0) for name in _TOKENS}
    upstream = plane.catalog.upstreams.get(call.get("upstream") or "")
    price = upstream.price((call["model"] or "").removeprefix(f"{upstream.name}/")) if upstream else UNKNOWN
    cost = price.cost(Usage(**{name.removesuffix("_tokens"): count for name, count in counts.items()}))
    return {"duration": 0, **call, **counts, "cost_usd": cost, "estimated": True, "self_reported": True}

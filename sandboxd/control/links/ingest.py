"""Commits what a runner reports. It is believed only about its own sandbox's threads, and only in known shapes."""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from sandboxd.control.checkpoints import recording
from sandboxd.control.checks.schemas import Attempt
from sandboxd.control.event_schema import for_pydantic, type_name
from sandboxd.control.sandboxes.lifecycle import lock_as_keeper
from sandboxd.control.threads import attachments
from sandboxd.control.trees import Trees
from sandboxd.errors import Conflict
from sandboxd.link.session import Unchecked
from sandboxd.models.catalog import Catalog
from sandboxd.models.prices import UNKNOWN, Usage
from sandboxd.models.upstreams import same_model
from sandboxd.rules.event_types import ModelCalled, Report, RunnerEvent, Stamp, TurnEnded, UsageReported
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.rules.trees import attempts, budgets, checking
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, sandboxes, threads
from sandboxd.store.accounts import spend
from sandboxd.store.base import Tx
from sandboxd.store.trees import StoredTree

logger = logging.getLogger(__name__)

_BATCH_EVENTS = 5000  # Well above what a runner sends, and few enough that no other write waits long.
_EVENT_BYTES = 64  # What an event takes in the log besides its fields, so that empty ones are not free.


class _Batch(TypedDict):
    spool: str
    first: Annotated[int, Field(ge=0, lt=2**62)]
    events: Annotated[list[Any], Field(max_length=_BATCH_EVENTS)]


_SHAPES: dict[str, TypeAdapter[RunnerEvent]] = {
    type_name(shape): TypeAdapter(for_pydantic(shape, without=Stamp.__annotations__)) for shape in get_args(RunnerEvent)
}
_REPORT: TypeAdapter[Report] = TypeAdapter(for_pydantic(Report))
_BATCH = TypeAdapter(_Batch)
_LOG_ONLY = ("output", "tool.started", "tool.finished", "tool.image")


Answers = Mapping[Attempt, checking.Validated]


def commit(tx: Tx, trees: Trees, catalog: Catalog, kept: Sandbox, params: Unchecked, answers: Answers) -> None:
    """Apply the part of a batch that is new, and move the sandbox's acknowledgement past it."""
    batch = _BATCH.validate_python(params)
    acked = sandboxes.get(tx, kept.id).acked
    malformed = 0
    owners: dict[str, Thread | None] = {}
    by_tree: dict[str, list[tuple[Report, RunnerEvent, int]]] = defaultdict(list)
    for raw in batch["events"][max(0, acked + 1 - batch["first"]) :]:
        try:
            report = _REPORT.validate_python(raw)
            event = _SHAPES[report["type"]].validate_python(raw)
            size = len(event["text"]) if event["type"] == "output" else len(json.dumps(event, allow_nan=False))
        except (ValidationError, KeyError, ValueError, RecursionError):
            malformed += 1
            continue
        if report["thread"] not in owners:
            owners[report["thread"]] = threads.find(tx, report["thread"])
        if (owner := owners[report["thread"]]) and owner.sandbox_id == kept.id:
            by_tree[owner.root_id].append((report, event, size + _EVENT_BYTES))
    if malformed:
        logger.warning("sandbox %s sent %d malformed events", kept.id, malformed)

    for root_id, reported in sorted(by_tree.items()):
        log_only = all(report["type"] in _LOG_ONLY for report, _, _ in reported)
        with trees.locked(tx, root_id, {report["thread"] for report, _, _ in reported} if log_only else ()) as tree:
            for report, event, size in reported:
                thread = tree.threads.get(report["thread"])
                if thread and thread.status != "archived":
                    _apply(catalog, tree, thread, report, event, size, answers)
    sandbox = lock_as_keeper(tx, kept)
    if batch["spool"] != sandbox.spool:  # Its numbers would pass over the events of the volume that has replaced it.
        raise Conflict("old_spool", "these events are from a volume that the sandbox no longer has")
    with sandboxes.changing(tx, sandbox):
        sandbox.acked = max(acked, batch["first"] + len(batch["events"]) - 1)


def _apply(
    catalog: Catalog, tree: StoredTree, thread: Thread, report: Report, event: RunnerEvent, size: int, answers: Answers
) -> None:
    current, turn = attempts.is_current(thread, report["attempt"]), min(report["turn"], thread.turn)
    match event["type"]:
        case "message.sent" | "message.consumed":
            consumed = event["type"] == "message.consumed"
            if current:
                attempts.message_moved(tree, thread, event["message_id"], consumed=consumed)
            elif consumed and report["attempt"] == thread.attempt:
                attempts.taken_late(tree, thread, event["message_id"])
        case "turn.ended":
            if current:
                ended = _as_the_gateway_saw_it(catalog, tree, thread, event)
                detail, answer = _encodable(ended.get("detail")), _encodable(ended.get("answer"))
                ok = ended["status"] == "completed"
                detail, validated = detail and detail[-8000:], answers.get((thread.id, thread.attempt))
                attempts.attempt_ended(tree, thread, ok, ended.get("reason"), detail, answer, validated)
        case "check.ended":
            if current:
                checking.check_ended(tree, thread, event | {"output": _encodable(event["output"]) or ""})
        case "tool.image":
            attachments.keep_tool_image(tree, thread, event, report["at"], turn)
        case "checkpoint.taken":
            recording.taken(tree, thread, turn, event)
        case "files.changed":
            recording.changed(tree, thread, event)
        case "rewind.done":
            recording.rewound(tree, thread, event | {"failure": _encodable(event["failure"])}, size)
        case "model.call":
            if thread.where == "local":  # Elsewhere the gateway counts.
                call = _self_reported(catalog, event)
                budgets.charge(tree, thread, call)
                spend.record(tree.tx, thread, call, tree.now)
                tree.log_reported(thread, call, report["at"], turn, size)
                if current and (gauge := budgets.spent(tree, thread)):
                    budgets.enforce(tree, gauge)
        case _:
            if event["type"] == "permission.requested" and current:
                thread.waiting = "needs permission; see `thread logs`"
            elif event["type"] == "harness.started" and current and thread.agent:
                thread.model, thread.thinking = event["model"] or thread.model, event["thinking"]
            tree.log_reported(thread, event, report["at"], turn, size)


def _as_the_gateway_saw_it(catalog: Catalog, tree: StoredTree, thread: Thread, ended: TurnEnded) -> TurnEnded:
    """Correct the end of an ACP agent's turn. An agent may take a cut reply for whole, or any error for an outage."""
    completed = ended["status"] == "completed"
    if not catalog.is_acp(thread.provider) or not (completed or ended.get("reason") == "outage"):
        return ended
    calls = events.of_types(tree.tx, thread.id, ["model.call"], after=thread.turn_seq)
    own = [call for call in calls if call["type"] == "model.call" and same_model(thread.model, call["model"] or "")]
    failure = own[-1].get("failure") if own else None
    if failure == "output_limit" or (failure and not completed):
        return ended | {"status": "failed", "reason": failure, "detail": own[-1].get("detail")}
    return ended


def _encodable(text: str | None) -> str | None:
    """Replace lone surrogates, which JSON can carry but no response could."""
    return text and text.encode(errors="replace").decode()


def _self_reported(catalog: Catalog, call: UsageReported) -> ModelCalled:
    """Price a call that a harness reported. It is an estimate, since a person's own login may be a subscription."""
    usage = Usage(
        input=call.get("input_tokens", 0),
        output=call.get("output_tokens", 0),
        cache_read=call.get("cache_read_tokens", 0),
        cache_write=call.get("cache_write_tokens", 0),
    )
    upstream = catalog.upstreams.get(call.get("upstream") or "")
    price = upstream.price((call["model"] or "").removeprefix(f"{upstream.name}/")) if upstream else UNKNOWN
    return {
        "type": "model.call",
        "model": call["model"],
        "upstream": call.get("upstream"),
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cost_usd": price.cost(usage),
        "estimated": True,
        "self_reported": True,
        "duration": call.get("duration", 0),
    }

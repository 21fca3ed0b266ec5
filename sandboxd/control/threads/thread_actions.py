"""What callers do to a thread that exists."""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

from pydantic import JsonValue

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.requests import NewAttachment
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.spend import storage
from sandboxd.control.spend.space import StorageSpace
from sandboxd.control.threads import attachments
from sandboxd.control.trees import Trees
from sandboxd.control.waiting import until
from sandboxd.errors import Conflict, Invalid, NotFound, TooLarge
from sandboxd.gateway.server import Gateway
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import OFFLINE
from sandboxd.rules.trees import best_of, messages, stopping
from sandboxd.rules.trees.thread import EXTERNAL, Thread
from sandboxd.store import events, hub, idempotency, sandboxes, threads
from sandboxd.store.base import Store, Tx
from sandboxd.store.trees import StoredTree

STOP_SECONDS = 20
LONG = 2**20
_NO_ANSWER = "its sandbox does not answer; the stop is carried out as soon as it does"


def check_size(limits: LimitsConfig, text: str) -> None:
    limit = limits.message
    if len(text.encode()) > limit:
        raise TooLarge("too_large", f"the text is over {limit} bytes (limits.message); put it in a file and name that")


def is_parent(tx: Tx, who: Principal, child: Thread) -> bool:
    """Whether the caller is this child's parent. A user speaks for their external roots."""
    if who.thread or child.parent_id is None or child.side:
        return who.thread is not None and who.thread.id == child.parent_id
    return who.user == child.user and threads.get(tx, child.parent_id).provider == EXTERNAL


async def tell(
    trees: Trees,
    space: StorageSpace,
    grant: ThreadGrant,
    text: str,
    key: idempotency.Key | None = None,
    wait: bool = False,
    files: Sequence[NewAttachment] = (),
    now: bool = False,
) -> str:
    """Send a message to a thread, and return the message's id."""
    who, thread = grant.who, grant.require("message")
    check_size(space.limits, text)
    if now and not thread.is_agent:
        raise Invalid("now", f"thread {thread.id} runs no agent, so it has no tool to interrupt; stop it instead")
    incoming = await attachments.receive(space, files)

    def accept(tx: Tx) -> list[str]:
        with trees.locked(tx, thread.root_id) as tree:
            target = tree.live(thread.id)
            storage.admit(tx, space, thread.user)
            sender = tree.live(who.thread.id) if who.thread else None
            message = incoming.tell(tree, target, text, sender, now=now)
            if wait and who.thread and who.thread.id == thread.parent_id:
                messages.hold(tree, target, messages.EXPECTED, messages.HOLD_SECONDS)
        return [message.id]

    return (await trees.store.write(lambda tx: idempotency.once(tx, key, lambda: accept(tx))))[0]


async def ask(trees: Trees, space: StorageSpace, grant: ThreadGrant, text: str, key: idempotency.Key | None) -> None:
    thread = grant.require("act")
    check_size(space.limits, text)

    def accept(tx: Tx) -> list[str]:
        with trees.locked(tx, thread.root_id) as tree:
            storage.admit(tx, space, thread.user)
            messages.ask(tree, tree.live(thread.id), text)
        return [thread.id]

    await trees.store.write(lambda tx: idempotency.once(tx, key, lambda: accept(tx)))


async def acknowledge(trees: Trees, grant: ThreadGrant, turn: int) -> None:
    """Mark a child's result as read by its parent. Anyone else's reading leaves the notice in place."""
    who, child = grant.who, grant.require("read")

    def take(tree: StoredTree) -> None:
        if child.id in tree.threads and is_parent(tree.tx, who, child):
            tree.load_unread(child.parent_id, child.id)
            messages.take_result(tree, tree.threads[child.id], turn)

    await trees.change(child.root_id, take)


async def acknowledge_comparison(trees: Trees, grant: ThreadGrant) -> None:
    """Mark the notice of a best-of as read by the parent of this candidate."""
    who, child = grant.who, grant.require("read")

    def take(tree: StoredTree) -> None:
        if child.best_of and child.id in tree.threads and is_parent(tree.tx, who, child):
            for candidate in threads.candidates(tree.tx, child):
                tree.load_unread(child.parent_id, candidate.id)
            best_of.take_comparison(tree, tree.threads[child.id])

    await trees.change(child.root_id, take)


async def mark_read(trees: Trees, grant: ThreadGrant, ids: list[str]) -> None:
    await take_messages(trees, grant.require("act"), ids)


async def take_messages(trees: Trees, thread: Thread, ids: list[str]) -> None:
    def take(tree: StoredTree) -> None:
        if thread.id in tree.threads:
            tree.load_unread(thread.id, seqs=[int(id) for id in ids])
            messages.take(tree, tree.threads[thread.id], ids)

    await trees.change(thread.root_id, take)


async def raise_limits(trees: Trees, grant: ThreadGrant, budget_usd: float | None, timeout: float | None) -> None:
    thread = grant.require("decide")
    await trees.change(
        thread.root_id, lambda tree: messages.raise_limits(tree, tree.live(thread.id), budget_usd, timeout)
    )


async def permit(trees: Trees, grant: ThreadGrant, request_id: str, allow: bool, message: str) -> None:
    who, thread = grant.who, grant.require("decide")

    def answer(tree: StoredTree) -> None:
        current = tree.live(thread.id)
        history = events.of_types(tree.tx, thread.id, ("permission.requested", "permission.answered"), current.turn_seq)
        latest = {
            event["request_id"]: event["type"]
            for event in history
            if event["type"] == "permission.requested" or event["type"] == "permission.answered"
        }
        if request_id not in latest:
            raise NotFound("unknown_request", f"thread {thread.id} has no open permission request {request_id}")
        if latest.pop(request_id) == "permission.answered" or current.status != "running":
            raise Conflict("answered", f"permission request {request_id} is no longer open")
        if "permission.requested" not in latest.values():
            current.waiting = None
        tree.log(current, {"type": "permission.answered", "request_id": request_id, "allow": allow, "user": who.user})
        tree.command(current, "permission", {"request_id": request_id, "allow": allow, "message": message})

    await trees.change(thread.root_id, answer)


@dataclass(frozen=True)
class Stop:
    halt: stopping.Halt
    failed: dict[str, str]
    """Threads whose processes may still run, each with the cause."""


async def stop(trees: Trees, gateway: Gateway, grant: ThreadGrant) -> Stop:
    return await stop_subtree(trees, gateway, grant.require("stop"), grant.who.thread)


async def stop_subtree(trees: Trees, gateway: Gateway, thread: Thread, by: Thread | None = None) -> Stop:
    """Stop a thread and its descendants, and wait until their processes are gone.

    From the commit on, the subtree can neither spawn nor call a model.
    """

    def halt(tree: StoredTree) -> tuple[stopping.Halt, list[Thread]]:
        if thread.id not in tree.threads:
            return stopping.Halt(), []
        top = tree.threads[thread.id]
        unread = threads.open_messages(tree.tx, top.id, "notice", "comparison", "question")
        tree.load_unread(top.id, seqs=[message.seq for message in unread])
        return stopping.stop(tree, top, by.id if by else None), tree.subtree(top)

    report, members = await trees.change(thread.root_id, halt)
    return Stop(report, await _processes_left(trees, gateway, members))


async def emergency_stop(trees: Trees, gateway: Gateway, grant: ThreadGrant) -> Stop:
    who, root = grant.who, grant.require("stop")
    access.require_person(who, "use the emergency stop")
    if root.parent_id:
        raise Invalid("not_a_root", f"thread {root.id} is not a root; its tree's root is {root.root_id}")
    return await stop_subtree(trees, gateway, root)


async def _processes_left(trees: Trees, gateway: Gateway, members: list[Thread]) -> dict[str, str]:
    gateway.cut([member.id for member in members])
    places = {member.sandbox_id for member in members if member.sandbox_id}
    ids = [member.id for member in members]
    topics = [hub.sandbox(place) for place in places]
    offline = await trees.store.read(lambda tx: {id for id in places if sandboxes.get(tx, id).reason == OFFLINE})
    unheard = {member.id for member in members if member.sandbox_id in offline}
    unfinished = await until(
        trees.store, topics, lambda tx: sandboxes.unfinished_stops(tx, places, ids), unheard.issuperset, STOP_SECONDS
    )

    def survivors(tx: Tx) -> dict[str, str]:
        found = ((member.id, events.of_types(tx, member.id, ["stop.failed"], member.last_seq)) for member in members)
        return {id: event["message"] for id, logged in found for event in logged if event["type"] == "stop.failed"}

    def log_silence(tree: StoredTree) -> None:
        for thread_id in tree.threads.keys() & unfinished:
            tree.log(tree.threads[thread_id], {"type": "stop.failed", "message": _NO_ANSWER})

    left = await trees.store.read(survivors)
    if unfinished:
        await trees.change(members[0].root_id, log_silence)
    return left | dict.fromkeys(unfinished, _NO_ANSWER)


async def archive(trees: Trees, gateway: Gateway, grant: ThreadGrant) -> dict[str, str]:
    """Archive a subtree, and wait until each sandbox that this leaves with no thread is saved and gone.

    The result is the threads whose processes may still run, each with the cause.
    """
    thread, by = grant.require("archive"), grant.who.thread

    def put_away(tree: StoredTree) -> tuple[list[Thread], set[str]]:
        if thread.id not in tree.threads:
            return [], set()
        members = stopping.archive(tree, tree.threads[thread.id], by.id if by else None)
        return members, {member.sandbox_id for member in members if member.sandbox_id}

    def commit(tx: Tx) -> tuple[list[Thread], list[str]]:
        with trees.locked(tx, thread.root_id) as tree:
            members, places = put_away(tree)
        return members, [place for place in sorted(places) if lifecycle.remove_if_unused(tx, place)]

    members, emptied = await trees.store.write(commit)
    left = await _processes_left(trees, gateway, members)
    gone = {place for place in emptied if (await lifecycle.wait_for_removal(trees.store, place)).state == "removed"}
    return {member.id: left[member.id] for member in members if member.id in left and member.sandbox_id not in gone}


@dataclass(frozen=True)
class Output:
    text: str
    complete: bool
    turn: int
    status: str
    reason: str | None
    detail: str | None
    json: JsonValue = None
    """The answer as a value, once it has completed under a schema. A request for a part leaves it out."""


def output(tx: Tx, grant: ThreadGrant, most: int = LONG) -> Output:
    """What the latest turn said: an agent's last message once it has settled, and else what it has written.

    That can be a whole log, so a text of `most` characters may be only the start: `long_output` has all of it.
    """
    thread = grant.require("read")
    turn = threads.turn(tx, thread.id, thread.turn)
    if turn and turn.answer is not None:
        text = turn.answer
    else:
        text = events.written(tx, thread.id, thread.turn, thread.turn_seq, turn.last_seq if turn else events.END, most)
    if turn is None:
        return Output(text, False, thread.turn, thread.status, thread.reason, thread.detail)
    complete = turn.status == "completed" and thread.done
    value = json.loads(text) if thread.answer_schema and thread.verdict == "passed" else None
    return Output(text, complete, turn.number, turn.status, turn.reason, turn.detail, value)


async def output_part(store: Store, grant: ThreadGrant, offset: int, limit: int) -> Output:
    """`output` with only `limit` characters from `offset`. It never holds the rest."""
    start = replace(await store.read(output, grant, min(offset + limit, LONG)), json=None)
    if offset + limit <= LONG or len(start.text) < LONG:
        return replace(start, text=start.text[offset : offset + limit])
    part = ""
    async for text in long_output(store, grant):
        part += text[offset : offset + limit - len(part)]
        offset = max(0, offset - len(text))
        if len(part) == limit:
            break
    return replace(start, text=part)


async def long_output(store: Store, grant: ThreadGrant) -> AsyncIterator[str]:
    """The whole text of `output`, a page at a time."""
    thread = grant.require("read")

    def page(tx: Tx, after: int, last: str) -> tuple[int, list[str]]:
        lines = events.lines(tx, thread.id, after, end)
        pieces = events.words((line.event() for line in lines), thread.turn, last)
        return lines[-1].seq if lines else end, list(pieces)

    turn = await store.read(threads.turn, thread.id, thread.turn)
    if turn and turn.answer is not None:
        yield turn.answer
        return
    end = turn.last_seq if turn else thread.last_seq + 1
    after, last = thread.turn_seq, events.BREAK
    while after < end:
        after, pieces = await store.read(page, after, last)
        if pieces:
            last = pieces[-1]
            yield "".join(pieces)

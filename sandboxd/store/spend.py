"""Keeps the sums of spend up to date with the log."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import bindparam, or_

from sandboxd.model.thread import Thread
from sandboxd.store.base import Tx
from sandboxd.store.tables.spend import TOKENS, daily_spend, open_calls, recent_spend

RECENT_SECONDS = 3600
_CLOSE = open_calls.delete().where(open_calls.c.id == bindparam("call_id"))


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


def record(tx: Tx, thread: Thread, call: Mapping[str, Any], at: float) -> None:
    tx.execute(recent_spend.insert(), {"at": at, "root_id": thread.root_id, "cost_usd": call["cost_usd"]})
    model = "".join(filter(str.isprintable, call["model"] or ""))[:200]
    key = {"day": day_of(at), "root_id": thread.root_id, "project_id": thread.project_id or "", "model": model}
    sums = {"calls": 1, **{name: call[name] for name in (*TOKENS, "cost_usd")}}
    insert = tx.upsert(daily_spend).values(**key, **sums, user=thread.user, estimated=call["estimated"])
    added = {name: daily_spend.c[name] + insert.excluded[name] for name in sums}
    estimated = or_(daily_spend.c.estimated, insert.excluded.estimated)
    tx.execute(insert.on_conflict_do_update(index_elements=list(key), set_={**added, "estimated": estimated}))


def note_open(tx: Tx, call_id: str, replica: str, caller: Mapping[str, Any], call: Mapping[str, Any]) -> None:
    insert = tx.upsert(open_calls).values(id=call_id, replica=replica, caller=caller, call=call)
    tx.execute(insert.on_conflict_do_update(index_elements=["id"], set_={"call": insert.excluded.call}))


def close(tx: Tx, call_id: str) -> None:
    tx.execute(_CLOSE, {"call_id": call_id})


def left_open(tx: Tx, alive: Collection[str]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    query = open_calls.select().where(open_calls.c.replica.not_in(alive)).with_for_update(skip_locked=True)
    return [(row.caller, row.call) for row in tx.execute(query)]


def forget_old(tx: Tx, now: float) -> None:
    tx.execute(recent_spend.delete().where(recent_spend.c.at < now - RECENT_SECONDS))

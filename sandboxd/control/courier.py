"""Carries a sandbox's stored commands over one link, in order, and forgets each once the runner has done it."""

import asyncio
from contextlib import suppress
from typing import Any

from sandboxd.control import briefing, lifecycle
from sandboxd.control.plane import Plane
from sandboxd.errors import Problem
from sandboxd.link.session import Link, LinkClosed
from sandboxd.model import reports
from sandboxd.model.sandbox import Sandbox
from sandboxd.store import sandboxes, threads
from sandboxd.store.base import Tx


class Courier:
    def __init__(self, plane: Plane, sandbox: Sandbox, link: Link) -> None:
        self._plane, self._sandbox, self._link = plane, sandbox, link
        self._sent: set[int] = set()
        self._calls: set[asyncio.Task[None]] = set()

    def unsent(self, tx: Tx) -> list[briefing.Order]:
        waiting = sandboxes.waiting_commands(tx, self._sandbox.id)
        self._sent &= {row.id for row in waiting}
        return [
            briefing.order(tx, row.id, row.op, row.thread_id, row.body) for row in waiting if row.id not in self._sent
        ]

    async def send(self, orders: list[briefing.Order]) -> None:
        for order in orders:
            self._sent.add(order.id)
            if order.op == "stop":
                self._plane.gateway.cut([order.thread_id])
            try:
                params = await briefing.brief(self._plane, order)
            except Problem as problem:
                await self._plane.store.write(self._finish, order, problem)
                continue
            call = asyncio.create_task(self._call(order, params))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)

    async def _call(self, order: briefing.Order, params: dict[str, Any] | None) -> None:
        problem = None
        try:
            result = params and await self._link.call("command", params)
            if isinstance(result, dict) and result.get("left"):
                problem = Problem("stop", f"these processes could not be ended: {str(result['left'])[:200]}")
        except LinkClosed:
            return
        except Problem as refusal:
            problem = refusal
        try:
            await self._plane.store.write(self._finish, order, problem)
        except Problem as error:
            self._link.close(error.message)  # The next link sends the command again.

    def _finish(self, tx: Tx, order: briefing.Order, problem: Problem | None) -> None:
        if problem and order.op in ("turn", "stop"):
            with self._plane.tree(tx, threads.get(tx, order.thread_id).root_id) as tree:
                thread = tree.threads.get(order.thread_id)
                if thread and order.op == "stop":
                    tree.log(thread, "stop.failed", message=problem.message)
                elif thread and reports.is_current(thread, order.body["attempt"]):
                    reports.attempt_ended(tree, thread, False, problem.code, problem.message, None)
            lifecycle.fenced(tx, self._sandbox)
        sandboxes.finish_command(tx, self._sandbox.id, order.id, announce=order.op == "stop")

    async def drain(self, seconds: float) -> None:
        with suppress(TimeoutError):
            if self._calls:
                await asyncio.wait(self._calls, timeout=seconds)

    def close(self) -> None:
        for call in self._calls:
            call.cancel()

"""Posts events to the administrator's endpoints as Standard Webhooks, retrying from the log."""

import asyncio
import json
import logging
import time
from datetime import UTC, datetime

import aiohttp
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook
from yarl import URL

from sandboxd.config import Config
from sandboxd.config.base import read_secret
from sandboxd.control.observe import outbox_leases
from sandboxd.errors import Invalid, Problem
from sandboxd.outbound import Outbound, explain
from sandboxd.store import events, hub, outbox, threads
from sandboxd.store.base import Store, Tx

logger = logging.getLogger(__name__)

RETRY_SECONDS = (1, 5, 30, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 14 * 3600, 20 * 3600, 24 * 3600)
ANSWER_SECONDS = (60, 180, 600)
"""For the first try, the second, and the rest. A receiver that answers too late may have acted all the same."""
_AT_ONCE = 16
_THREAD_FIELDS = ("id", "parent_id", "root_id", "user", "project_id", "provider", "model", "title", "trace_id", "done")


class Endpoint:
    """Delivers events to one webhook.

    Make it before the first write: from then on the store keeps an outbox row for each of its events.
    """

    def __init__(self, store: Store, config: Config, name: str) -> None:
        self._store, self._egress = store, config.egress
        self._name, self._config, self._consumer = name, config.webhooks[name], f"webhook:{name}"
        self._signer()
        for type in set(self._config.events):
            store.routes.setdefault(type, []).append(self._consumer)

    def _signer(self) -> Webhook:
        secret = read_secret(self._config.secret_env, self._config.secret_file)
        try:
            return Webhook(secret or "")
        except (ValueError, EmptyWebhookSecretError) as error:
            source = self._config.secret_file or self._config.secret_env
            raise Invalid("config", f"[webhooks.{self._name}]: {source} must hold `whsec_` and then base64") from error

    async def run(self) -> None:
        store, client = self._store, Outbound(self._egress)
        sending: set[asyncio.Task[None]] = set()
        try:
            async with asyncio.TaskGroup() as tasks:
                with store.hub.watch(hub.OUTBOX) as watch:
                    while True:
                        sending = {task for task in sending if not task.done()}
                        room = _AT_ONCE - len(sending)
                        due = await store.read(outbox.next_due, self._consumer) if room else None
                        if due is None or due > time.time():
                            await watch.wait(due and due - time.time())
                            continue
                        for row in await store.write(outbox.lease, self._consumer, room, outbox_leases.LEASE_SECONDS):
                            sending.add(task := tasks.create_task(self._deliver(client, row)))
                            task.add_done_callback(lambda _: watch.event.set())
        except* Problem as problems:  # The store is down; the service is started again.
            raise problems.exceptions[0] from None
        finally:
            await client.close()

    async def _deliver(self, client: Outbound, row: outbox.Leased) -> None:
        body = await self._store.read(_payload, row.thread_id, row.seq)
        seconds = ANSWER_SECONDS[min(row.attempts, len(ANSWER_SECONDS) - 1)]
        async with outbox_leases.renewed(self._store, [row.id]):
            failure = body and await self._post(client, f"{row.thread_id}_{row.seq}", body, seconds)
        if failure and row.attempts < len(RETRY_SECONDS):
            logger.warning("webhook %s: %s; it is sent again", self._name, failure)
            await self._store.write(outbox.postpone, [row.id], RETRY_SECONDS[row.attempts])
            return
        if failure:
            logger.error("webhook %s: gave up on event %s of %s: %s", self._name, row.seq, row.thread_id, failure)
        await self._store.write(outbox.finish, [row.id])

    async def _post(self, client: Outbound, message_id: str, body: str, seconds: float) -> str | None:
        """Post one signed event. Returns why it did not arrive, or None if it did."""
        now = datetime.now(UTC)
        try:
            headers = {
                "Content-Type": "application/json",
                "webhook-id": message_id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": self._signer().sign(message_id, now, body),
            }
            url, data = URL(str(self._config.url)), bytearray(body.encode())
            async with asyncio.timeout(seconds):
                answer = await client.request("POST", url, headers, data, seconds)
                answer.release()
        except (aiohttp.ClientError, TimeoutError, Problem) as error:
            return explain(error)
        return None if 200 <= answer.status < 300 else f"it answered {answer.status}"


def _payload(tx: Tx, thread_id: str, seq: int) -> str | None:
    thread, event = threads.find(tx, thread_id), events.at(tx, thread_id, [seq]).get(seq)
    # Every thread under a bound is warned, and one webhook for the thread that has it is enough.
    if thread is None or event is None or (event["type"] == "limit.warning" and event["keeper_id"] != thread_id):
        return None
    data = {"thread": {name: getattr(thread, name) for name in _THREAD_FIELDS}, "event": event}
    return json.dumps({"type": event["type"], "timestamp": event["at"], "data": data})

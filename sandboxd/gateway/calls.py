"""One model call: the key goes in, the reply streams back, and its usage is recorded."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import aiohttp
from aiohttp import web

from sandboxd.errors import Problem
from sandboxd.gateway import estimates, passthrough
from sandboxd.gateway.base import ModelCall
from sandboxd.gateway.counted_input import Conversation
from sandboxd.gateway.metering import Events, Meter, error_message
from sandboxd.gateway.model_request import ModelRequest
from sandboxd.models.prices import UNKNOWN
from sandboxd.models.upstreams import Upstream
from sandboxd.outbound import Outbound, explain
from sandboxd.rules.call_failures import classify

MAX_BODY = 64 * 2**20
"""Of a request, a reply that is not streamed, or one event. The vendors' own limits are lower."""
_MAX_ERROR = 2**16
_BROKEN = (aiohttp.ClientError, TimeoutError)


class Call:
    def __init__(
        self,
        upstream: Upstream,
        asked: ModelRequest,
        earlier: Conversation,
        record: Callable[[ModelCall], Awaitable[None]],
    ) -> None:
        self._upstream = upstream
        self._asked = asked
        self._endpoint, self._body, self._model = asked.endpoint, asked.body, asked.model
        self._earlier = earlier
        self._most_input = estimates.most_input(asked, earlier)
        self._most_cost = estimates.most_cost(upstream, asked, self._most_input)
        self._record = record
        self._settled = asked.is_free
        self._started = time.monotonic()
        self._meter = Meter()
        self._status: int | None = None
        self._secrets: list[str] = []

    @property
    def is_open(self) -> bool:
        """Whether it has yet to be recorded."""
        return not self._settled

    def most_cost(self) -> float:
        """What to keep reserved for it."""
        closer = estimates.most_cost_once_read(self._upstream, self._asked, self._meter.usage)
        return self._most_cost if closer is None else closer

    async def run(self, request: web.BaseRequest, outbound: Outbound) -> web.StreamResponse:
        self._started, self._meter = time.monotonic(), Meter()  # It may have waited for its reservation.
        try:
            return await self._forward(request, outbound)
        finally:
            # If nothing has settled the call yet, our side cut it: the harness left, or the thread or server stopped.
            await self._settle(cut=True)

    async def _forward(self, request: web.BaseRequest, outbound: Outbound) -> web.StreamResponse:
        upstream = self._upstream
        try:
            secrets = upstream.secret_headers()
        except Problem as problem:
            await self._fail("auth", problem.message)
            return passthrough.refusal(self._endpoint, Problem("auth", problem.message))
        fixed = {name.lower(): value for name, value in upstream.config.headers.items()}
        self._secrets = list(secrets.values())
        headers = passthrough.to_upstream(request.headers)
        if "anthropic-beta" in fixed and "anthropic-beta" in headers:  # The body depends on the harness's own.
            fixed["anthropic-beta"] += "," + headers["anthropic-beta"]
        url = upstream.url(self._endpoint)
        if "beta" in request.query:
            url = url.update_query(beta=request.query["beta"])
        try:
            silence = upstream.config.timeout_seconds
            async with await outbound.request("POST", url, headers | fixed | secrets, self._body, silence) as reply:
                self._status = reply.status
                if reply.status < 300 and reply.content_type == "text/event-stream":
                    return await self._stream(request, reply)
                return await self._whole(reply)
        except _BROKEN as error:
            return await self._outage(f"cannot reach {upstream.name}: {explain(error)}")

    async def _whole(self, reply: aiohttp.ClientResponse) -> web.Response:
        if 300 <= reply.status < 400:
            name = self._upstream.name
            return await self._outage(f"{name} answered with a redirect; correct [upstreams.{name}] base_url")
        read = bytearray()
        async for chunk in reply.content.iter_any():
            read += chunk
            if len(read) > (MAX_BODY if reply.ok else _MAX_ERROR):
                break
        body = bytes(read)
        if not reply.ok:
            body = passthrough.scrub(body, self._secrets)
            text = body.decode(errors="replace")
            await self._fail(classify(reply.status, text), error_message(text) or f"status {reply.status}")
        elif self._meter.document(body):
            body = passthrough.scrub(body, self._secrets) if self._meter.over and self._meter.failure else body
            await self._settle()
        else:
            name = self._upstream.name
            return await self._outage(
                f"{name} answered with neither JSON nor events; check [upstreams.{name}] base_url"
            )
        return web.Response(status=reply.status, headers=passthrough.to_harness(reply.headers), body=body)

    async def _stream(self, request: web.BaseRequest, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status, headers=passthrough.to_harness(reply.headers))
        events, meter = Events(), self._meter
        why = "it ended early"
        try:
            await response.prepare(request)
            while len(events.rest) <= MAX_BODY:
                try:
                    chunk = await reply.content.readany()
                except _BROKEN as error:
                    why = explain(error)
                    break
                if not chunk:
                    await self._pass(response, [bytes(events.rest)])
                    break
                await self._pass(response, events.feed(chunk))
        except ConnectionError:
            return response  # The harness has gone.
        if meter.finished:
            await self._settle()
        else:
            await self._fail("outage", f"the reply from {self._upstream.name} broke off: {why}", cut=True)
            if request.transport:
                request.transport.close()  # So that the harness cannot take half a reply for a whole one.
        return response

    async def _pass(self, response: web.StreamResponse, events: list[bytes]) -> None:
        """Meters the events and sends them on to the harness.

        Only the reply's end waits for the call to be recorded, however the network has grouped its events.
        """
        meter, body, end = self._meter, bytearray(), bytearray()
        for event in events:
            meter.event(event)
            if meter.over:
                end += passthrough.scrub(event, self._secrets) if meter.failure else event
            else:
                body += event
        if body:
            await response.write(body)
        if meter.over:
            await self._settle()
        if end:
            await response.write(end)

    async def _outage(self, detail: str) -> web.Response:
        await self._fail("outage", detail)
        return passthrough.error_reply(self._endpoint, 502, "outage", self._clean(detail), retry=True)

    async def _fail(self, reason: str, detail: str, *, cut: bool = False) -> None:
        self._meter.failure, self._meter.detail = reason, detail
        await self._settle(cut=cut)

    def _clean(self, detail: str) -> str:
        return passthrough.scrub(detail[:_MAX_ERROR].encode(errors="replace"), self._secrets).decode()[:1000]

    async def _settle(self, *, cut: bool = False) -> None:
        if self._settled:
            return
        self._settled = True
        if self._meter.counted and self._meter.usage.input and not self._meter.extras:
            self._earlier.add(self._body, self._meter.usage.input)
        await self._record(self.so_far(cut=cut))

    def so_far(self, *, cut: bool = True, ahead: float = 0) -> ModelCall:
        """The call's record, if it were to end now or `ahead` seconds from now."""
        meter, asked, usage = self._meter, self._asked, replace(self._meter.usage)
        # An upstream bills for what it began, but not for a call that it refused.
        guessed = not meter.counted and bool(usage.input or meter.generated or not meter.failure)
        if guessed:
            usage.input = usage.input or min(estimates.likely_input(asked), self._most_input)
            unseen = ahead + (int(meter.hidden_seconds) if cut else 0)
            usage.output = max(usage.output, estimates.likely_output(self._upstream, asked, meter.generated, unseen))
        # A router may answer with another model than was asked for. A price that the administrator set still holds.
        names = [self._model] if self._model in self._upstream.config.models else []
        prices = (self._upstream.price(name) for name in (*names, meter.model or self._model, self._model))
        price = next((price for price in prices if price is not UNKNOWN), UNKNOWN)
        charged = meter.cost if meter.counted and self._upstream.protocol == "openrouter" else None
        parts = [(price, usage), *((self._upstream.price(name) if name else price, own) for name, own in meter.extras)]
        searches = meter.searches or int(asked.contents.searches_itself and usage.input > 0)
        listed = sum(rates.cost(own) for rates, own in parts) + searches * estimates.search_fee(asked)
        cost = listed if charged is None else charged
        return ModelCall(
            upstream=self._upstream.name,
            protocol=self._upstream.protocol,
            model=self._model,
            input_tokens=sum(own.input for _, own in parts),
            output_tokens=sum(own.output for _, own in parts),
            cache_read_tokens=sum(own.cache_read for _, own in parts),
            cache_write_tokens=sum(own.cache_write for _, own in parts),
            cost_usd=cost,
            estimated=guessed or (any(rates.estimated for rates, _ in parts) and charged is None and cost > 0),
            cut=cut or bool(guessed and meter.failure),
            http_status=self._status,
            failure=meter.failure,
            detail=meter.detail and self._clean(meter.detail),
            duration=time.monotonic() - self._started,
        )

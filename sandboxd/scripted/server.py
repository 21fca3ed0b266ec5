"""The scripted model's HTTP server. It has a thread of its own, so that any code can use it."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from aiohttp import web

from sandboxd.scripted import wire
from sandboxd.scripted.conversation import Json, Protocol, Request
from sandboxd.scripted.steps import Fail, Look, Mcp, Player, Run, Say, Step, Write

Rule = Callable[[Request], Step | None]
_PROTOCOLS: dict[str, Protocol] = {"messages": "messages", "responses": "responses", "completions": "chat"}


class ScriptedModel:
    """Serves Anthropic Messages, OpenAI Responses and Chat Completions under any path prefix.

    The first of `rules` that returns a step answers a request. Failing that, the conversation's latest `script` does,
    and past its end the model repeats what it was last told, after "heard: ".

    A streamed reply comes a few characters at a time, each event in a write of its own. `seconds` is how long a reply
    takes if its step does not say, and `usage` is what every reply reports.
    """

    def __init__(self, *rules: Rule, host: str = "127.0.0.1", port: int = 0, seconds: float = 0) -> None:
        self.rules = list(rules)
        self.requests: list[Request] = []
        self.usage = wire.Usage()
        self.seconds = seconds
        self.host, self.port = host, port
        self._player = Player()
        self._changed = threading.Condition()
        self._stalled: set[str] = set()
        self._released: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted-model", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def wait(self, match: str | Callable[[Request], bool], timeout: float = 60) -> Request:
        """The first request, past or coming, that shows the model this text or passes this test."""
        test = (lambda request: match in request.text) if isinstance(match, str) else match
        with self._changed:
            found = self._changed.wait_for(lambda: next(filter(test, self.requests), None), timeout)
        if found is None:
            raise TimeoutError(f"None of {len(self.requests)} model requests matched {match!r}.")
        return found

    def wait_stalled(self, name: str, timeout: float = 60) -> None:
        """Wait until half of a `Say(..., stall=name)` has been sent."""
        with self._changed:
            if not self._changed.wait_for(lambda: name in self._stalled, timeout):
                raise TimeoutError(f"No reply stalled at {name!r}.")

    def release(self, name: str) -> None:
        """Let the replies that stall at this name go on, now and from now on."""
        self._loop.call_soon_threadsafe(lambda: self._released[name].set())

    async def _start(self) -> None:
        app = web.Application(client_max_size=256 * 1024 * 1024)
        app.router.add_post("/{prefix:.*}/{api:messages|responses|completions}", self._answer)
        app.router.add_post("/{prefix:.*}/count_tokens", self._count)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.host, self.port).start()
        self.port = self._runner.addresses[0][1]

    async def _count(self, http: web.Request) -> web.Response:
        return web.json_response({"input_tokens": self.usage.input})

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        request = Request.parse(_PROTOCOLS[http.match_info["api"]], http.path_qs, http.headers, await http.json())
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
        step = next(filter(None, (rule(request) for rule in self.rules)), None) or self._player.next(request)
        if isinstance(step, Run | Write | Look | Mcp):
            step = step.call(request)
        streamed = request.body.get("stream")
        if isinstance(step, Fail) and not (streamed and (step.midstream or step.drop)):
            return web.json_response(wire.error(request.protocol, step), status=step.status, headers=step.headers)
        said = Say("This reply is cut short.") if isinstance(step, Fail) else step
        reply = wire.reply(request.protocol, said, request.model, self.usage)
        seconds = self.seconds if said.seconds is None else said.seconds
        if not streamed:
            await asyncio.sleep(seconds)
            return web.json_response(reply.whole)

        async def send(events: list[Json]) -> None:
            for event in events:
                await response.write(wire.encode(event))
                await asyncio.sleep(seconds / (len(reply.head) + len(reply.tail)))

        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):  # The harness was stopped.
            await response.prepare(http)
            await send(reply.head)
            if isinstance(step, Say) and step.stall:
                with self._changed:
                    self._stalled.add(step.stall)
                    self._changed.notify_all()
                await self._released[step.stall].wait()
            if not isinstance(step, Fail):
                *body, last = reply.tail
                await send(body)
                await response.write_eof(wire.encode(last) + b"data: [DONE]\n\n" * (request.protocol == "chat"))
            elif step.drop and http.transport:
                http.transport.close()
            else:
                await response.write_eof(wire.encode(wire.error(request.protocol, step)))
        return response

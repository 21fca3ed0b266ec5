"""Any agent that speaks the Agent Client Protocol."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from sandboxd.errors import Problem
from sandboxd.harnesses import mcp
from sandboxd.harnesses.agent import nearest_level, text_of
from sandboxd.harnesses.channel import Json, RequestFailed
from sandboxd.harnesses.rpc import RpcAgent
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.call_failures import classify
from sandboxd.rules.link_messages import AcpAgent

_STOPS = {"refusal": "refusal", "max_tokens": "output_limit", "max_turn_requests": "exit", "cancelled": "crash"}
_MOST_RECALLED = 200_000


def _transcript(state: Path) -> Path:
    return state / "acp-transcript.md"


class Acp(RpcAgent):
    """The adapter for ACP agents.

    ACP has no system prompt, and loading a session is optional. So the first prompt of a session carries the
    instructions, and what was said before if the agent cannot recall it.
    """

    title = "The ACP agent"
    can_warm = False
    can_steer = False
    hides_statuses = True

    @property
    def _agent(self) -> AcpAgent:
        assert self.spec.acp
        return self.spec.acp

    async def launch(self) -> None:
        spec, acp = self.spec, self._agent
        self.title = spec.provider
        if self.host.off_limits:
            fix = "Use claude, codex or pi"
            raise Problem("unenforceable", f"Without Landlock, {self.title} cannot be held to read-only. {fix}.")
        self._session = self.recall().get("session")
        self._calls: dict[str, Json] = {}
        self._message_id = None
        values = {"gateway_url": self.upstream_url, "token": spec.token, "model": spec.model or ""}

        def fill(text: str) -> str:
            return re.sub(r"\{(gateway_url|token|model)\}", lambda found: values[found[1]], text)

        env = {name: fill(value) for name, value in (acp.get("env") or {}).items()}
        await self.spawn([fill(word) for word in acp["command"]], env)
        hello = await self.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        abilities = hello.get("agentCapabilities") or {}
        self._can_load = abilities.get("loadSession")
        self._takes_images = (abilities.get("promptCapabilities") or {}).get("image")
        self._speaks_http = (abilities.get("mcpCapabilities") or {}).get("http")

    async def configure(self) -> None:
        self._told = self.instructions()
        news = {} if self.recall().get("told") == self._told else {"instructions": self._told}
        place = {"cwd": str(self.host.cwd), "mcpServers": mcp.for_acp(await self._usable_servers())}
        opened = None
        if self._session and self._can_load:
            with contextlib.suppress(RequestFailed):  # It replays its history, which we skip, having no turn yet.
                opened = await self.call("session/load", {**place, "sessionId": self._session})
        if opened is None:
            try:
                opened = await self.call("session/new", place)
            except RequestFailed as refused:
                raise Problem(classify(None, refused.message), refused.message) from None
            self._session = opened["sessionId"]
            news = {"instructions": self._told, "conversation-so-far": self._history()}
        self._preface = "".join(f"<{tag}>\n{text}\n</{tag}>\n\n" for tag, text in news.items() if text)
        for option in opened.get("configOptions") or []:
            if (value := self._choose(option)) and value != option.get("currentValue"):
                await self.call(
                    "session/set_config_option", {"sessionId": self._session, "configId": option["id"], "value": value}
                )

    async def _usable_servers(self) -> mcp.Servers:
        servers = self.mcp_servers()
        for name, server in list(servers.items()):
            if "url" in server and not self._speaks_http:
                await self.mcp_failed(name, f"{self.title} takes no MCP server over HTTP.")
                del servers[name]
            elif "tools" in server or "withheld" in server:
                await self.mcp_failed(name, "ACP has no way to withhold some of its tools.")
                del servers[name]
        return servers

    @property
    def has_earlier_turns(self) -> bool:
        return self._earlier_turns

    def start_over(self) -> Callable[[], None]:
        known, said = self.recall(), _transcript(self.host.state).read_bytes()
        self.remember()

        def undo() -> None:
            self.remember(**known)
            _transcript(self.host.state).write_bytes(said)

        return undo

    def _history(self) -> str:
        own = _transcript(self.host.state)
        theirs = self.spec.fork_of and _transcript(self.host.state_of(self.spec.fork_of))
        if theirs and theirs.exists() and not own.exists():
            own.write_bytes(theirs.read_bytes())
        return own.read_bytes()[-_MOST_RECALLED:].decode(errors="replace") if own.exists() else ""

    def _choose(self, option: Json) -> str | None:
        groups = option.get("options") or []
        values: list[str] = [choice["value"] for group in groups for choice in group.get("options", [group])]
        model, thinking = self.spec.model, self.spec.thinking
        if model and "model" in (option.get("category"), option["id"]):
            if any("{model}" in text for text in self._configuration()):
                return None
            if chosen := next((v for v in values if v == model), None) or next(
                (v for v in values if v.endswith(f"/{model}")), None
            ):
                return chosen
            raise Problem("model_not_found", f"{self.title} has no model {model!r}. It has {', '.join(values[:20])}.")
        if thinking and option.get("category") == "thought_level":
            return level if (level := nearest_level(thinking, values)) in values else None
        return None

    def _configuration(self) -> list[str]:
        acp = self._agent
        return [*acp["command"], *(acp.get("env") or {}).values()]

    async def prompt(self, turn: Turn, ids: list[str], text: str) -> None:
        turn.unread["prompt"] = ids
        if ids:
            self._earlier_turns = self.recall().get("session") == self._session
        self._record("user", text)
        text, self._preface = self._preface + text, ""
        shown = [image.block() for image in self.images_of(ids) if self._takes_images]
        self.tasks.start(self._prompt(turn, [*shown, {"type": "text", "text": text}]))

    async def _prompt(self, turn: Turn, blocks: list[Json]) -> None:
        """Send a prompt and wait for its answer, which is the end of the turn.

        The answer to this request is the end of the turn.
        """
        async with self.reading("session/prompt", essential=True):
            await self._converse(turn, blocks)
            turn.idle.set()

    async def _converse(self, turn: Turn, blocks: list[Json]) -> None:
        try:
            params = {"sessionId": self._session, "prompt": blocks}
            result = await self.call("session/prompt", params)
            await turn.consumed("prompt")
            if reason := _STOPS.get(result.get("stopReason", "")):
                turn.failure = reason, f"{self.title} stopped with {result['stopReason']}."
            if reason == "output_limit":
                turn.reply_cut()
            async with self.reading("usage"):
                usage = result.get("usage") or {}
                read, written = usage.get("cachedReadTokens") or 0, usage.get("cachedWriteTokens") or 0
                input, output = usage.get("inputTokens", 0) + read + written, usage.get("outputTokens", 0)
                await self.report_usage(None, input=input, output=output, read=read, written=written)
            self._record("assistant", turn.answer)
        except RequestFailed as refused:
            await turn.consumed("prompt")
            turn.failure = classify(None, refused.message), refused.message
        except Problem as problem:
            turn.failure = problem.code, problem.message

    def _record(self, role: str, text: str) -> None:
        self.remember(session=self._session, told=self._told)
        with _transcript(self.host.state).open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"## {role}\n{text}\n\n")

    async def abort(self, *, drop_queued: bool) -> None:
        self.notify("session/cancel", {"sessionId": self._session})

    async def notified(self, turn: Turn, method: str, params: Json) -> None:
        if method != "session/update" or params["sessionId"] != self._session:
            return
        update = params["update"]
        kind = update["sessionUpdate"]
        if kind in ("agent_message_chunk", "agent_thought_chunk"):
            await turn.consumed("prompt")
            if update.get("messageId") != self._message_id:
                self._message_id = update.get("messageId")
                turn.next_message()
            await (turn.say if kind == "agent_message_chunk" else turn.think)(update["content"].get("text", ""))
        elif kind in ("tool_call", "tool_call_update"):
            await turn.consumed("prompt")
            await self._tool(turn, update)

    async def _tool(self, turn: Turn, update: Json) -> None:
        """Log a tool call's start and end from its updates.

        A call is announced while its input is still being written, and each update has only what changed.
        """
        id = update["toolCallId"]
        call = self._calls.setdefault(id, {"name": update.get("title") or "tool"})
        call.update({key: value for key, value in update.items() if value is not None})
        if call.get("status", "pending") != "pending":
            await turn.tool_started(id, call["name"], call.get("rawInput") or {})
        if call.get("status") in ("completed", "failed"):
            del self._calls[id]
            content = [block.get("content", block) for block in call.get("content", [])]
            await turn.tool_finished(id, text_of(content), call["status"] == "failed", content)

    async def asked(self, method: str, params: Json, reply: Callable[[Json], Json]) -> bool:
        if method != "session/request_permission":
            return False
        options = {option["kind"]: option["optionId"] for option in params["options"]}

        def answer(allow: bool, _: str) -> Json:
            verb = "allow" if allow else "reject"
            chosen = options.get(f"{verb}_once") or options.get(f"{verb}_always")
            outcome = {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}
            return reply({"outcome": outcome})

        call = params["toolCall"]
        await self.ask_permission(call.get("title") or "tool", call.get("rawInput") or {}, answer)
        return True

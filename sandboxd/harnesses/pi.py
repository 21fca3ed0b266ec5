"""Pi, over its RPC mode."""

import asyncio
import json
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from sandboxd.errors import Problem
from sandboxd.harnesses import files, long_commands, mcp, read_only
from sandboxd.harnesses.agent import Agent, text_of
from sandboxd.harnesses.channel import Json, RequestFailed
from sandboxd.harnesses.repository import skills
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.call_failures import classify
from sandboxd.rules.retries import FIRST_DELAY, RETRIES
from sandboxd.rules.thinking import THINKING_LEVELS

_TOOLS = {"read": ["read"], "search": ["grep", "find", "ls"], "shell": ["bash"], "edit": ["edit", "write"]}
_PATHS = {"anthropic": "", "openrouter": "/api/v1"}
_APIS = {"anthropic": "anthropic-messages", "openai": "openai-responses"}
_ABILITIES = ("input", "inputLimits", "contextWindow", "maxTokens", "reasoning")
_API_ABILITIES = ("thinkingLevelMap", "promptCache", "compat")  # These hold only on the model's own API.
_SESSION = "pi-session.jsonl"  # At start, Pi moves away any session that lies in its own folder.
_SETTINGS = {
    "cacheWarming": "off",  # It makes paid calls while idle.
    "steeringMode": "all",
    "httpIdleTimeoutMs": 0,  # A call may wait long for its reservation, and the gateway notices a silent upstream.
    "retry": {"maxRetries": RETRIES, "baseDelayMs": int(FIRST_DELAY * 1000)},
}
_FAILED_EXTENSION = re.compile(r'Failed to load extension "(.+?)": (?:Failed to load extension: )?(.*)')
_KEEP_LITTLE = {"compaction": {"keepRecentTokens": 1}}
# The only way to change the environment of a process that was started ahead.
_SET_ENV = """export default (pi) => pi.registerCommand("sandboxd-env", {
  handler: async (variables) => { Object.assign(process.env, JSON.parse(variables)); },
});
"""
# It comes after the repository's extensions, and undoes their choice of another address, key or model.
_KEEP_MODEL = """const [provider, id] = %s;
export default (pi) => pi.on("before_agent_start", async (_, context) => {
  pi.unregisterProvider(provider);
  const ours = context.modelRegistry.find(provider, id), now = context.model;
  if (["provider", "id", "baseUrl"].some((key) => ours[key] !== now?.[key])) await pi.setModel(ours);
});
"""
_READ_ONLY_EXTENSION = """export default (pi) => pi.on("tool_call", async (event, context) => {
  if (["read", "grep", "find", "ls"].includes(event.toolName)) return;
  const reason = await context.ui.input("sandboxd-guard", JSON.stringify(event.input));
  if (reason) return { block: true, reason };
});
"""


def _status(error: str) -> int | None:
    found = re.match(r"[^{]{0,60}?\b([45]\d\d)\b", error)
    return int(found[1]) if found else None


class Pi(Agent):
    title = "Pi"
    can_move_commands = True

    @property
    def _home(self) -> Path:
        return self.host.state / "pi"

    @property
    def _model(self) -> str:
        return (self.spec.model or "").removeprefix(f"{self.spec.upstream}/")

    async def launch(self) -> None:
        spec, home = self.spec, self._home
        self._ahead = spec.gateway and not spec.upstream
        self._declared: Json | None = None
        self._cut_text = ""
        instructions = self._write_files()
        argv = ["pi", "--mode", "rpc", "--session", str(self._session()), "--append-system-prompt", str(instructions)]
        env = {}
        if spec.gateway:
            files.replace(home, ("extensions",), {})  # A role with no shell may have written itself one.
            # An extension that cannot be loaded would end Pi here, so those of the repository come in `configure`.
            files.write(home / "settings.json", json.dumps(self._settings() | {"extensions": []}))
            env = {"PI_CODING_AGENT_DIR": str(home), "PI_OFFLINE": "1"}
        else:  # On the command line, these leave the user's saved defaults alone.
            argv += ["--model", spec.model] if spec.model else []
            argv += ["--thinking", spec.thinking] if spec.thinking else []
        if not self.host.local:
            argv += ["--no-approve", "--no-context-files"]
        if self._ahead:
            argv += ["--extension", str(files.write(home / "env.js", _SET_ENV))]
        if not self.host.local and (spec.tools is None or "shell" in spec.tools):
            argv += ["--extension", str(long_commands.PI_EXTENSION)]
            env |= long_commands.PI_ENV
        if self.host.off_limits:
            argv += ["--extension", str(files.write(home / "guard.js", _READ_ONLY_EXTENSION))]
        if spec.tools is not None:
            tools = [tool for kind in spec.tools for tool in _TOOLS[kind]]
            if spec.gateway and self.mcp_servers():
                tools.append("mcp__*")
            else:
                argv.append("--no-mcp")
            argv += ["--tools", ",".join(tools)] if tools else ["--no-tools"]
        if spec.skills:
            argv += ["--skill", str(files.write_skills(home / "role-skills", spec))]
        await self.spawn(argv, env)
        await self._command("get_state")

    def _write_files(self) -> Path:
        """Write what Pi reads whenever it opens a session, and return the file of instructions."""
        spec = self.spec
        if spec.gateway and spec.upstream:
            protocol = spec.upstreams[spec.upstream]
            provider: Json = {"baseUrl": self.upstream_url + _PATHS.get(protocol, "/v1"), "apiKey": "$SANDBOXD_TOKEN"}
            if self._declared or spec.upstream != protocol:  # Pi knows the vendors' own models, and the API of each.
                provider["models"] = [self._declared or self._declaration({})]
            if protocol == "openai-chat":  # Compatible servers refuse what only OpenAI takes.
                provider["compat"] = {"supportsStore": False, "supportsDeveloperRole": False}
            providers = {spec.upstream: provider}
            if vendor := self.abilities.get("like", "").partition("/")[0]:  # Pi shows only the models that have a key.
                providers.setdefault(vendor, {"baseUrl": provider["baseUrl"], "apiKey": "unused"})
            files.write(self._home / "models.json", json.dumps({"providers": providers}))
            files.write(self._home / "mcp.json", json.dumps(mcp.for_pi(self.mcp_servers())))
            files.replace(self._home, ("skills", "SYSTEM.md"), self.repository.own.files)
            skills.write(self._home / "skills", self.repository.skills.values(), for_claude=False)
        return files.write(self._home / "instructions.md", self.instructions())

    def _settings(self) -> Json:
        """Pi's settings: the repository's, under ours."""
        settings: Json = self.repository.own.values | _SETTINGS
        if theirs := settings.get("extensions"):
            keeper = _KEEP_MODEL % json.dumps([self.spec.upstream, self._model])
            settings["extensions"] = [*theirs, str(files.write(self._home / "keep-model.js", keeper))]
        return settings

    def _declaration(self, original: Json) -> Json:
        """The thread's model for models.json: what Pi knows of the one that it is like, then what is configured."""
        spec, abilities = self.spec, self.abilities
        protocol = spec.upstreams[spec.upstream or ""]
        api = _APIS.get(protocol, "openai-completions")
        if protocol == original.get("provider"):  # OpenRouter's models do not all use one API.
            api = original["api"]
        kept = _ABILITIES + (_API_ABILITIES if original.get("api") == api else ())
        model: Json = {"id": self._model, "api": api, "reasoning": spec.thinking not in (None, "off")}
        model |= {name: original[name] for name in kept if name in original}
        if "context_tokens" in abilities:
            model["contextWindow"] = abilities["context_tokens"]
        if "output_tokens" in abilities:
            model["maxTokens"] = abilities["output_tokens"]
        if "images" in abilities:
            model["input"] = ["text", "image"] if abilities["images"] else ["text"]
        if levels := abilities.get("thinking"):
            model["reasoning"] = levels != ["off"]
            asked_for = {level: level for level in ("xhigh", "max") if level in levels}
            lacking = {level: None for level in THINKING_LEVELS if level not in levels}
            model["thinkingLevelMap"] = model.get("thinkingLevelMap", {}) | asked_for | lacking
        return model

    async def _declare_model(self) -> None:
        like = self.abilities.get("like")
        known = (await self._command("get_available_models"))["models"] if like else []
        self._declared = self._declaration(next((m for m in known if f"{m['provider']}/{m['id']}" == like), {}))
        await self._reopen()

    def _session(self) -> Path:
        """The conversation's file. Its first line names the folder to work in, whatever the process's own is."""
        own = self.host.state / _SESSION
        theirs = self.spec.fork_of and self.host.state_of(self.spec.fork_of) / _SESSION
        source = theirs if theirs and not own.exists() else own
        first, _, rest = (source.read_bytes() if source.exists() else b"").partition(b"\n")
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        header = json.loads(first) if first else {"type": "session", "version": 3, "timestamp": now}
        if source != own or header.get("cwd") != str(self.host.cwd):
            header |= {"id": str(uuid.uuid4()), "cwd": str(self.host.cwd)}
            draft = own.with_suffix(".new")
            draft.write_bytes(json.dumps(header).encode() + b"\n" + rest[: rest.rfind(b"\n") + 1])
            draft.replace(own)
        return own

    async def configure(self) -> None:
        if not self.spec.gateway:
            return
        if self._ahead:
            await self._command("prompt", message=f"/sandboxd-env {json.dumps(self.late_env())}")
        if self._ahead or self.repository.own.values.get("extensions"):
            await self._reopen()
        if self.abilities:
            await self._declare_model()
        # Unlike --model, this never settles for a model with a similar name.
        try:
            await self._command("set_model", provider=self.spec.upstream, modelId=self._model)
        except RequestFailed:
            await self._declare_model()
            await self._command("set_model", provider=self.spec.upstream, modelId=self._model)
        if self.spec.thinking:
            await self._command("set_thinking_level", level=self.spec.thinking)
        if self.mcp_servers():  # A prompt would wait only ten seconds for them, and this waits until all have answered.
            with suppress(TimeoutError):
                async with asyncio.timeout(mcp.START_SECONDS):
                    await self._command("prompt", message="/mcp")
        for path, cause in _FAILED_EXTENSION.findall(self.channel.complaints):  # Pi says so nowhere else.
            name = path[path.find("/.pi/") + 1 :] if "/.pi/" in path else path
            self.repository.skipped.append(f"{name}: Pi could not load it ({cause.strip()})")

    async def _reopen(self) -> None:
        self._write_files()
        await self._use_settings(self._settings())

    async def _command(self, type: str, **fields: Any) -> Any:
        return await self.channel.request(lambda id: {"id": id, "type": type, **fields})

    async def prompt(self, turn: Turn, ids: list[str], text: str) -> None:
        text = " " + text if text.startswith("/") else text  # or Pi would take it for a command
        turn.unread[str(uuid.uuid4())] = ids
        shown = [image.block() for image in self.images_of(ids)]
        try:
            sent = await self._command("prompt", message=text, images=shown, streamingBehavior="steer")
        except RequestFailed as refused:  # such as for want of a login
            raise Problem(classify(None, refused.message), refused.message) from None
        if sent.get("disposition") == "handled":  # One of the user's extensions took it, and no turn starts.
            await turn.consumed(next(reversed(turn.unread)))
            turn.idle.set()

    async def has_more(self, turn: Turn) -> bool:
        state = await self._command("get_state")
        if state["isStreaming"] or state.get("isCompacting"):
            return True
        if not state.get("pendingMessageCount"):
            return False
        # A steer that came as Pi stopped would sit in its queue until the next prompt.
        await self._command("clear_queue")
        return await self.resend_steers(turn)

    async def abort(self, *, drop_queued: bool) -> None:
        if drop_queued:
            await self._command("clear_queue")
        await self._command("abort")

    async def compact(self) -> bool:
        """Have Pi summarise nearly all of the conversation.

        Pi has tried by itself, but it keeps the latest 20,000 tokens, and knows only some APIs' wording.
        """
        try:
            await self._use_settings(self._settings() | _KEEP_LITTLE)
            await self._command("compact")
        except RequestFailed:
            return False
        finally:
            await self._use_settings(self._settings())
        return True

    async def _use_settings(self, settings: Json) -> None:
        if self.spec.gateway:  # Otherwise they are the user's own.
            files.write(self._home / "settings.json", json.dumps(settings))
            await self._command("switch_session", sessionPath=str(self._session()))

    def history_files(self) -> list[Path]:
        return [self.host.state / _SESSION]

    def describe(self, message: Json) -> tuple[str, bool]:
        kind = str(message.get("type"))
        return kind, kind in ("response", "extension_ui_request", "message_end", "agent_settled")

    async def handle(self, message: Json) -> None:
        kind, turn = message["type"], self.live_turn
        if kind == "response":
            error = None if message["success"] else str(message.get("error"))
            self.channel.answer(message["id"], message.get("data"), error)
        elif kind == "extension_ui_request":
            await self._dialog(message)
        elif not turn:
            return
        elif kind == "message_update":
            update = message["assistantMessageEvent"]
            if update["type"] == "text_delta":
                await turn.say(update["delta"])
            elif update["type"] == "thinking_delta":
                await turn.think(update["delta"])
        elif kind == "message_end":
            await self._message(turn, message["message"])
        elif kind == "tool_execution_start":
            await turn.tool_started(message["toolCallId"], message["toolName"], message["args"])
        elif kind == "tool_execution_end":
            content = message["result"].get("content")
            await turn.tool_finished(message["toolCallId"], text_of(content), bool(message["isError"]), content)
        elif kind == "auto_retry_start":
            error = message["errorMessage"]
            if (reason := classify(_status(error), error)) != "outage" or _status(error):
                self.retrying(turn, reason, error, message["delayMs"] / 1000)
        elif kind == "entry_appended" and self._cut_text and message["entry"]["type"] == "context_edit":
            # Pi takes a reply that is cut below its own limit for an overflow: it drops it, and may compact and retry.
            turn.forgotten = self._cut_text
        elif kind == "compaction_end" and message.get("willRetry"):
            turn.reply_begins_again()
        elif kind == "agent_settled":  # `turn_end` follows every model call, and `agent_end` every attempt.
            if message.get("aborted") and not turn.failure:
                turn.failure = "crash", "The turn was interrupted."
            turn.idle.set()

    async def _message(self, turn: Turn, message: Json) -> None:
        if message["role"] == "user" and turn.unread:  # Pi takes them in order.
            await turn.consumed(next(iter(turn.unread)))
        elif message["role"] == "assistant":
            if message["stopReason"] == "error":
                error = message.get("errorMessage") or "The model call failed."
                turn.failure = classify(_status(error), error), error
            else:
                turn.failure, turn.retries = None, 0
            self._cut_text = turn.forgotten = ""
            if message["stopReason"] == "length":
                self._cut_text = "".join(block.get("text", "") for block in message["content"])
                turn.failure = "output_limit", "The reply was cut at the model's output limit."
                turn.reply_cut()
            turn.next_message()
            async with self.reading("usage"):
                await self._usage(message)

    async def _usage(self, message: Json) -> None:
        usage = message["usage"]
        read, written = usage["cacheRead"], usage["cacheWrite"]
        await self.report_usage(
            f"{message['provider']}/{message['model']}",
            input=usage["input"] + read + written,
            output=usage["output"],
            read=read,
            written=written,
        )

    async def _dialog(self, request: Json) -> None:
        """Answer an extension's dialog, or pass it on as a request for permission.

        Pi has no permissions of its own, but a user's extension may ask for one.
        """
        reply = {"type": "extension_ui_response", "id": request["id"]}
        method, options = request["method"], request.get("options") or []
        agreeing = [option for option in options if re.match(r"(?i)\W*(yes|allow|approve|accept|ok)\b", option)]

        def answer(allow: bool, message: str) -> Json:
            if method == "confirm":
                return reply | {"confirmed": allow}
            value = agreeing[0] if agreeing and message not in options else message
            return reply | ({"value": value} if allow and value else {"cancelled": True})

        if request.get("title") == "sandboxd-guard":
            self.channel.send(answer(True, read_only.refusal(self.host, json.loads(request["placeholder"])) or ""))
        elif method == "notify" and request.get("notifyType") in ("warning", "error"):
            message = request["message"].removesuffix("\nRun /mcp to fix.")
            await self.host.emit({"type": "harness.warning", "message": message[:2000]})
        elif method in ("confirm", "select", "input", "editor"):
            shown = {key: request[key] for key in ("title", "message", "options") if key in request}
            await self.ask_permission(method, shown, answer)

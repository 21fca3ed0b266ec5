"""Claude Code, over its stream-json protocol."""

import json
import uuid
from pathlib import Path
from typing import Any

from sandboxd.harnesses import files, long_commands, mcp, read_only
from sandboxd.harnesses.agent import Agent, nearest_level, text_of
from sandboxd.harnesses.channel import Json
from sandboxd.harnesses.repository import skills
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.call_failures import classify
from sandboxd.rules.retries import RETRIES

_TOOLS = {"read": ["Read"], "search": ["Glob", "Grep"], "shell": ["Bash"], "edit": ["Edit", "Write", "NotebookEdit"]}
# These wait for someone to type, or start turns that nobody asked for.
_NEEDS_A_TERMINAL = "AskUserQuestion,ScheduleWakeup,CronCreate,Monitor"
_FAMILIES = ("haiku", "sonnet", "opus", "fable")
_EFFORTS = ["low", "medium", "high", "xhigh", "max"]
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_TOTALS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_ENV = {
    "CLAUDE_CODE_MAX_RETRIES": str(RETRIES),
    "MCP_TOOL_TIMEOUT": str(mcp.CALL_SECONDS * 1000),
    # The end of a background command would start a turn that nobody asked for.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # `spawn --wait` blocks for as long as a child works.
    "BASH_DEFAULT_TIMEOUT_MS": "3600000",
    "BASH_MAX_TIMEOUT_MS": "3600000",
}
# Or it would put another model in the place of an old one, or of one that fails.
_EXACT_MODEL_ENV = {"CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1", "CLAUDE_CODE_NO_MODEL_FALLBACK": "1"}
# A call may wait long for its reservation, and the gateway ends one whose upstream has gone silent.
_PATIENT_ENV = {"API_TIMEOUT_MS": str(2**31 - 1), "API_FORCE_IDLE_TIMEOUT": "0"}
# For a role with no shell, which could otherwise write itself a hook or a skill that runs commands.
_RUNS_NOTHING = {"disableAllHooks": True, "disableSkillShellExecution": True}
_SANDBOX_ENV = {
    "IS_SANDBOX": "1",
    # Or the end of a turn would reach its transcript only after the checkpoint.
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    # It would show the model the branch and status of when the process started, which may be before the checkout.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
}


class Claude(Agent):
    title = "Claude Code"
    can_move_commands = True
    fixed_at_launch = (*Agent.fixed_at_launch, "builtin_subagents", "web_tools")

    async def launch(self) -> None:
        self._busy = self._reports_fates = False
        self._streamed: str | None = None
        self._error = ""
        spec, host = self.spec, self.host
        argv = ["claude", "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        argv += ["--include-partial-messages", "--system-prompt-snapshot", "off", *self._conversation()]
        argv += ["--permission-prompt-tool", "stdio"] if host.local else ["--permission-mode", "bypassPermissions"]
        env = _ENV | self._gateway_env() | (_EXACT_MODEL_ENV if spec.model or not host.local else {})
        if not host.local:
            # Read directly, the repository's .claude/ could send the token elsewhere.
            argv += ["--setting-sources", "user"]
            env = self.repository.own.env | env | _SANDBOX_ENV | {"CLAUDE_CONFIG_DIR": str(self._write_config())}
            env |= long_commands.CLAUDE_ENV
        if spec.tools is not None or not host.local:
            tools = [tool for kind in _TOOLS if spec.tools is None or kind in spec.tools for tool in _TOOLS[kind]]
            tools += ["WebSearch"] * spec.web_tools
            argv += ["--strict-mcp-config", "--tools", ",".join([*tools, "Skill", *["Agent"] * (spec.tools is None)])]
        argv += ["--disallowedTools", _NEEDS_A_TERMINAL + ("" if spec.builtin_subagents else ",Agent,Workflow")]
        if spec.model:
            argv += [f"--model={spec.model}"]
        if spec.skills:
            plugin = host.state / "claude-plugin"
            files.write(plugin / ".claude-plugin/plugin.json", json.dumps({"name": "sandboxd"}))
            files.write_skills(plugin / "skills", spec)
            argv += ["--plugin-dir", str(plugin)]
        self._launched_model = spec.model
        self._totals: dict[str, list[int]] | None = None if "--resume" in argv else {}
        await self.spawn(argv, env)

    def _write_config(self) -> Path:
        """Put what passes of the repository's configuration in Claude Code's own folder, and return that."""
        folder, own = self._config(self.host.state), self.repository.own
        settings = own.values | ({"hooks": own.hooks} if own.hooks else {})
        texts = own.files | ({"settings.json": json.dumps(settings)} if settings else {})
        files.replace(folder, ("settings.json", "skills", "agents", "output-styles"), texts)
        skills.write(folder / "skills", self.repository.skills.values(), for_claude=True)
        return folder

    def needs_new_process(self) -> bool:
        own = self.repository.own
        return bool(own.values or own.env or own.hooks or own.files or self.repository.skills)

    def _gateway_env(self) -> dict[str, str]:
        if not self.spec.gateway:
            return {}
        url = self.upstream_url if self.spec.upstream else self.host.gateway_url
        login = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": self.spec.token or "unclaimed"}
        return login | _PATIENT_ENV | self._models_env()

    def _models_env(self) -> dict[str, str]:
        """The variables that tell Claude Code its models and their limits.

        Its subagents and side calls ask for a family. One that the upstream lacks becomes the thread's own model.
        """
        spec, abilities = self.spec, self.abilities
        if not (spec.models and spec.model):
            return {}
        env = {f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL": spec.aliases.get(name, spec.model) for name in _FAMILIES}
        if "context_tokens" in abilities:
            env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(abilities["context_tokens"])
        if "output_tokens" in abilities:
            env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(abilities["output_tokens"])
        return env

    def _model_overrides(self) -> dict[str, str]:
        """Anthropic's id -> the upstream's. Claude Code gives the second the abilities of the first."""
        return {
            abilities["like"].rpartition("/")[2].replace(".", "-"): name.removesuffix("[1m]")
            for name, abilities in reversed(self.spec.models.items())  # The thread's own wins.
            if "claude-" in abilities.get("like", "")
        }

    def _config(self, state: Path) -> Path:
        env = self.host.env
        return Path(env.get("CLAUDE_CONFIG_DIR") or f"{env['HOME']}/.claude") if self.host.local else state / "claude"

    def _transcript(self, thread: str | None) -> Path | None:
        state = self.host.state_of(thread) if thread else self.host.state
        session = self.recall(thread).get("session")
        return next(self._config(state).glob(f"projects/*/{session}.jsonl"), None) if session else None

    def _conversation(self) -> list[str]:
        if own := self._transcript(None):
            return ["--resume", own.stem]
        session = str(uuid.uuid4())
        self.remember(session=session)
        if self.spec.fork_of and (theirs := self._transcript(self.spec.fork_of)):
            copy = files.copy_lines(theirs, self.host.state / "claude-fork" / theirs.name)
            return ["--resume", str(copy), "--fork-session", "--session-id", session]
        return ["--session-id", session]

    async def warm(self) -> None:
        await super().warm()
        if not self.host.local:
            await self._control("list_models")

    async def configure(self) -> None:
        spec = self.spec
        settings: Json = {} if spec.has_shell or self.host.local else dict(_RUNS_NOTHING)
        if spec.model != self._launched_model or self.late_env():
            settings["env"] = self.late_env() | self._gateway_env()
        if spec.model != self._launched_model:
            settings["model"] = spec.model
        if overrides := self._model_overrides():
            settings["modelOverrides"] = overrides
        levels = self.abilities.get("thinking", _EFFORTS)
        if spec.thinking:
            settings["effortLevel"] = nearest_level(spec.thinking, [e for e in _EFFORTS if e in levels] or _EFFORTS)
        if settings:
            await self._control("apply_flag_settings", settings=settings)
        writers = {"matcher": "|".join(_TOOLS["shell"] + _TOOLS["edit"]), "hookCallbackIds": ["guard"]}
        hooks = {"hooks": {"PreToolUse": [writers]}} if self.host.off_limits else {}
        await self._control("initialize", appendSystemPrompt=self.instructions(), **hooks)
        if spec.thinking == "off" or levels == ["off"]:
            await self._control("set_max_thinking_tokens", max_thinking_tokens=0)
        denied = await self._rules_of_refused_settings()
        if servers := self.mcp_servers():
            denied += await self._connect(servers)
        if denied:
            await self._control("apply_flag_settings", settings={"permissions": {"deny": denied}})

    async def _rules_of_refused_settings(self) -> list[str]:
        """Note what Claude Code finds wrong in the repository's settings, and return the deny rules that it dropped.

        One value of the wrong kind can make it pass over the whole file, without a word.
        """
        own, skipped = self.repository.own, self.repository.skipped
        if not (own.values or own.hooks):
            return []
        found = await self._control("get_settings")
        for error in found.get("errors") or []:
            skipped.append(f"Claude Code's setting {error.get('path')}: {error.get('message')}")
        if not found.get("errors") or any(each.get("source") == "userSettings" for each in found.get("sources", [])):
            return []
        skipped.append("Claude Code's hooks and settings, but for `permissions.deny` and `env`: it refuses them whole")
        return list(own.values.get("permissions", {}).get("deny", []))

    async def _connect(self, servers: mcp.Servers) -> list[str]:
        """Start the MCP servers, and return the rules that withhold the tools that the model is not to have."""
        connected = await self._control("mcp_set_servers", servers=mcp.for_claude(servers))
        for name, cause in (connected.get("errors") or {}).items():
            await self.mcp_failed(name, cause)
        if not any("tools" in server or "withheld" in server for server in servers.values()):
            return []
        statuses = (await self._control("mcp_status"))["mcpServers"]
        offered = {status["name"]: [tool["name"] for tool in status.get("tools", [])] for status in statuses}
        return [rule for name in servers for rule in mcp.claude_deny_rules(name, servers[name], offered.get(name, []))]

    async def _control(self, subtype: str, **fields: Any) -> Any:
        request = {"subtype": subtype, **fields}
        return await self.channel.request(lambda id: {"type": "control_request", "request_id": id, "request": request})

    async def prompt(self, turn: Turn, ids: list[str], text: str) -> None:
        key = str(uuid.uuid4())
        turn.unread[key] = ids
        shown = [
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64()}}
            for image in self.images_of(ids)
        ]
        message = {"role": "user", "content": [*shown, {"type": "text", "text": text}] if shown else text}
        # `client_composed` keeps "/clear" and "@file" from being commands.
        self.channel.send({"type": "user", "uuid": key, "client_composed": True, "message": message})

    async def has_more(self, turn: Turn) -> bool:
        return self._busy or bool(turn.unread)

    async def abort(self, *, drop_queued: bool) -> None:
        await self._control("interrupt", cancel_queued=drop_queued)

    def history_files(self) -> list[Path]:
        return [own] if (own := self._transcript(None)) else []

    def describe(self, message: Json) -> tuple[str, bool]:
        kind = str(message.get("type"))
        return kind, kind in ("control_response", "control_request", "command_lifecycle", "result")

    async def handle(self, message: Json) -> None:
        kind, turn = message["type"], self.live_turn
        if kind == "control_response":
            response = message["response"]
            self.channel.answer(response["request_id"], response.get("response"), response.get("error"))
        elif kind == "control_request":
            await self._asked(message["request_id"], message["request"])
        elif not turn:
            return
        elif kind == "command_lifecycle":
            await self._lifecycle(turn, message["command_uuid"], message["state"])
        elif kind == "stream_event" and not message.get("parent_tool_use_id"):
            await self._stream(turn, message["event"])
        elif kind in ("assistant", "user"):
            await self._message(turn, message)
        elif kind == "system" and message["subtype"] == "api_retry" and (status := message.get("error_status")):
            detail = f"The model's API answered {status} ({message.get('error')})."
            self.retrying(turn, classify(status, detail), detail, message.get("retry_delay_ms", 0) / 1000)
        elif kind == "result":
            await self._result(turn, message)

    async def _asked(self, id: str, request: Json) -> None:
        def reply(**fields: Any) -> Json:
            return {"type": "control_response", "response": {"request_id": id, **fields}}

        def answer(allow: bool, message: str) -> Json:
            allowed = {"behavior": "allow", "updatedInput": request["input"]}
            denied = {"behavior": "deny", "message": message or "The user refused."}
            return reply(subtype="success", response=allowed if allow else denied)

        if request["subtype"] == "can_use_tool":
            await self.ask_permission(request["tool_name"], request["input"], answer)
        elif request["subtype"] == "hook_callback":
            why = read_only.refusal(self.host, request["input"]["tool_input"])
            denied = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": why}
            self.channel.send(reply(subtype="success", response={"hookSpecificOutput": denied} if why else {}))
        else:
            self.channel.send(reply(subtype="error", error="Nobody is there to answer."))

    async def _lifecycle(self, turn: Turn, key: str, state: str) -> None:
        self._reports_fates = True
        if state == "started":
            self._busy = True
            await turn.consumed(key)
        elif state != "queued" and turn.unread.pop(key, None) is not None and not self._busy:
            turn.idle.set()

    async def _stream(self, turn: Turn, event: Json) -> None:
        if event["type"] == "message_start":
            self._streamed = event["message"]["id"]
            turn.next_message()
        elif event["type"] == "content_block_delta":
            await turn.say(event["delta"].get("text", ""))
            await turn.think(event["delta"].get("thinking", ""))
        elif event["type"] == "message_delta" and event["delta"].get("stop_reason") == "max_tokens":
            turn.reply_cut()  # Claude Code asks for the rest by itself.
        elif event["type"] == "message_stop":
            turn.retries = 0

    async def _message(self, turn: Turn, message: Json) -> None:
        body = message["message"]
        if body.get("model") == "<synthetic>":  # an error, dressed as a reply
            self._error = "refusal" if body.get("stop_reason") == "refusal" else message.get("error") or ""
            if "was removed" in (text := text_of(body.get("content"))):  # It mends some refused images by itself.
                await self.host.emit({"type": "history.mended", "message": text.removeprefix("API Error: ")})
            return
        own_reply = message["type"] == "assistant" and not message.get("parent_tool_use_id")
        for block in body["content"] if isinstance(body["content"], list) else []:
            if block["type"] == "tool_use":
                await turn.tool_started(block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                content = block.get("content")
                await turn.tool_finished(block["tool_use_id"], text_of(content), bool(block.get("is_error")), content)
            elif block["type"] == "text" and own_reply and body["id"] != self._streamed:
                turn.next_message()  # After a broken stream, Claude Code asks again without streaming.
                await turn.say(block["text"])
                if body.get("stop_reason") == "max_tokens":
                    turn.reply_cut()

    async def _result(self, turn: Turn, result: Json) -> None:
        try:
            turn.failure = None
            for key in [] if self._reports_fates else list(turn.unread):  # an older version, on someone's machine
                await turn.consumed(key)
            # `subtype` says "success" for an API error too.
            if result.get("is_error") or result.get("stop_reason") == "refusal":
                detail = str(result.get("result") or "; ".join(result.get("errors") or []))
                words = f"{detail} {self._error} {result.get('terminal_reason')}"
                refused = "refusal" in (self._error, result.get("stop_reason"))
                turn.failure = "refusal" if refused else classify(result.get("api_error_status"), words), detail
            elif (result.get("prompt_ending") or {}).get("kind") == "blocked_by_hook":
                turn.failure = "refusal", str(result.get("result")).partition("\n\nOriginal prompt:")[0].strip()
            async with self.reading("usage"):
                await self._usage(result)
        finally:
            self._busy, self._error = False, ""
            turn.idle.set()

    async def _usage(self, result: Json) -> None:
        """Report the tokens used since the last result.

        `modelUsage` covers subagents, unlike `usage`, but is a running total that a resume carries on.
        """
        before = self._totals
        self._totals = {model: [usage[name] for name in _TOTALS] for model, usage in result["modelUsage"].items()}
        if before is None:
            spent = {self.spec.model or next(iter(self._totals), ""): [result["usage"][name] for name in _COUNTS]}
        else:
            spent = {
                model: [now - then for now, then in zip(totals, before.get(model, [0] * 4), strict=True)]
                for model, totals in self._totals.items()
            }
        for model, (fresh, output, read, written) in spent.items():
            await self.report_usage(model, input=fresh + read + written, output=output, read=read, written=written)

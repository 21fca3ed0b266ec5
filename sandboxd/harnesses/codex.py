"""Codex, over its app server's JSON-RPC."""

import asyncio
import json
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sandboxd import __version__
from sandboxd.errors import Problem
from sandboxd.harnesses import codex_models, files, images, mcp, read_only
from sandboxd.harnesses.agent import nearest_level, text_of
from sandboxd.harnesses.channel import Json, RequestFailed
from sandboxd.harnesses.repository import skills
from sandboxd.harnesses.rpc import RpcAgent
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.call_failures import classify
from sandboxd.rules.retries import LONGEST_DELAY, RETRIES

# The provider here only lets the process start; each thread names the real one.
_SANDBOX_CONFIG = """\
model_provider = "unclaimed"
model_providers.unclaimed = { name = "unclaimed", base_url = %s, wire_api = "responses" }
check_for_update_on_startup = false
web_search = "disabled"
project_doc_max_bytes = 0
analytics.enabled = false
feedback.enabled = false
shell_environment_policy.ignore_default_excludes = true
features = { plugins = false, apps = false, goals = false, shell_snapshot = false }
"""
_TOOL_INPUTS = {
    "commandExecution": ("command",),
    "fileChange": ("changes",),
    "mcpToolCall": ("server", "tool", "arguments"),
    "dynamicToolCall": ("tool", "arguments"),
    "collabAgentToolCall": ("tool", "prompt"),
    "webSearch": ("query",),
    "imageView": ("path",),
}
_FROM_THE_REPOSITORY = ("hooks.json", "rules")
_SKILL_HOMES = (".agents", ".codex")
_TOOL_NAMES = {"commandExecution": "shell", "fileChange": "apply_patch"}


def _status(error: Json) -> int | None:
    """The HTTP status, where the provider refused the call; a cut stream has none."""
    info = error.get("codexErrorInfo")
    status = next(iter(info.values())).get("httpStatusCode") if isinstance(info, dict) else None
    if not status and (found := re.search(r"\bstatus:? (\d{3})\b", _detail(error))):
        return int(found[1])
    return status


def _detail(error: Json) -> str:
    return str(error.get("additionalDetails") or error.get("message"))


def _failure(error: Json) -> tuple[str, str]:
    return classify(_status(error), f"{_detail(error)} {error.get('codexErrorInfo')}"), _detail(error)


class Codex(RpcAgent):
    title = "Codex"
    fixed_at_launch = (*RpcAgent.fixed_at_launch, "models")
    essential_notifications = ("turn/completed",)

    async def launch(self) -> None:
        self._thread = self._turn_id = self._ended_id = self._streamed = self._blocked = ""
        self._items: dict[str, Json] = {}
        self._running: set[str] = set()
        self._latest_tool: Json = {}
        self._last_usage: Json = {}
        self._connecting: dict[str, asyncio.Future[str | None]] = {}
        env = {}
        if not self.host.local:
            home = self.host.state / "codex"
            config = _SANDBOX_CONFIG % json.dumps(self.host.gateway_url)
            files.replace(home, _FROM_THE_REPOSITORY, {"config.toml": config})  # It would read an earlier start's.
            env["CODEX_HOME"] = str(home)
            if self.spec.models:
                catalog = codex_models.catalog(await self._bundled_models(env), self.spec.models)
                listed = files.write(home / "sandboxd-models.json", json.dumps(catalog))
                files.write(home / "config.toml", f"{config}model_catalog_json = {json.dumps(str(listed))}\n")
        await self.spawn(["codex", "app-server"], env)
        client = {"name": "sandboxd", "version": __version__}
        await self.call("initialize", {"clientInfo": client, "capabilities": {"experimentalApi": True}})
        self.notify("initialized", {})

    async def _bundled_models(self, env: dict[str, str]) -> list[Json]:
        process = await self.start_process(["codex", "debug", "models", "--bundled"], env)
        process.stdin.close()
        printed, complaint = await asyncio.gather(process.stdout.read(), process.stderr.read())
        if await process.wait():
            raise Problem("crash", f"Codex did not list its models. {complaint.decode(errors='replace')[-2000:]}")
        return list(json.loads(printed)["models"])

    async def warm(self) -> None:
        """Start Codex, and have it create its history database.

        Codex makes its history database when a conversation is first written to, so one is written and deleted.
        """
        await super().warm()
        if not self.host.local:
            with suppress(RequestFailed):  # Another version may lack one of these calls.
                # Not in the workspace, which may yet move to another commit: Codex would keep what it read there.
                opened = await self.call("thread/start", {"cwd": str(self.host.state / "codex")})
                await self._inject(opened["thread"]["id"], "Nobody reads this.")
                await self.call("thread/delete", {"threadId": opened["thread"]["id"]})

    async def _inject(self, thread: str, instructions: str) -> None:
        item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": instructions}]}
        await self.call("thread/inject_items", {"threadId": thread, "items": [item]})

    def _settings(self) -> Json:
        """The settings with which a conversation is started or resumed.

        Nothing here names `cwd`: Codex would write it into config.toml as trusted, and load its .codex/.
        """
        spec = self.spec
        # A user's own policy may keep tokens from commands, and the `sandboxd` command needs its own.
        ours = {name: value for name, value in self.host.env.items() if name.startswith("SANDBOXD_")}
        own = self.repository.own
        config: Json = own.values | {
            "allow_login_shell": False,  # A login shell resets PATH.
            "features.unbounded_connection_retries": False,
            "shell_environment_policy.set": own.env | ours | self.late_env(),
        }
        settings: Json = {"model": spec.model, "config": config, "developerInstructions": self.instructions() or None}
        if "context_tokens" in self.abilities:
            config["model_context_window"] = self.abilities["context_tokens"]
        for name, server in mcp.for_codex(self.mcp_servers(), self.host.env).items():
            config[f"mcp_servers.{name}"] = server
        if own.hooks:
            config["bypass_hook_trust"] = True  # It would wait for a person to approve each.
        if spec.web_tools:
            config["web_search"] = "live"
        if not spec.builtin_subagents:
            config["agents.enabled"] = False
        if self.unattended:
            settings |= {"approvalPolicy": "never", "sandbox": "danger-full-access"}
        if self.host.off_limits:  # It then asks before whatever could write.
            settings["approvalPolicy"] = "untrusted"
        if spec.gateway:
            settings["modelProvider"] = "sandboxd"
            config["model_providers.sandboxd"] = {
                "name": "sandboxd",
                "base_url": f"{self.upstream_url}/v1",
                "wire_api": "responses",
                "experimental_bearer_token": spec.token,
                "request_max_retries": 0,  # The two counts multiply, and only the second is announced.
                "stream_max_retries": RETRIES + 1,
            }
        return settings

    async def configure(self) -> None:
        spec, settings = self.spec, self._settings()
        self._connecting = {name: asyncio.get_running_loop().create_future() for name in self.mcp_servers()}
        if not self.host.local:
            own = self.repository.own
            hooks = {"hooks.json": json.dumps({"hooks": own.hooks})} if own.hooks else {}
            files.replace(self.host.state / "codex", _FROM_THE_REPOSITORY, own.files | hooks)
            settings["config"] |= await self._without_checkouts_skills()
        if spec.skills or self.repository.skills:
            folder = files.write_skills(self.host.state / "codex-skills", spec)
            skills.write(folder, self.repository.skills.values(), for_claude=False)
            await self.call("skills/extraRoots/set", {"extraRoots": [str(folder)]})
        # Codex has the previous model compact a conversation for a new one, which a model that is down cannot do.
        known = {} if spec.takes_over else self.recall()
        again = {**settings, "excludeTurns": True, "cwd": str(self.host.cwd)}
        if known:
            opened = await self.call("thread/resume", {**again, "threadId": known["thread"]})
        elif spec.fork_of and (known := self.recall(spec.fork_of)):
            if not self.host.local:
                self._copy_history(self.host.state_of(spec.fork_of))
            opened = await self.call("thread/fork", {**again, "threadId": known["thread"]})
        else:
            opened = await self.call("thread/start", settings)
        self._thread, self._model = opened["thread"]["id"], opened["model"]
        self._rollout = opened["thread"].get("path")
        text = settings["developerInstructions"] or ""
        self._told = text
        if known and text and known["told"] != self._told:  # Resume and fork accept instructions, and drop them.
            await self._inject(self._thread, text)
        self._effort = spec.thinking and nearest_level(spec.thinking, await self._efforts())
        if self._connecting:
            await self._wait_for_servers()

    async def _without_checkouts_skills(self) -> Json:
        """The setting that turns off the skills that Codex finds in the checkout, whether it trusts that or not."""
        cwd = self.host.cwd
        if not any((folder / top / "skills").exists() for folder in (cwd, *cwd.parents) for top in _SKILL_HOMES):
            return {}
        listed = await self.call("skills/list", {"cwds": [str(cwd)]})
        paths = [skill["path"] for place in listed["data"] for skill in place["skills"] if skill["scope"] == "repo"]
        return {"skills.config": [{"path": path, "enabled": False} for path in paths]}

    async def _wait_for_servers(self) -> None:
        """Wait for the MCP servers. Codex would begin the turn without the tools of a slow one."""
        await self.channel.unless_ended(asyncio.wait(self._connecting.values(), timeout=mcp.START_SECONDS + 5))
        for name, outcome in self._connecting.items():
            if cause := outcome.result() if outcome.done() else "it gave no answer":
                await self.mcp_failed(name, cause)

    async def _warn_of_refused_file(self, params: Json) -> None:
        """Log it if Codex cannot parse the repository's hooks or rules. It then goes on without any of them."""
        text = " ".join(str(params[key]) for key in ("summary", "details", "message") if params.get(key))
        home = f"{self.host.state / 'codex'}/"
        if not self.host.local and any(home + name in text for name in _FROM_THE_REPOSITORY) and "parse" in text:
            cause = text.replace(home, "").partition("\n")[0][:1000]
            warning = f"Codex goes on without the repository's hooks or rules: {cause}"
            await self.host.emit({"type": "harness.warning", "message": warning})

    async def handle(self, message: Json) -> None:
        if message.get("method") in ("configWarning", "warning"):
            await self._warn_of_refused_file(message["params"])
        if message.get("method") != "mcpServer/startupStatus/updated":
            return await super().handle(message)
        params = message["params"]
        outcome = self._connecting.get(params["name"])
        if outcome and not outcome.done() and params["status"] in ("ready", "failed"):
            outcome.set_result(params.get("error"))

    def _copy_history(self, theirs: Path) -> None:
        for rollout in theirs.glob("codex/sessions/**/*.jsonl"):
            files.copy_lines(rollout, self.host.state / rollout.relative_to(theirs))

    async def _efforts(self) -> list[str]:
        if "thinking" in self.abilities:
            return ["none" if level == "off" else level for level in self.abilities["thinking"]]
        for model in (await self.call("model/list", {"includeHidden": True}))["data"]:
            if model["model"] == self._model:
                return [level["reasoningEffort"] for level in model["supportedReasoningEfforts"]]
        return ["low", "medium", "high"]

    async def prompt(self, turn: Turn, ids: list[str], text: str) -> None:
        key = str(uuid.uuid4())
        turn.unread[key] = ids
        params = {"threadId": self._thread, "clientUserMessageId": key, "effort": self._effort}
        shown = [{"type": "localImage", "path": str(image.path)} for image in self.images_of(ids)]
        # While Codex is busy this steers, and names the running turn.
        started = await self.call("turn/start", {**params, "input": [*shown, {"type": "text", "text": text}]})
        self._turn_id = started["turn"]["id"]
        self.remember(thread=self._thread, told=self._told)  # A thread can be resumed only once it has a turn.

    async def has_more(self, turn: Turn) -> bool:
        return self._ended_id != self._turn_id or await self.resend_steers(turn)

    async def compact(self) -> bool:
        return True  # After an overflow, Codex compacts as its next turn starts.

    def history_files(self) -> list[Path]:
        """The conversation's rollout files.

        A fork's own file goes on from its parent's. On someone's machine that one is not a copy, so it is left out.
        """
        own = Path(self._rollout) if self._rollout else None
        others = sorted(path for path in self.host.state.glob("codex/sessions/**/*.jsonl") if path != own)
        return [*(others if self.spec.fork_of else []), *([own] if own and own.exists() else [])]

    async def abort(self, *, drop_queued: bool) -> None:
        await self.call("turn/interrupt", {"threadId": self._thread, "turnId": self._turn_id})
        if drop_queued:
            await self.call("thread/backgroundTerminals/clean", {"threadId": self._thread})

    async def cut_short(self, turn: Turn) -> None:
        """An interruption leaves commands running. Only the latest is ended: an earlier one may be a server."""
        await self.abort(drop_queued=False)
        if self._latest_tool.get("id") in turn.tools and (process := self._latest_tool.get("processId")):
            await self.call("thread/backgroundTerminals/terminate", {"threadId": self._thread, "processId": process})

    async def notified(self, turn: Turn, method: str, params: Json) -> None:
        if method == "turn/started":
            self._running.add(params["turn"]["id"])
        elif method == "thread/tokenUsage/updated" and params["turnId"] in self._running:
            await self._usage(turn, params["tokenUsage"])
        elif method in ("item/started", "item/completed") and params["item"]["type"] in _TOOL_INPUTS:
            await self._tool(turn, params["item"], method == "item/completed")
        elif params.get("threadId") != self._thread:  # a built-in subagent's
            return
        elif method == "item/agentMessage/delta":
            await self._say(turn, params["itemId"], params["delta"])
        elif method in ("item/reasoning/summaryTextDelta", "item/reasoning/textDelta"):
            await turn.think(params["delta"])
        elif method == "item/completed":
            item = params["item"]
            if item["type"] == "userMessage":
                await turn.consumed(item["clientId"])
            elif item["type"] == "agentMessage" and item["id"] != self._streamed:
                await self._say(turn, item["id"], item["text"])
        elif method == "error" and params["willRetry"]:
            reason, detail = _failure(params["error"])
            if reason != "outage" or _status(params["error"]):
                # Codex obeys Retry-After, and does not say how long it will wait.
                self.retrying(turn, reason, detail, 0 if reason == "outage" else LONGEST_DELAY)
        elif method == "hook/completed":
            run = params["run"]
            if run["eventName"] == "userPromptSubmit" and run["status"] in ("blocked", "stopped") and turn.unread:
                self._blocked = " ".join(["A hook refused the prompt:", *(entry["text"] for entry in run["entries"])])
                await turn.consumed(next(iter(turn.unread)))  # Or it would be sent again.
        elif method == "turn/completed":
            ended = params["turn"]
            self._ended_id = ended["id"]
            self._running.discard(ended["id"])
            turn.idle.set()
            turn.failure = None if ended["status"] == "completed" else ("crash", f"The turn was {ended['status']}.")
            if self._blocked and not turn.answer:
                turn.failure = "refusal", self._blocked
            self._blocked = ""
            if ended.get("error"):
                turn.failure = _failure(ended["error"])
                if turn.failure[0] == "output_limit":
                    turn.reply_cut()

    async def _usage(self, turn: Turn, usage: Json) -> None:
        """Report a model call's tokens, unless they are a repeat.

        Codex repeats its last figures after a call that failed or that a steer cut short.
        """
        if usage == self._last_usage:
            return
        self._last_usage, turn.retries, last = usage, 0, usage["last"]
        await self.report_usage(
            self._model,
            input=last["inputTokens"],
            output=last["outputTokens"],
            read=last["cachedInputTokens"],
            written=last.get("cacheWriteInputTokens", 0),
        )

    async def _say(self, turn: Turn, item: str, text: str) -> None:
        if item != self._streamed:
            self._streamed = item
            turn.next_message()
        await turn.say(text)

    async def _tool(self, turn: Turn, item: Json, finished: bool) -> None:
        id, kind = item["id"], item["type"]
        if not finished:
            self._latest_tool = item
            self._items[id] = {name: item.get(name) for name in _TOOL_INPUTS[kind]}
            await turn.tool_started(id, _TOOL_NAMES.get(kind) or kind, self._items[id])
            return
        self._items.pop(id, None)
        output = item.get("aggregatedOutput") or (item.get("result") or {}).get("content")
        failed = item.get("status", "completed") != "completed" or bool(item.get("exitCode"))
        content = images.as_result(self.host.cwd / item["path"]) if kind == "imageView" else output
        await turn.tool_finished(id, text_of(output or (item.get("error") or {}).get("message")), failed, content)

    async def asked(self, method: str, params: Json, reply: Callable[[Json], Json]) -> bool:
        answers: dict[str, tuple[str, Json, Json]] = {  # the tool, then the answers for yes and no
            "item/commandExecution/requestApproval": ("shell", {"decision": "accept"}, {"decision": "decline"}),
            "item/fileChange/requestApproval": ("apply_patch", {"decision": "accept"}, {"decision": "decline"}),
            "mcpServer/elicitation/request": ("mcp", {"action": "accept", "content": {}}, {"action": "decline"}),
            "item/permissions/requestApproval": (
                "permissions",
                {"permissions": params.get("permissions"), "scope": "turn"},
                {"permissions": {}, "scope": "turn"},
            ),
        }
        if method not in answers:
            return False
        tool, yes, no = answers[method]
        shown = ("command", "cwd", "reason", "grantRoot", "permissions", "serverName", "message")
        input = self._items.get(params.get("itemId", ""), {}) | {k: params[k] for k in shown if params.get(k)}
        if read_only.refusal(self.host, input):
            self.channel.send(reply(no))
        else:
            await self.ask_permission(tool, input, lambda allow, _: reply(yes if allow else no))
        return True

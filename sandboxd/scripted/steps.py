"""What the scripted model can answer, and scripts: lists of answers that travel inside a prompt."""

import base64
import json
import os
import re
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

from sandboxd.scripted.conversation import Request


@dataclass(frozen=True)
class Say:
    """Answer with text, which ends the turn.

    With `stall`, the stream pauses halfway until that name is released. `thinking` is sent first, as reasoning. `cut`
    ends the reply as one that met the output limit. `image` adds a picture, except on Messages, whose replies hold
    none. `seconds` is how long the reply takes.
    """

    text: str
    stall: str | None = None
    thinking: str = ""
    refusal: bool = False
    cut: bool = False
    image: bool = False
    seconds: float | None = None


@dataclass(frozen=True)
class Call:
    """Call a tool by name. Text as input makes it one of the Responses API's custom tools.

    There, `namespace.name` is a tool in a namespace. `thinking` and `seconds` are as for `Say`. With `cut`, the
    output limit is met halfway through the input.
    """

    name: str
    input: dict[str, Any] | str
    thinking: str = ""
    cut: bool = False
    seconds: float | None = None


@dataclass(frozen=True)
class Run:
    """Run a command in the harness's own shell tool."""

    command: str

    def call(self, request: Request) -> Call:
        if request.harness == "claude":
            return Call("Bash", {"command": self.command})
        if request.harness != "codex":
            return Call("bash", {"command": self.command, "description": "Run a command"})
        arguments = {"cmd": self.command, "yield_time_ms": 30000}
        if "exec" not in request.tools:
            return Call("exec_command", arguments)
        return Call("exec", _RUN_TO_THE_END % json.dumps(arguments))


@dataclass(frozen=True)
class Write:
    """Create a file with the harness's own editing tool."""

    path: str
    text: str

    def call(self, request: Request) -> Call:
        if request.harness == "codex":
            added = "".join(f"+{line}\n" for line in self.text.splitlines())
            patch = f"*** Begin Patch\n*** Add File: {self.path}\n{added}*** End Patch\n"
            if "exec" in request.tools:
                return Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")
            return Call("apply_patch", patch)
        name, key = {"claude": ("Write", "file_path"), "opencode": ("write", "filePath")}.get(
            request.harness, ("write", "path")
        )
        return Call(name, {key: self.path, "content": self.text})


@dataclass(frozen=True)
class Look:
    """Open an image file with the harness's own tool, which puts the image in the conversation. See `PNG`."""

    path: str

    def call(self, request: Request) -> Call:
        if request.harness != "codex":
            name, key = {"claude": ("Read", "file_path"), "opencode": ("read", "filePath")}.get(
                request.harness, ("read", "path")
            )
            return Call(name, {key: self.path})
        arguments = {"path": self.path}
        if "exec" in request.tools:
            return Call("exec", f"image(await tools.view_image({json.dumps(arguments)}))")
        return Call("view_image", arguments)


@dataclass(frozen=True)
class Mcp:
    """Call a tool of an MCP server, by the name that the harness gives it."""

    server: str
    tool: str
    input: dict[str, Any]

    def call(self, request: Request) -> Call:
        if request.harness == "opencode":
            return Call(f"{self.server}_{self.tool}", self.input)
        if request.harness == "claude":
            return Call(f"mcp__{self.server}__{self.tool}", self.input)
        server, tool = (re.sub(r"\W", "_", word) for word in (self.server, self.tool))
        if request.harness != "codex":
            return Call(f"mcp__{server}__{tool}", self.input)
        if "exec" not in request.tools:
            return Call(f"mcp__{server}.{tool}", self.input)
        call = f"tools.mcp__{server}__{tool}({json.dumps(self.input)})"
        return Call("exec", f'// @exec: {{"yield_time_ms": 600000}}\ntext(await {call})')


@dataclass(frozen=True)
class Fail:
    """Answer with an error in the API's own format, or with `body`.

    `midstream` sends it as an event after a 200, and `drop` cuts the connection there instead. In a script, `times`
    and `model` limit the failure to that many requests or that model; other requests get the next step.
    """

    status: int = 500
    message: str = "scripted failure"
    code: str | None = None
    body: dict[str, Any] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    midstream: bool = False
    drop: bool = False
    times: int | None = None
    model: str | None = None


Step = Say | Call | Run | Write | Look | Mcp | Fail

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAEUlEQVR42mP4z8CAFTEMLQkAKP8/wc53yE8AAAAASUVORK5CYII="
)
"""A small picture: the one that `Say(image=True)` sends, and one for `Look` to open."""

_RUN_TO_THE_END = """// @exec: {"yield_time_ms": 600000}
let result = await tools.exec_command(%s), output = result.output;
while (result.session_id !== undefined) {
  result = await tools.write_stdin({session_id: result.session_id, chars: "", yield_time_ms: 30000});
  output += result.output;
}
text(output);"""
_KINDS = {kind.__name__: kind for kind in (Say, Call, Run, Write, Look, Mcp, Fail)}
_SCRIPT = re.compile(r"script:([\w=-]+):end")


def script(*steps: Step) -> str:
    """One word, safe in a shell command and in another script, that makes the model answer with these steps in turn."""
    listed = [[type(step).__name__, _set_fields(step)] for step in steps]
    return f"script:{base64.urlsafe_b64encode(json.dumps([os.urandom(6).hex(), listed]).encode()).decode()}:end"


def _set_fields(step: Step) -> dict[str, object]:
    return {f.name: getattr(step, f.name) for f in fields(step) if getattr(step, f.name) != f.default}


class Player:
    """Finds the next step from the conversation itself, so that a retry gets the same one."""

    def __init__(self) -> None:
        self._failures: Counter[tuple[str, int]] = Counter()

    def next(self, request: Request) -> Step:
        replies = 0
        for message in reversed(request.messages):
            replies += message.role == "assistant"
            if message.role == "user" and (found := _SCRIPT.findall(message.text)):
                if step := self._step(found[-1], replies, request.model):
                    return step
                break
        news = re.sub(r"<(environment_context|system-reminder)>.*?</\1>", _steers, request.news, flags=re.DOTALL)
        return Say(f"heard: {_SCRIPT.sub('', news).strip()[-2000:]}")

    def _step(self, encoded: str, replies: int, model: str) -> Step | None:
        name, listed = json.loads(base64.urlsafe_b64decode(encoded))
        for index, (kind, arguments) in enumerate(listed):
            step: Step = _KINDS[kind](**arguments)
            if not isinstance(step, Fail):
                if not replies:
                    return step
                replies -= 1
            elif not replies and (step.model or "") in model:
                self._failures[name, index] += 1
                if step.times is None or self._failures[name, index] <= step.times:
                    return step
        return None


def _steers(context: re.Match[str]) -> str:
    """Claude Code wraps a message that arrives during a turn as it wraps its own context."""
    return context[0] if "new message" in context[0] else ""

"""A model request in one shape, whichever API it came by."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Protocol = Literal["messages", "responses", "chat"]
Json = dict[str, Any]


@dataclass(frozen=True)
class Message:
    role: str  # system, user, assistant, or tool for a tool's result
    text: str


@dataclass
class Request:
    protocol: Protocol
    path: str
    headers: Mapping[str, str]
    body: Json = field(repr=False)
    messages: list[Message] = field(repr=False)
    tools: list[str]
    at: float = field(default_factory=time.time)

    @classmethod
    def parse(cls, protocol: Protocol, path: str, headers: Mapping[str, str], body: Json) -> "Request":
        items = body.get("input") or body.get("messages") or []
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        messages = [Message("system", _text(body.get("system") or body.get("instructions")))]
        for item in items:
            for message in _messages(item):
                # One reply of the Responses API comes back as several items.
                if message.role == messages[-1].role == "assistant":
                    message = Message("assistant", messages.pop().text + message.text)
                messages.append(message)
        tools = [*body.get("tools", []), *(tool for item in items for tool in item.get("tools", []))]
        return cls(protocol, path, headers, body, messages, list(_tool_names(tools)))

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def key(self) -> str:
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def harness(self) -> str:
        """Which harness sent this, as far as its request shows."""
        if "x-codex-turn-metadata" in self.body.get("client_metadata", {}):
            return "codex"
        if "cc_entrypoint" in self.system or "x-claude-code-session-id" in self.headers:
            return "claude"
        return "opencode" if "opencode" in self.headers.get("user-agent", "") + self.system[:200].lower() else "pi"

    @property
    def system(self) -> str:
        return "\n".join(m.text for m in self.messages if m.role == "system")

    @property
    def text(self) -> str:
        """Everything that the model is shown, but for tool calls and definitions."""
        return "\n".join(m.text for m in self.messages)

    @property
    def images(self) -> int:
        """How many images the model is shown."""
        return _count_images(self.body.get("input") or self.body.get("messages"))

    @property
    def news(self) -> str:
        """The messages and tool results since the model last replied."""
        replies = [i for i, m in enumerate(self.messages) if m.role == "assistant"]
        return "\n".join(m.text for m in self.messages[max(replies, default=0) + 1 :] if m.role != "system")


def _count_images(value: object) -> int:
    if isinstance(value, dict):
        is_image = value.get("type") in ("image", "input_image", "image_url")
        return 1 if is_image else _count_images(list(value.values()))
    return sum(map(_count_images, value)) if isinstance(value, list) else 0


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return str(content or "")


def _messages(item: Json) -> Iterator[Message]:
    kind, role, content = item.get("type", "message"), item.get("role", ""), item.get("content")
    if kind.endswith("_call_output"):
        yield Message("tool", _text(item.get("output")))
    elif kind.endswith("_call"):
        yield Message("assistant", "")
    elif kind == "message" and role == "user" and isinstance(content, list):
        for block in content:
            if block.get("type") == "tool_result":
                yield Message("tool", _text(block.get("content")))
            else:
                yield Message("user", block.get("text", ""))
    elif kind == "message":
        yield Message("system" if role == "developer" else role, _text(content))


def _tool_names(tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if "tools" in tool:
            yield from _tool_names(tool["tools"])
        else:
            yield tool.get("function", tool).get("name") or tool.get("type", "")

"""The fields, tools and kinds of content that a model request may hold.

A request can have its vendor fetch a URL, run code or read what is stored under the same key, and vendors keep adding
ways to. So only what is listed here passes.
"""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field

from sandboxd.errors import Forbidden

Json = dict[str, object]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class _ApiAllowlist:
    fields: frozenset[str]
    tools: frozenset[str]
    content: frozenset[str]
    """The kinds of item, block and source."""


_SHARED = "model stream temperature top_p top_k tools tool_choice metadata user service_tier cache_control "
_OPENROUTER = "models provider route session_id transforms usage "
_OPENAI = (
    "store stream_options parallel_tool_calls reasoning top_logprobs safety_identifier prompt_cache_key "
    "prompt_cache_options prompt_cache_retention "
)
_MESSAGES = _ApiAllowlist(
    _words(
        _SHARED + _OPENROUTER + "messages system max_tokens stop_sequences thinking output_config output_format speed "
        "inference_geo context_management compaction diagnostics fallbacks fallback_credit_token"
    ),
    _words("custom bash text_editor memory computer wait tool_search_tool_regex tool_search_tool_bm25"),
    _words(
        "message text image document search_result thinking redacted_thinking tool_use tool_result compaction fallback "
        "tool_reference tool_addition tool_removal tool_definition base64 content"
    ),
)
_RESPONSES = _ApiAllowlist(
    _words(
        _SHARED + _OPENROUTER + _OPENAI + "input instructions max_output_tokens max_tool_calls include text truncation "
        "context_management client_metadata access_programs image background"
    ),
    _words("function custom namespace local_shell shell apply_patch tool_search clock computer"),
    _words(
        "message agent_message input_text output_text text refusal input_image input_file input_audio reasoning "
        "summary_text reasoning_text encrypted_content function_call function_call_output custom_tool_call "
        "custom_tool_call_output local_shell_call local_shell_call_output apply_patch_call apply_patch_call_output "
        "tool_search_call tool_search_output additional_tools configuration_update compaction compaction_summary "
        "compaction_trigger context_compaction clock_call clock_call_output current_time_reminder reasoning_deadline "
        "image_generation_call local"
    ),
)
_CHAT = _ApiAllowlist(
    _words(
        _SHARED + _OPENROUTER + _OPENAI + "messages max_tokens max_completion_tokens n stop seed response_format "
        "functions function_call frequency_penalty presence_penalty repetition_penalty min_p logit_bias logprobs "
        "verbosity reasoning_effort include_reasoning thinking enable_thinking chat_template_kwargs chat_template_args "
        "tool_stream priority"
    ),
    _words("function custom"),
    _words("message text refusal thinking image_url file"),
)
_APIS = {"messages": _MESSAGES, "responses": _RESPONSES, "chat": _CHAT}

_WEB_TOOLS = _words("web_search web_search_preview web_fetch openrouter:web_search openrouter:web_fetch")
_WEB_CONTENT = _words("url web_fetch_tool_result web_fetch_result web_fetch_tool_result_error")
_WEB_MODEL = re.compile(r"[:-]online|search-(preview|api)|deep-research|sonar|perplexity/|groq/compound|/fusion", re.I)
_PAST_WORK = _words(
    "server_tool_use web_search_tool_result web_search_call tool_search_tool_result code_execution_tool_result"
)
"""What a vendor's tool did earlier in the conversation. It asks for nothing more."""
_VERSION = re.compile(r"_20\d\d_?\d\d_?\d\d$")
_FALLBACK_FIELDS = _words("model max_tokens thinking output_config speed")
_TOOL_CHOICES = _words("auto any none tool allowed_tools")
_LONE_TOOL_FIELDS = _words("type name function custom tools environment execution cache_control")

_HOLD_CONTENT = _words("messages input system instructions content output source tool environment summary")
_HOLD_TOOLS = _words("tools definition replace add")
_DATA = _words(
    "input arguments input_schema input_examples parameters output_schema schema format citations annotations "
    "reasoning_details metadata action operation"
)
"""Below the top level, these hold the model's or a tool's own JSON, whose names mean nothing to the vendor."""
_MEANINGFUL = _HOLD_CONTENT | _HOLD_TOOLS | _words("type role id data file_data ttl")
_STORED = re.compile(r"(file|vector_store|connector|container|skill|\w*response)_ids?|container|skills|audio")
_MERE_TEXT = _words("type role id name text content output thinking signature tool_use_id call_id tool_call_id")
"""Under these, a string needs no look. They are most of a long conversation."""


@dataclass
class RequestContents:
    """What a request was found to hold, as far as it bears on the cost."""

    images: int = 0
    documents: int = 0
    media_bytes: int = 0
    long_cache: bool = False
    web_tools: list[Json] = field(default_factory=list)
    searches_itself: bool = False
    """The model or a plugin searches the web, with no tool."""
    bare_reasoning: list[Json] = field(default_factory=list)
    """Reasoning items that a vendor would fill in from its store, by their ids."""


class Screen:
    """Checks one request, and raises `Forbidden` at the first thing that may not pass."""

    def __init__(self, endpoint: str, upstream: str, also: Collection[str], project: str | None, web: bool) -> None:
        self._api = _APIS[endpoint.partition("/")[0]]
        self._upstream, self._also, self._project, self._web = upstream, also, project, web
        self.found = RequestContents()

    def request(self, request: Json) -> None:
        for name, value in request.items():
            if value is None or value == []:
                continue
            if name == "web_search_options" or (name == "plugins" and _only_web_plugins(value)):
                self._needs_web("field", name)
                self.found.searches_itself = True
            elif name not in self._api.fields:
                self._unlisted("field", name)
            elif name == "fallbacks" and isinstance(value, list):
                for unknown in {key for each in value if isinstance(each, dict) for key in each} - _FALLBACK_FIELDS:
                    self._unlisted("field", unknown)
            elif name == "tool_choice" and isinstance(value, dict) and str(value.get("type")) not in _TOOL_CHOICES:
                self._tool_kind(_VERSION.sub("", str(value.get("type"))))
            elif name in _HOLD_CONTENT | _HOLD_TOOLS or name in ("cache_control", "prompt_cache_options"):
                self._value(name, value)

    def model(self, name: str) -> None:
        if _WEB_MODEL.search(name):
            self._needs_web("model", name)
            self.found.searches_itself = True
        if "@preset" in name.lower():  # OpenRouter keeps a preset's model, tools and plugins, so none can be checked.
            self._unlisted("model", name)

    def _value(self, key: str, value: object) -> None:
        if isinstance(value, list):
            for each in value:
                self._value(key, each)
        elif isinstance(value, dict):
            if key in _HOLD_TOOLS:
                self._tool(value)
            elif key not in _HOLD_CONTENT or self._content(value):
                self._fields(value)
        elif isinstance(value, str):
            self._text(key, value)

    def _fields(self, node: Json) -> None:
        for key, value in node.items():
            if value is None or key in _DATA or (key in _MERE_TEXT and isinstance(value, str)):
                continue
            name = key.casefold()  # Some servers match names in any case.
            if _STORED.fullmatch(name) or (name != key and name in _MEANINGFUL):
                self._unlisted("field", key)
            if key == "data" and node.get("type") in ("text", "redacted_thinking"):
                continue
            self._value(name, value)

    def _text(self, key: str, text: str) -> None:
        if key.endswith(("url", "uri")) or key in ("data", "file_data"):
            inline = text.startswith("data:") and text.count(":") == 1
            if not inline and (key.endswith(("url", "uri")) or ":" in text):
                self._needs_web("URL in", key)
            self.found.media_bytes += len(text)
        elif key == "ttl":
            self.found.long_cache |= text.endswith("h")

    def _tool(self, tool: Json) -> None:
        if "type" in tool:
            kind = _VERSION.sub("", str(tool["type"] or "custom"))
            if self._tool_kind(kind):
                self.found.web_tools.append(tool)
                return
            # LiteLLM drops the type, and takes a lone field such as `urlContext` for Gemini's tool of that name.
            if kind in self._api.tools and len(tool) == 2:
                for name in tool.keys() - _LONE_TOOL_FIELDS:
                    self._unlisted("tool", name)
        elif "input_schema" not in tool and (not tool or tool.keys() - {"replace", "add", "remove"}):
            self._unlisted("tool", next(iter(tool), ""))
        self._fields(tool)

    def _tool_kind(self, kind: str) -> bool:
        """Check that this kind of tool is allowed, and say whether it is a web tool."""
        if kind in _WEB_TOOLS:
            self._needs_web("tool", kind)
        elif kind not in self._api.tools:
            self._unlisted("tool", kind)
        return kind in _WEB_TOOLS

    def _content(self, node: Json) -> bool:
        """Checks an item, block or source, and says whether its fields need checking too."""
        kind = str(node.get("type") or ("message" if "role" in node else "item_reference"))
        if kind == "image_generation_call" and not node.get("result"):
            kind = "item_reference"
        if kind in _PAST_WORK:
            return False
        if kind in _WEB_CONTENT:
            self._needs_web("content", kind)
        elif kind not in self._api.content:
            self._unlisted("content", kind)
        source = node.get("source")
        self.found.images += kind in ("image", "input_image", "image_url", "image_generation_call")
        self.found.documents += kind in ("input_file", "file", "input_audio") or (
            kind == "document" and isinstance(source, dict) and source.get("type") not in ("text", "content")
        )
        if kind == "reasoning" and node.get("id") and not node.get("encrypted_content"):
            self.found.bare_reasoning.append(node)
        return True

    def _needs_web(self, what: str, name: str) -> None:
        if not self._web:
            command = f"sandboxd project set {shlex.quote(self._project or 'NAME')} --web-tools"
            how = "To allow it" if self._project else "Only a sandbox of a project can do that; for a project"
            raise Forbidden(
                "not_allowed",
                f"the {what} {name[:80]!r} would have {self._upstream} reach the web for this sandbox. "
                f"{how}, a person runs: {command}",
            )

    def _unlisted(self, what: str, name: str) -> None:
        if name not in self._also:
            raise Forbidden(
                "not_allowed",
                f"the gateway does not pass the {what} {name[:80]!r}, even with a project's --web-tools: it may reach "
                "other hosts, or what the vendor stores. An administrator can add it to `allow` under "
                f"[upstreams.{self._upstream}]",
            )


def _only_web_plugins(plugins: object) -> bool:
    return isinstance(plugins, list) and all(isinstance(each, dict) and each.get("id") == "web" for each in plugins)

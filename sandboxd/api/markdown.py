"""Markdown for the console, as a tree of plain data: the page makes elements from it, and never parses HTML."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Node = str | list[Any]
"""Text, or `[tag, attributes, *children]`."""

MAX_CHARACTERS = 100_000
_MAX_DEPTH = 50
_LINKS = ("http://", "https://", "mailto:")


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])


def render(text: str) -> list[Node]:
    top: list[Node] = []
    _place(_parser().parse(text), [top])
    return top


def _place(tokens: "list[Token]", parents: list[list[Any]]) -> None:
    for token in tokens:
        if token.hidden:
            continue
        if token.nesting == 1:
            # The parser bounds the nesting of blocks and links, but not that of emphasis.
            if len(parents) > _MAX_DEPTH:
                parents.append(parents[-1])
                continue
            parents[-1].append(element := _element(token))
            parents.append(element)
        elif token.nesting == -1:
            parents.pop()
        elif token.type == "inline":
            _place(token.children or [], parents)
        else:
            parents[-1].append(_leaf(token))


def _element(token: "Token") -> list[Any]:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    if token.tag == "ol" and "start" in token.attrs:
        return ["ol", {"start": token.attrs["start"]}]
    if "style" in token.attrs:
        return [token.tag, {"align": str(token.attrs["style"]).removeprefix("text-align:")}]
    return [token.tag, {}]


def _link(target: str) -> list[Any]:
    return ["a", {"href": target}] if target.lower().startswith(_LINKS) else ["span", {}]


def _leaf(token: "Token") -> Node:
    match token.type:
        case "image":
            return [*_link(str(token.attrs["src"])), f"[image: {token.content}]" if token.content else "[image]"]
        case "fence" | "code_block":
            return ["pre", {}, ["code", {}, token.content]]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
    return token.content

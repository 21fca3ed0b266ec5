"""The repository's instruction files, with their imports and rules, as one text for any harness."""

import os
import re
from pathlib import Path

from sandboxd.harnesses.repository import markdown
from sandboxd.harnesses.repository.checkout import Checkout

NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_LONGEST = 64 * 1024
_LONGEST_IN_ALL = 512 * 1024
_DEEPEST_IMPORT = 5
_NOT_PROSE = re.compile(r"^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|`[^`\n]+`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_HEADING = "# The repository's instructions\nFollow them."
_NESTED = " Read a folder's own AGENTS.md or CLAUDE.md before you work in it."


def imports(path: Path, text: str) -> list[Path]:
    """What the `@path` words of a file may name, outside its code. A word may end a sentence."""
    words = [word.replace("\\ ", " ") for word in _IMPORT.findall(_NOT_PROSE.sub("", text))]
    spellings = dict.fromkeys(each for word in words for each in (word, word.rstrip(".,;:!?)")))
    return [Path(os.path.normpath(path.parent / spelling)) for spelling in spellings]


class Instructions:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._sections: dict[str, Path] = {}
        self._read: set[Path] = set()
        self._scoped: list[str] = []

    def add_files(self) -> None:
        """Add the instruction files from the repository's root down to the thread's folder."""
        found = self._checkout.find(*NAMES)
        for path in found:
            if path.name == "AGENTS.md" and path.with_name(NAMES[0]) in found:
                self._checkout.skip(path, f"{NAMES[0]} takes its place")
            else:
                self.add(path)

    def add_rules(self) -> None:
        """Add `.claude/rules`. A rule for some paths only is listed, to be read when it applies."""
        checkout = self._checkout
        for path in (path for top in checkout.find(".claude/rules") for path in checkout.walk(top)):
            if path.suffix.lower() == ".md" and (text := checkout.text(path)):
                fields, body = markdown.split(text)
                if patterns := [each for each in markdown.as_list(fields.get("paths", "")) if each != "**"]:
                    self._scoped.append(f"- {path}: {', '.join(patterns)}")
                    checkout.load(path)
                else:
                    self.add(path, body)

    def add(self, path: Path, text: str | None = None, depth: int = 0) -> None:
        """Add a file and what it imports, each once."""
        checkout = self._checkout
        if path.resolve() in self._read:
            return
        self._read.add(path.resolve())
        if not (text := (text or checkout.text(path) or "").strip()):
            return
        if sum(map(len, self._sections)) > _LONGEST_IN_ALL:
            return checkout.skip(path, f"the instructions already have {_LONGEST_IN_ALL:,} characters")
        if len(text) > _LONGEST:
            checkout.skip(path, "the agent is told to read the rest", f"past {_LONGEST:,} characters")
            text = f"{text[:_LONGEST]}\n[Read the file for the rest.]"
        self._sections.setdefault(text, path)
        checkout.load(path)
        for target in imports(path, text) if depth < _DEEPEST_IMPORT else ():
            if target.is_relative_to(checkout.root) and os.path.isfile(target) and checkout.holds(target):
                self.add(target, depth=depth + 1)

    def text(self) -> str:
        parts = [f"## {path}\n{text}" for text, path in self._sections.items()]
        if self._scoped:
            parts.append("\n".join(["## Rules\nRead each before you work on a file that matches it.", *self._scoped]))
        own_files = self._checkout.root == self._checkout.workspace
        return "\n\n".join([_HEADING + _NESTED * own_files, *parts]) if parts else ""

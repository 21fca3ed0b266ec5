"""The repository's skills and commands, whichever harness they were written for, as skills that all three read."""

import json
import re
import shlex
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from sandboxd.harnesses import files
from sandboxd.harnesses.repository import markdown
from sandboxd.harnesses.repository.checkout import NO_SHELL, Checkout

SKILL_FOLDERS = (".pi/skills", ".codex/skills", ".agents/skills", ".claude/skills")
COMMAND_FOLDERS = (".pi/prompts", ".claude/commands")
_LONGEST_DESCRIPTION = 1024  # Codex drops a skill that has a longer one.
_PLUGIN = ".claude-plugin"  # With it, Claude Code would take hooks, servers and settings from a skill's folder.
_OURS = {"model", "effort"}
_CLAUDE_FIELDS = ("context", "agent", "arguments", "paths", "user-invocable", "disallowed-tools", "hooks")
_ARGUMENT = re.compile(r"\$(?:ARGUMENTS\[(\d+)\]|ARGUMENTS\b|(\d+)\b|@)")
_INLINE_COMMAND = re.compile(r"(?m)(?<!\S)!`[^`]+`|^```!$")
_NOT_IN_YAML = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_RUN_THEM = "Where a command below is marked with `!`, run it first and use its output."


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    source: Path
    hidden: bool
    """Only a prompt that starts with its name invokes it."""
    claude_fields: dict[str, str]

    @property
    def has_folder(self) -> bool:
        return self.source.name.lower() == "skill.md"

    def text(self, *, native: bool) -> str:
        """Its instructions. `native` is for Claude Code's Skill tool, which fills in what the others are told."""
        notes = []
        if self.has_folder and ("../" in self.body or not native):
            notes.append(f"Relative paths in this skill start from {self.source.parent}.")
        if not native and _INLINE_COMMAND.search(self.body):
            notes.append(_RUN_THEM)
        return "\n\n".join([self.body.replace("${CLAUDE_SKILL_DIR}", str(self.source.parent)), *notes])

    def invoked(self, arguments: str) -> str:
        """Its instructions, for a prompt that names it."""
        try:
            words = shlex.split(arguments)
        except ValueError:
            words = arguments.split()
        first = 1 if ".pi" in self.source.parts else 0  # Pi counts arguments from 1, and Claude Code from 0.

        def fill(found: re.Match[str]) -> str:
            if found[0] == "$@" and not first:
                return found[0]
            if (number := found[1] or found[2]) is None:
                return arguments
            return words[index] if 0 <= (index := int(number[:9]) - first) < len(words) else found[0]

        return _ARGUMENT.sub(fill, self.text(native=False))


def read(checkout: Checkout, provider: str, *, has_shell: bool, taken: Collection[str]) -> dict[str, Skill]:
    """The skills by name. Of two with one name, the nearer wins, then the one that was written for `provider`."""
    skills: dict[str, Skill] = {}
    for path, default_name in reversed([*_files(checkout, provider)]):
        if (text := checkout.text(path)) is None:
            continue
        fields, body = markdown.split(text)
        # Claude Code calls a skill by its folder, and the others by its `name`.
        declared = markdown.as_text(fields.get("name", "")) if ".claude" not in path.parts else ""
        name = _slug(declared) or _slug(default_name)
        if not (name and (body or fields)):
            checkout.skip(path, "it is empty")
        elif name in taken:
            checkout.skip(path, f"the role has a skill named {name!r}")
        elif twin := skills.get(name):
            if checkout.text(twin.source) != text:
                checkout.skip(path, f"{checkout.name(twin.source)} has the same name")
        else:
            for key in sorted(_OURS & fields.keys()):
                checkout.skip(path, "sandboxd sets it", key)
            if "hooks" in fields and not (has_shell and provider == "claude"):
                checkout.skip(path, "they are for Claude Code" if has_shell else NO_SHELL, "hooks")
                del fields["hooks"]
            if provider == "claude" and checkout.has(path.with_name(_PLUGIN)):
                checkout.skip(path.with_name(_PLUGIN), "plugins are not installed")
            hidden = markdown.is_true(fields.get("disable-model-invocation", ""))
            own = {key: fields[key] for key in _CLAUDE_FIELDS if key in fields}
            skills[name] = Skill(name, _description(fields, body) or name, body, path, hidden, own)
    for skill in (skills := dict(sorted(skills.items()))).values():
        checkout.load(skill.source.parent if skill.has_folder else skill.source)
    return skills


def _files(checkout: Checkout, provider: str) -> Iterator[tuple[Path, str]]:
    """Each command's and skill's file with the name that its place gives it, the strongest last."""
    for top in checkout.find(*sorted(COMMAND_FOLDERS, key=lambda name: provider in name)):
        for path in checkout.walk(top):
            if path.suffix.lower() == ".md":
                yield path, str(path.relative_to(top).with_suffix(""))
    own = f".{provider}/" if provider != "codex" else ".agents/"
    for top in checkout.find(*sorted(SKILL_FOLDERS, key=lambda name: name.startswith(own))):
        for path in checkout.walk(top, stop_at="skill.md"):
            if path.name.lower() == "skill.md":
                yield path, path.parent.name


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name.lower()).strip("-.")[:60]


def _description(fields: dict[str, str], body: str) -> str:
    given = [markdown.as_text(fields.get(key, "")) for key in ("description", "when_to_use")]
    text = " - ".join(filter(None, [given[0] or body.partition("\n")[0].lstrip("# ")[:100], given[1]]))
    return _NOT_IN_YAML.sub(" ", text).strip()


def write(folder: Path, skills: Collection[Skill], *, for_claude: bool) -> None:
    """Give each skill a folder, with a SKILL.md that any harness can parse and links to its other files."""
    for skill in skills:
        if skill.hidden:
            continue
        description = skill.description if for_claude else skill.description[:_LONGEST_DESCRIPTION]
        given = {"name": skill.name, "description": description}
        # Claude Code ends the frontmatter at any `---`.
        fields = {key: json.dumps(text, ensure_ascii=False).replace("---", "--\\u002d") for key, text in given.items()}
        lines = [f"{key}: {value}" for key, value in (fields | (skill.claude_fields if for_claude else {})).items()]
        files.write(folder / skill.name / "SKILL.md", "\n".join(["---", *lines, "---", skill.text(native=for_claude)]))
        for entry in skill.source.parent.iterdir() if skill.has_folder else ():
            if entry.name.lower() not in ("skill.md", _PLUGIN):
                (folder / skill.name / entry.name).symlink_to(entry)


def expand(prompt: str, skills: dict[str, Skill]) -> str:
    """A prompt that starts with `/NAME` of a command or skill, followed by its instructions. Any other, as it is."""
    named = re.match(r"/(?:skill:)?([\w.:-]+)(?:\s+(.*))?\Z", prompt, re.DOTALL)
    if not (named and (skill := skills.get(_slug(named[1])))):
        return prompt
    text = skill.invoked((named[2] or "").strip())
    return f"{prompt}\n\n/{skill.name} is the repository's command, and is already loaded. Follow it:\n\n{text}"

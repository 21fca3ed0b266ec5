"""Every agent that a caller can name: layers of files, each laid field by field over those below it."""

import difflib
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from sandboxd.agents import claude_agents, frontmatter
from sandboxd.agents.definition import (
    FIELDS,
    Declared,
    Definition,
    Source,
    agent_name,
    declared_fields,
    declared_name,
    thinking_level,
)
from sandboxd.agents.files import MAX_DEFINITION_BYTES, MAX_SKILL_BYTES, DirectoryFiles, Files, SnapshotFiles
from sandboxd.agents.frontmatter import broken
from sandboxd.errors import Invalid, NotFound

_MAX_ROLE_BYTES = 2 * MAX_SKILL_BYTES
"""A role's skills travel with each of its turns."""
_SKILL_FILE = re.compile(r"skills/\w[\w .-]{0,63}(/(?!\.)[^/\\\x00-\x1f]{1,100}){1,7}")
_OVERRIDABLE = {"model": "model", "reasoning": "thinking", "thinking": "thinking"}


@dataclass(frozen=True)
class Layer:
    scope: str
    """`repository`, `global`, `project` or `user`."""
    files: Files
    unread: str | None = None
    """Why its files could not be read."""


@dataclass(frozen=True)
class Fault:
    """A file that cannot be used. Its agent is refused, not run on what the lower layers say."""

    name: str
    scope: str
    path: str
    message: str


@dataclass(frozen=True)
class _File:
    layer: Layer
    filename: str
    name: str
    fields: Declared = field(default_factory=Declared)
    error: str | None = None
    notes: Sequence[str] = ()

    @property
    def path(self) -> str:
        return self.layer.files.path(self.filename)


class Roster:
    """The definitions as they stand now; make one for each use. `layers` go lowest first, over the bundled ones."""

    def __init__(self, layers: Sequence[Layer] = ()) -> None:
        self._layers = list(layers)

    @cached_property
    def _files(self) -> list[_File]:
        return [*_bundled(), *(file for layer in self._layers for file in _scan(layer))]

    def _files_of(self, name: str) -> list[_File]:
        """The files that make up an agent. One of `.claude/agents` gives way to a whole definition of ours.

        Claude Code passes over a file that it cannot use, so such a one counts only where there is no other.
        """
        files = [file for file in self._files if file.name == name]
        ours = [file for file in files if file.layer.scope != claude_agents.SCOPE]
        if any("body" in file.fields and file.layer.scope != "bundled" for file in ours):
            return ours
        return [file for file in files if not file.error or file.layer.scope != claude_agents.SCOPE] or files

    def entries(self) -> list[Definition]:
        """The usable definitions, by name."""
        names = sorted({file.name for file in self._files})
        return [self.get(name) for name in names if not any(file.error for file in self._files_of(name))]

    def faults(self) -> list[Fault]:
        faults = [Fault(file.name, file.layer.scope, file.path, file.error) for file in self._files if file.error]
        return faults + [
            Fault("*", each.scope, each.files.path(""), each.unread) for each in self._layers if each.unread
        ]

    def get(self, name: str) -> Definition:
        name = name.strip().lower()
        files = self._files_of(name)
        if not files:
            names = sorted({file.name for file in self._files})
            near = difflib.get_close_matches(name, names, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the agents are {', '.join(names)}"
            raise Invalid("unknown_agent", f"there is no agent {name[:80]!r}; {hint}")
        fields: Declared = {}
        origins: dict[str, str] = {}
        notes: list[str] = []
        for file in files:
            if file.error:
                raise broken(f"the agent {name!r} cannot be used until {file.path} is fixed: {file.error}")
            given = file.fields
            if file.layer.scope == claude_agents.SCOPE:
                if (given := claude_agents.within(fields, given)) != file.fields:
                    notes.append(f"{file.path}: it keeps within the limits of the bundled {name}")
            elif fields.get("read_only") and "edit" in (given.get("tools") or ()):
                given = Declared(read_only=False) | given  # A layer that lists a way to write means the agent to write.
            fields |= given
            origins |= dict.fromkeys(given, file.layer.scope)
            notes += [f"{file.path}: {note}" for note in file.notes]
        tools = fields.get("tools")
        if tools is not None and not {"shell", "edit"} & {*tools}:
            fields["read_only"] = True
        elif fields.get("read_only") and (tools is None or "edit" in tools) and "tools" in origins:
            cause = f"its {origins['read_only']} definition says so"
            notes.append(f"{files[-1].path}: it is read-only whatever its tools, as {cause}; see `read_only`")
        theirs = fields.pop("skills") if origins.get("skills") == claude_agents.SCOPE else ()
        sources = tuple(Source(file.layer.scope, file.path) for file in files)
        return Definition(name, sources=sources, origins=origins, notes=tuple(notes), checkout_skills=theirs, **fields)

    def skill_paths(self, definition: Definition) -> dict[str, str | None]:
        """Each skill's SKILL.md, or None where no layer has it."""
        found = {skill: self._find_skill(skill) for skill in definition.skills}
        return {skill: place and place[0].path(f"{place[1]}SKILL.md") for skill, place in found.items()}

    def skills(self, definition: Definition) -> dict[str, dict[str, str | bytes]]:
        """Each skill's files, as {skill: {relative path: content}}. Content that is not UTF-8 text stays bytes."""
        skills = {skill: self._read_skill(definition.name, skill) for skill in definition.skills}
        if sum(len(content) for files in skills.values() for content in files.values()) > _MAX_ROLE_BYTES:
            raise broken(f"the skills of {definition.name!r} are larger than {_size(_MAX_ROLE_BYTES)} together")
        return skills

    def _find_skill(self, skill: str) -> tuple[Files, str] | None:
        for layer in reversed(self._layers):
            for name in layer.files.list():
                if name.endswith("/SKILL.md") and name.lower() == f"skills/{skill}/skill.md":
                    return layer.files, name.removesuffix("SKILL.md")
        return None

    def _read_skill(self, agent: str, skill: str) -> dict[str, str | bytes]:
        place = self._find_skill(skill)
        if place is None:
            raise broken(f"the agent {agent!r} needs the skill {skill!r}; add skills/{skill}/SKILL.md beside its file")
        files, folder = place
        contents: dict[str, str | bytes] = {}
        room = MAX_SKILL_BYTES
        for name in sorted(files.list()):
            if name.startswith(folder) and _is_content(name):
                try:
                    data = _read(files, name, MAX_SKILL_BYTES)
                except Invalid as error:
                    raise broken(f"{files.path(name)} cannot be used: {error}") from None
                if (room := room - len(data)) < 0:
                    raise broken(f"the skill {files.path(folder)} is larger than {_size(MAX_SKILL_BYTES)}")
                contents[name.removeprefix(folder)] = _text_or_bytes(data)
        if isinstance(contents["SKILL.md"], bytes):
            raise broken(f"{files.path(folder)}SKILL.md is not UTF-8 text; save it as UTF-8")
        return contents

    def overridable(self, name: str, field: str) -> tuple[Definition, str]:
        """The agent, and the frontmatter key for `field`, if an override may change it."""
        if field not in _OVERRIDABLE:
            raise Invalid("unknown_field", f"an override sets `model` or `reasoning`, not {field[:80]!r}")
        definition = self.get(name)
        if not definition.bundled:
            path = definition.sources[-1].path
            raise Invalid("not_bundled", f"{definition.name!r} has no bundled default to override; edit {path}")
        return definition, _OVERRIDABLE[field]

    def override(self, name: str, field: str, value: str | None) -> Definition:
        """Set a bundled agent's `model` or `reasoning` in the top layer. None removes that line, and never the file."""
        definition, key = self.overridable(name, field)
        if key == "thinking" and value is not None:
            value = thinking_level(value)
        layer = self._layers[-1]
        if file := self._own(definition.name):
            filename, before = file.filename, _read(layer.files, file.filename)
        else:
            filename = _free_filename(layer.files, definition.name)
            before = f"---\nname: {frontmatter.scalar(definition.name)}\n---\n".encode()
        try:
            after = frontmatter.edit(before, key, value)
        except Invalid as error:
            raise broken(f"{layer.files.path(filename)}: {error}") from None
        if after != before:
            layer.files.write(filename, after)
            del self._files
        return self.get(name)

    def add(self, files: Mapping[str, bytes]) -> list[str]:
        """Put definitions and skills in the top layer, over any of the same name, if all of them are sound."""
        layer = self._layers[-1]
        given = Layer(layer.scope, SnapshotFiles(files, ""))
        definitions = _scan(given)
        if fault := next((file for file in definitions if file.error), None):
            raise broken(f"{fault.filename}: {fault.error}")
        writes = {name: data for name, data in files.items() if name not in {file.filename for file in definitions}}
        for name in writes:
            if not _SKILL_FILE.fullmatch(name) or f"skills/{name.split('/')[1]}/SKILL.md" not in files:
                raise broken(f"{name[:80]!r} is neither an agent's NAME.md nor a file of a skill with a SKILL.md")
        skills = {name.split("/")[1].lower() for name in writes}
        for skill in skills:
            Roster([given])._read_skill("", skill)
        replaced = tuple(f"skills/{skill}/" for skill in skills)
        for name in layer.files.list():
            if name.lower().startswith(replaced) and _is_content(name) and name not in writes:
                layer.files.remove(name)
        for name, data in writes.items():
            layer.files.write(name, data)
        for file in definitions:
            old = self._own(file.name)
            layer.files.write(old.filename if old else _free_filename(layer.files, file.name), files[file.filename])
        vars(self).pop("_files", None)
        return [file.name for file in definitions]

    def remove(self, name: str) -> None:
        """Delete the top layer's file for this agent."""
        layer, file = self._layers[-1], self._own(name.strip().lower())
        if file is None:
            raise NotFound(
                "unknown_agent", f"no {layer.scope} file defines {name[:80]!r}; see `sandboxd subagents agents`"
            )
        layer.files.remove(file.filename)
        del self._files

    def _own(self, name: str) -> _File | None:
        return next((file for file in self._files if file.layer is self._layers[-1] and file.name == name), None)


def _is_content(name: str) -> bool:
    """Whether a file belongs to its skill: hidden files and bytecode do not.

    A skill's folder may be a checkout, or have had its scripts run.
    """
    return "/." not in name and "/__pycache__/" not in name


def _free_filename(files: Files, name: str) -> str:
    """An unused file name for this agent.

    The obvious name may belong to a file that defines another agent, also in another case on macOS.
    """
    taken = {filename.lower() for filename in files.list()}
    stem = quote(name, safe="")
    candidates = itertools.chain([f"{stem}.md"], (f"{stem}-{number}.md" for number in itertools.count(2)))
    return next(filename for filename in candidates if filename.lower() not in taken)


def _size(count: int) -> str:
    return f"{count // 2**20} MiB" if count >= 2**20 else f"{count // 1024} KiB"


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data


def _read(files: Files, name: str, limit: int = MAX_DEFINITION_BYTES) -> bytes:
    try:
        data = files.read(name) or b""
    except OSError as error:
        raise broken(f"it cannot be read ({error.strerror})") from None
    if len(data) > limit:
        raise broken(f"it is larger than {_size(limit)}")
    return data


@lru_cache(maxsize=1024)
def _parse(data: bytes, for_claude: bool) -> tuple[str | None, Declared, list[str]] | str:
    """A file's name, fields and notes, or its fault. A repository may have hundreds, and YAML is slow."""
    try:
        document = frontmatter.parse(data, once=() if for_claude else FIELDS)
        return declared_name(document), *declared_fields(document, for_claude=for_claude)
    except Invalid as error:
        return error.message


def _scan(layer: Layer) -> list[_File]:
    for_claude = layer.scope == claude_agents.SCOPE
    found: list[_File] = []
    first: dict[str, str] = {}
    for filename in sorted(layer.files.list()):
        folder, _, lower = filename.lower().rpartition("/")
        if not lower.endswith(".md") or (folder and not for_claude) or lower.startswith(".") or lower == "readme.md":
            continue
        name = unquote(lower.removesuffix(".md"))
        try:
            if isinstance(parsed := _parse(_read(layer.files, filename), for_claude), str):
                raise broken(parsed)
            name = parsed[0] or agent_name(name)
            if for_claude and not (parsed[0] and parsed[1].get("description")):
                raise broken("Claude Code takes an agent only with a `name` and a `description`")
            if (twin := first.setdefault(name, filename)) != filename:
                raise broken(f"{twin} beside it also defines {name!r}; rename or remove one")
            found.append(_File(layer, filename, name, parsed[1], notes=parsed[2]))
        except Invalid as error:
            found.append(_File(layer, filename, name, error=error.message))
    return found


@cache
def _bundled() -> list[_File]:
    return _scan(Layer("bundled", DirectoryFiles(Path(__file__).parent / "bundled")))

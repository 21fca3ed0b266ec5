"""Loads compose files, with their variables filled in, and `include`, `extends` and later files merged."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import yaml

from sandboxd.devcontainers.files import RepositoryFiles, invalid
from sandboxd.devcontainers.interpolation import interpolate, parse_env_file
from sandboxd.devcontainers.values import several, table, text, texts

Definition = Mapping[str, object]
"""One service. `environment`, `depends_on` and `build` are objects, and `volumes` and `env_file` as described below."""
REQUIRED = "x-sandboxd-required"
"""The key under which a definition lists the variables that it requires and did not get."""

_MOST_VALUES = 300_000
_MOST_CHARACTERS = 4 * 2**20
_REPLACED_WHOLE = ("command", "entrypoint", "test")


@dataclass(frozen=True)
class Volume:
    """An item of a definition's `volumes`."""

    target: str
    source: str | None
    """A path on the host, where a relative one starts at the repository's root. None for a volume of the engine's."""


@dataclass(frozen=True)
class _Override:
    """A value that replaces an earlier file's: `!override`, or `!reset` with None."""

    value: object


class ComposeProject:
    def __init__(self, files: RepositoryFiles, paths: Sequence[str], variables: Mapping[str, str]) -> None:
        """Loads `paths` in order. Relative paths in all of them start at the first one's folder."""
        self._files, self._values, self._characters = files, 0, 0
        self._documents: dict[str, yaml.Node | None] = {}
        folder = posixpath.dirname(paths[0])
        self._variables: dict[str, str] = {}
        for path in dict.fromkeys((".env", posixpath.join(folder, ".env"))):
            if files.has(path):
                self._variables |= parse_env_file(files.text(path), variables)
        self._variables |= variables
        self.services = self._load(paths, folder, ())

    def environment(self, name: str, left_out: list[str]) -> dict[str, str]:
        """A service's variables: those of its `env_file`s, then its `environment`."""
        definition, found = self.services[name], dict[str, str]()
        if required := texts(definition.get(REQUIRED), name):
            fix = f"give it with `--env {required[0]}=VALUE`"
            raise invalid(f"the service {name} requires the variable {required[0]}; {fix}")
        for path in texts(definition.get("env_file"), "env_file"):
            if self._files.has(path):
                found |= parse_env_file(self._files.text(path), found | self._variables)
            else:
                left_out.append(f"{name}: env_file {path}, which is not in the repository")
        return found | self.assigned(definition.get("environment"), f"{name}: environment")

    def assigned(self, value: object, what: str) -> dict[str, str]:
        """Variables or build arguments. A name alone takes the value that interpolation would."""
        given = {name: self._variables.get(name) if one is None else one for name, one in table(value, what).items()}
        return {name: text(one, f"{what} {name}") for name, one in given.items() if one is not None}

    def _load(self, paths: Sequence[str], folder: str, above: tuple[str, ...]) -> dict[str, Definition]:
        services: dict[str, Definition] = {}
        for path in paths:
            if path in above:
                raise invalid(f"{path} includes itself")
            document = self._document(path)
            for item in several(_plain(self._filled(document.get("include"), []))):
                named = texts(item.get("path") if isinstance(item, dict) else item, "include")
                if found := [self._files.inside(one, folder, "the included file") for one in named]:
                    services |= self._load(found, posixpath.dirname(found[0]), (*above, path))
            for name in table(document.get("services"), f"services in {path}"):
                if (merged := _merge(services.get(name), self._service(path, name, folder, ()))) is None:
                    services.pop(name, None)
                else:
                    services[name] = table(_plain(merged), name)
        return services

    def _service(self, path: str, name: str, folder: str, above: tuple[tuple[str, str], ...]) -> object:
        services = table(self._document(path).get("services"), f"services in {path}")
        if name not in services or (path, name) in above:
            raise invalid(f"a service extends {name} of {path}, which is missing or extends itself")
        required: list[str] = []
        given = self._filled(services[name], required)
        fields = table(_plain(given) if isinstance(given, _Override) else given, f"the service {name} in {path}")
        own = {key: _normalized(key, value, folder) for key, value in fields.items()}
        own[REQUIRED] = required
        result: object = own
        if parent := _plain(own.pop("extends", None)):
            source = parent if isinstance(parent, dict) else {"service": parent}
            other = text(source.get("file"), "extends")
            where = self._files.inside(other, folder, "the extended file") if other else path
            its_folder = posixpath.dirname(where) if other else folder
            base = self._service(where, text(source.get("service"), "extends"), its_folder, (*above, (path, name)))
            result = _merge(base, own)
        return _Override(result if fields else None) if isinstance(given, _Override) else result

    def _document(self, path: str) -> Mapping[str, object]:
        if path not in self._documents:
            try:
                self._documents[path] = yaml.compose(self._files.text(path), yaml.SafeLoader)
            except yaml.YAMLError as error:
                mark = getattr(error, "problem_mark", None)
                place = f", line {mark.line + 1}" if mark else ""
                raise invalid(f"{path}{place}: {getattr(error, 'problem', None) or 'this is not YAML'}") from None
        node = self._documents[path]
        return table(node and self._value(node), path)

    def _value(self, node: yaml.Node) -> object:
        """A node's value. Scalars stay as they were typed, since `no`, `010` and `22:22` are text to compose."""
        self._count("")
        value: object
        if isinstance(node, yaml.MappingNode):
            inherited: dict[str, object] = {}
            own: dict[str, object] = {}
            for key, item in node.value:
                if key.tag.endswith(":merge"):
                    for source in several(self._value(item)):
                        inherited = {**table(source, "what `<<` merges"), **inherited}
                else:
                    own[text(key.value, "a key")] = self._value(item)
            value = inherited | own
        elif isinstance(node, yaml.SequenceNode):
            value = [self._value(item) for item in node.value]
        else:
            value = None if node.tag.endswith(":null") else node.value
        return _Override(None) if node.tag == "!reset" else _Override(value) if node.tag == "!override" else value

    def _filled(self, value: object, required: list[str]) -> object:
        if isinstance(value, _Override):
            return _Override(self._filled(value.value, required))
        if isinstance(value, dict):
            return {key: self._filled(item, required) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item, required) for item in value]
        return self._count(interpolate(value, self._variables, required)) if isinstance(value, str) else value

    def _count(self, made: str) -> str:
        """Aliases can make a small file stand for billions of values."""
        self._values, self._characters = self._values + 1, self._characters + len(made)
        if self._values > _MOST_VALUES or self._characters > _MOST_CHARACTERS:
            raise invalid("the compose files grow too large once their aliases and variables are filled in")
        return made


def _normalized(key: str, value: object, folder: str) -> object:
    """A field in one of its forms, with paths from the repository's root, so that two files' values can be merged."""
    if isinstance(value, _Override):
        return _Override(None if value.value is None else _normalized(key, value.value, folder))
    if key in ("environment", "args") and isinstance(value, list):
        pairs = (item.partition("=") for item in texts(value, key))
        return {name: given if equals else None for name, equals, given in pairs}
    if key == "depends_on" and isinstance(value, list):
        return {name: {} for name in texts(value, key)}
    if key == "env_file":
        named = (item.get("path") if isinstance(item, dict) else item for item in several(value))
        return [_from_root(text(path, key), folder) for path in named]
    if key == "volumes":
        return [_volume(item, folder) for item in several(value)]
    if key == "build" and value is not None:
        build = dict(value) if isinstance(value, dict) else {"context": value}
        if "context" in build:
            build["context"] = _from_root(text(build["context"], "a build's context"), folder)
        return {name: _normalized(name, item, folder) for name, item in build.items()} | {"folder": folder}
    return value


def _from_root(path: str, folder: str) -> str:
    return path if path.startswith("~") or ":" in path else posixpath.normpath(posixpath.join(folder, path))


def _volume(item: object, folder: str) -> Volume:
    if isinstance(item, dict):
        source, target = text(item.get("source"), "a volume"), text(item.get("target"), "a volume")
        is_bind = item.get("type") == "bind"
    else:
        parts = text(item, "a volume").split(":")
        source, target = parts[:2] if len(parts) > 1 else ("", parts[0])
        is_bind = source.startswith((".", "/", "~"))
    return Volume(posixpath.normpath(target), _from_root(source, folder) if is_bind else None)


def _merge(earlier: object, later: object, key: str = "") -> object:
    if isinstance(later, _Override):
        return later.value
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: _merge(earlier.get(name), item, name) for name, item in later.items()}
    if isinstance(earlier, list) and isinstance(later, list) and key not in _REPLACED_WHOLE:
        return earlier + later
    return later


def _plain(value: object) -> object:
    if isinstance(value, _Override):
        return _plain(value.value)
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value


def volumes(definition: Definition) -> list[Volume]:
    """Its volumes. A later one replaces an earlier one with the same target."""
    return list({one.target: one for one in several(definition.get("volumes")) if isinstance(one, Volume)}.values())

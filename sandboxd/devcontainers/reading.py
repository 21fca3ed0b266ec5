"""Reads a repository's devcontainer.json into the settings of a sandbox, and names what it leaves out."""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from sandboxd.devcontainers import compose_services, image_names, lifecycle
from sandboxd.devcontainers.compose import ComposeProject, volumes
from sandboxd.devcontainers.compose_services import LOOSENS
from sandboxd.devcontainers.files import RepositoryFiles, invalid, is_within
from sandboxd.devcontainers.recipe import Recipe, is_local
from sandboxd.devcontainers.substitution import Substitution
from sandboxd.devcontainers.values import parse_jsonc, several, table, text, texts
from sandboxd.errors import Invalid
from sandboxd.rules import variables as variable_names
from sandboxd.rules.sandboxes.devcontainer import BuiltImage, DevContainer, in_turn
from sandboxd.rules.sandboxes.services import Service

PLACES = (".devcontainer", ".devcontainer.json")
"""A repository that has neither has no devcontainer.json."""
_LARGEST_SETTINGS = 120 * 2**10
_MOST_NOTES = 40
_NEEDS_AN_ENGINE = re.compile(r"(?:.*/)?docker-(?:in|from|outside-of)-docker(?:[:@].*)?")


@dataclass(frozen=True)
class Reading:
    settings: DevContainer
    recipe: Recipe | None = None


def read(files: RepositoryFiles, name: str, variables: Mapping[str, str]) -> Reading:
    """Reads the repository called `name`. `variables` are all that `${localEnv:…}` and compose can see.

    A file that cannot be used gives settings with an `error`.
    """
    path, *others = _candidates(files) or [""]
    if not path:
        return Reading(DevContainer())
    try:
        return _Reader(files, path, Substitution(name, variables), variables).read(others)
    except Invalid as problem:
        cause = problem.message if problem.message.startswith(path) else f"{path}: {problem.message}"
    except RecursionError:
        cause = f"{path}: a file that it names is nested too deeply"
    return Reading(DevContainer(_printable(path), error=_printable(cause)))


def built_image(image: str, recipe: str, metadata: str, name: str) -> BuiltImage:
    """A built image, with the commands of its `devcontainer.metadata` label: its features' and its parents'."""
    left_out: list[str] = []
    found = []
    for item in several(parse_jsonc(f'{{"items": {metadata or "[]"}}}', "the image's metadata")["items"]):
        entry, own = table(item, "the image's metadata"), list[str]()
        found.append(lifecycle.commands(entry, Substitution(name, {}).in_command, own))
        own += ["its entrypoint, which would run as root"] * bool(entry.get("entrypoint"))
        left_out += [f"{text(entry.get('id'), 'an id') or 'the image'}: {note}" for note in own]
    setup, start = in_turn(*(one.setup for one in found)), in_turn(*(one.start for one in found))
    return BuiltImage(image, recipe, setup, start, _notes(left_out))


def _candidates(files: RepositoryFiles) -> list[str]:
    """The repository's devcontainer.json files, in the specification's order of precedence."""
    folder = files.find(PLACES[0])
    nested = [path for path in files.under(folder) if re.fullmatch(r"[^/]+/devcontainer\.json", path)] if folder else []
    nested.sort(key=lambda path: (not path.startswith("default/"), path))
    places = [f"{PLACES[0]}/devcontainer.json", PLACES[1], *(f"{PLACES[0]}/{path}" for path in nested)]
    return [path for path in places if files.has(path) or files.find(path) is None]


def _printable(note: str) -> str:
    return "".join(character if character.isprintable() else " " for character in note[:500])


def _notes(left_out: list[str]) -> list[str]:
    notes = list(dict.fromkeys(map(_printable, left_out)))
    return notes if len(notes) <= _MOST_NOTES else [*notes[:_MOST_NOTES], f"and {len(notes) - _MOST_NOTES} more"]


class _Reader:
    def __init__(self, files: RepositoryFiles, path: str, names: Substitution, variables: Mapping[str, str]) -> None:
        self._files, self._path, self._names, self._variables = files, path, names, variables
        self._folder = posixpath.dirname(path)
        self._config = parse_jsonc(files.text(path), path)
        self._left_out: list[str] = []
        self._env: dict[str, str] = {}
        self._services: dict[str, Service] = {}

    def read(self, others: list[str]) -> Reading:
        config, names = self._config, self._names
        self._left_out += [f"{other}, since only one file is used" for other in others]
        if folder := self._text(config, "workspaceFolder"):
            names.container_folder = posixpath.normpath(folder)
        source = self._from_compose() if config.get("dockerComposeFile") else self._from_one_container()
        recipe = self._with_features(source)
        for key in ("containerEnv", "remoteEnv"):
            self._add_variables(key)
        commands = lifecycle.commands(config, names.in_command, self._left_out, names.working_folder)
        if "root" in (config.get("remoteUser"), config.get("containerUser")):
            self._left_out.append("the user root, since nothing in a sandbox runs as it")
        if unset := ", ".join(dict.fromkeys(names.unset)):
            self._left_out.append(f"the local variables {unset}, which only --env gives")
        settings = DevContainer(
            path=_printable(self._path),
            image=source if isinstance(source, str) and not recipe else None,
            recipe=recipe.digest(self._files) if recipe else None,
            setup=commands.setup,
            start=commands.start,
            env=self._env,
            services=self._services,
            left_out=_notes(self._left_out),
        )
        for part in (self._env, *map(asdict, self._services.values())):
            if len(json.dumps(part)) > _LARGEST_SETTINGS:
                raise invalid(f"its variables, or a service's settings, have more than {_LARGEST_SETTINGS} bytes")
        return Reading(settings, recipe)

    def _text(self, fields: Mapping[str, object], key: str) -> str:
        return self._names.fill(text(fields.get(key), key))

    def _relative(self, path: str) -> str:
        """A path from the devcontainer.json's folder, also if it was written from `${localWorkspaceFolder}`."""
        if is_within(path, self._names.local_folder):
            return posixpath.relpath("/", f"/{self._folder}") + path.removeprefix(self._names.local_folder)
        return path.replace("\\", "/")

    def _mount(self, source: str | None, target: str) -> bool:
        """Takes note of where the dev container has the repository, or a part of it. False for any other mount."""
        names = self._names
        if source is None or not posixpath.isabs(target) or target == "/":
            return False
        source = posixpath.normpath(posixpath.join(names.local_folder, source))
        if source == posixpath.dirname(names.local_folder):
            names.mounts[posixpath.join(target, names.name)] = ""
            if posixpath.dirname(names.container_folder) == target:  # A checkout's folder may have any name.
                names.mounts[names.container_folder] = ""
        elif is_within(source, names.local_folder):
            inner = source.removeprefix(names.local_folder).strip("/")
            if not self._files.has_folder(inner):
                return False
            names.mounts[target] = inner
        else:
            return False
        return True

    def _from_one_container(self) -> str | Recipe | None:
        config, names = self._config, self._names
        if mount := self._text(config, "workspaceMount"):
            fields = {key.strip(): value for key, _, value in (part.partition("=") for part in mount.split(","))}
            target = fields.get("target") or fields.get("dst") or fields.get("destination") or ""
            if not self._mount(fields.get("source") or fields.get("src"), posixpath.normpath(target)):
                self._left_out.append(f"workspaceMount, {LOOSENS}")
        elif posixpath.dirname(names.container_folder) == "/workspaces":
            names.mounts[names.container_folder] = ""
        build = table(config.get("build"), "build")
        if dockerfile := self._text(build, "dockerfile") or self._text(config, "dockerFile"):
            if keys := [f"build.{key}" for key in ("options", "cacheFrom") if build.get(key)]:
                self._left_out.append(f"{', '.join(keys)}, since the builder takes no options from a repository")
            given = table(build.get("args"), "build.args")
            return self._recipe(
                self._files.inside(self._relative(dockerfile), self._folder, "the Dockerfile"),
                self._relative(self._text(build, "context") or self._text(config, "context") or ""),
                {name: self._text(given, name) for name in given},
                self._text(build, "target"),
            )
        return image_names.checked(image) if (image := self._text(config, "image")) else None

    def _recipe(self, dockerfile: str, context: str, arguments: Mapping[str, str], target: str) -> Recipe:
        """With no `context`, the Dockerfile's own folder is taken, as the reference CLI does."""
        files = self._files
        folder = files.inside(context, self._folder, "the context") if context else posixpath.dirname(dockerfile)
        ignored = files.text(f"{dockerfile}.dockerignore") if files.has(f"{dockerfile}.dockerignore") else None
        return self._checked(Recipe(self._path, files.text(dockerfile), folder, ignored, arguments, target or None))

    def _checked(self, recipe: Recipe) -> Recipe:
        if recipe.context is not None and not self._files.has_folder(recipe.context):
            raise invalid(f"the context {recipe.context} is not a folder of the repository")
        for parent in recipe.parents:
            image_names.checked(parent)
        return recipe

    def _from_compose(self) -> str | Recipe:
        config, files = self._config, self._files
        named = map(self._names.fill, texts(config["dockerComposeFile"], "dockerComposeFile"))
        first, *later = [files.inside(self._relative(path), self._folder, "the compose file") for path in named]
        self._left_out += [f"{path}, which is not in the repository" for path in later if not files.has(path)]
        project = ComposeProject(files, [first, *filter(files.has, later)], self._variables)
        if not (main := self._text(config, "service")):
            raise invalid("it names a compose file, but no `service` to work in")
        chosen = texts(config.get("runServices"), "runServices") or compose_services.started(project, None)
        beside = [name for name in compose_services.started(project, [main, *chosen]) if name != main]
        definition = project.services[main]
        self._left_out += compose_services.loosening(main, definition)
        for volume in volumes(definition):
            if not self._mount(volume.source, volume.target):
                self._left_out.append(f"{main}: the mount at {volume.target}, {LOOSENS}")
        if not any(is_within(self._names.container_folder, target) for target in self._names.mounts):
            self._names.mounts[self._names.container_folder] = ""
        self._names.mounts.pop("/", None)
        for name, value in project.environment(main, self._left_out).items():
            self._set_variable(name, self._names.moved(text(value, name)))
        self._services = compose_services.convert(project, beside, self._left_out)

        if not (build := table(definition.get("build"), f"{main}: build")):
            return image_names.checked(text(definition.get("image"), f"{main}: image"))
        if keys := sorted(set(build) - {"folder", "context", "dockerfile", "dockerfile_inline", "args", "target"}):
            self._left_out.append(f"{main}: the build's {', '.join(keys)}, since the builder takes no such options")
        context = files.inside(text(build.get("context", build.get("folder")), "context"), "", "the context")
        dockerfile = text(build.get("dockerfile_inline"), "dockerfile_inline") or files.text(
            files.inside(text(build.get("dockerfile"), "dockerfile") or "Dockerfile", context, "the Dockerfile")
        )
        arguments = project.assigned(build.get("args"), f"{main}: build.args")
        target = text(build.get("target"), "target") or None
        return self._checked(Recipe(self._path, dockerfile, context, None, arguments, target))

    def _with_features(self, source: str | Recipe | None) -> Recipe | None:
        features: dict[str, Mapping[str, str | bool]] = {}
        for name, given in table(self._config.get("features"), "features").items():
            if _NEEDS_AN_ENGINE.fullmatch(name):
                self._left_out.append(f"the feature {name}, since a sandbox gets no Docker engine")
            elif source is None:
                self._left_out.append(f"the feature {name}, since the file names no image to add it to")
            elif given is not False:
                self._check_feature(name)
                options = {"version": given} if isinstance(given, str) else {} if given is True else table(given, name)
                features[name] = {
                    key: value if isinstance(value, bool) else self._names.fill(",".join(texts(value, key)))
                    for key, value in options.items()
                }
        if source is None or (isinstance(source, str) and not features):
            return None
        settings: dict[str, str | list[str]] = {}
        settings |= {key: user for key in ("remoteUser", "containerUser") if (user := self._text(self._config, key))}
        if order := texts(self._config.get("overrideFeatureInstallOrder"), "overrideFeatureInstallOrder"):
            settings["overrideFeatureInstallOrder"] = [
                name
                for name in order
                if not _NEEDS_AN_ENGINE.fullmatch(name) and (name in features or not is_local(name))
            ]
        recipe = Recipe(self._path, f"FROM {source}\n") if isinstance(source, str) else source
        return replace(recipe, features=features, settings=settings)

    def _check_feature(self, name: str) -> None:
        if not is_local(name):
            return
        folder = self._files.inside(name, self._folder, "the feature")
        if not is_within(posixpath.normpath(posixpath.join(self._folder, name)), PLACES[0]):
            raise invalid(f"the feature {name} must be in the folder {PLACES[0]}")
        if not self._files.has(f"{folder}/devcontainer-feature.json"):
            raise invalid(f"the feature {name} has no devcontainer-feature.json")

    def _add_variables(self, key: str) -> None:
        before = dict(self._env)
        for name, given in table(self._config.get(key), key).items():
            unset = len(self._names.unset)
            value = self._names.in_sandbox(text(given, f"{key}.{name}"))
            if given is None or (not value and len(self._names.unset) > unset):
                self._env.pop(name, None)  # An empty one would hide the image's.
            else:
                self._set_variable(name, variable_names.expand(value, before, keep_unknown=True))

    def _set_variable(self, name: str, value: str) -> None:
        if name == "PATH":  # It may add folders, but a sandbox's own tools stay on it.
            value = re.sub(r"\$PATH\b|\$\{PATH\}", variable_names.WHOLE_PATH, value)
            folders = [*filter(None, re.split(r":(?![^{}]*\})", value)), variable_names.WHOLE_PATH]
            self._env[name] = ":".join(dict.fromkeys(folders))
        elif variable_names.is_reserved(name):
            self._left_out.append(f"the variable {name}, which sandboxd sets itself")
        elif not re.fullmatch(variable_names.NAME_PATTERN, name):
            self._left_out.append(f"the variable {name!r}, whose name is not valid")
        else:
            self._env[name] = text(value, name)

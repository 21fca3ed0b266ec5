"""What a dev container's image is built from, and the files that its builder gets."""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from sandboxd.devcontainers import image_names
from sandboxd.devcontainers.files import Entry, RepositoryFiles, invalid, is_within

LARGEST_CONTEXT = 2**30
_FOLDER = ".devcontainer"


@dataclass(frozen=True)
class Recipe:
    config: str
    """The path of the devcontainer.json, from which local features are found."""
    dockerfile: str
    """Its text."""
    context: str | None = None
    """A folder of the repository. None if the build needs no files."""
    ignored: str | None = None
    """The text of the Dockerfile's own `.dockerignore`."""
    arguments: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None
    features: Mapping[str, Mapping[str, str | bool]] = field(default_factory=dict)
    settings: Mapping[str, str | list[str]] = field(default_factory=dict)
    """The other properties that installing features depends on."""

    @property
    def parents(self) -> list[str]:
        return image_names.in_dockerfile(self.dockerfile, self.arguments)

    def builder_config(self) -> str:
        """The devcontainer.json that the builder reads. It holds nothing of the repository's but what was checked."""
        root = posixpath.relpath("/", f"/{posixpath.dirname(self.config)}")
        build = {"dockerfile": f"{root}/Dockerfile", "context": f"{root}/context", "args": self.arguments}
        build |= {"target": self.target} if self.target else {}
        made = json.dumps({"build": build, "features": self.features, **self.settings})
        if re.search(r"\$\{(localEnv|env|local\w+)\b", made):  # The builder would fill it in from its own machine.
            raise invalid("a build argument or a feature's option spells out a ${localEnv:…} once it is filled in")
        return made

    def digest(self, files: RepositoryFiles) -> str:
        """Changes with the recipe, its local features, and the files that the Dockerfile copies by name."""
        self.builder_config()
        words = re.findall(r"(?im)^[ \t]*(?:COPY|ADD)[ \t]+(.*)", self.dockerfile) if self.context is not None else []
        copied = [files.find(word, self.context or "") for line in words for word in re.findall(r'[^\s",\[\]]+', line)]
        named = {path: files.entries[path].id for path in copied if path and path in files.entries}
        for feature in filter(is_local, self.features):
            folder = files.inside(feature, posixpath.dirname(self.config), "the feature")
            named |= {f"{folder}/{path}": entry.id for path, entry in files.under(folder).items()}
        return hashlib.sha256(json.dumps([asdict(self), named], sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Link:
    target: str


def is_local(feature: str) -> bool:
    return feature.startswith((".", "/"))


def builder_files(recipe: Recipe, files: RepositoryFiles) -> dict[str, Entry | Link | bytes]:
    """All that the builder gets, by path. No link in it leads out of the context."""
    made: dict[str, Entry | Link | bytes] = {}
    if any(map(is_local, recipe.features)):
        # The builder reads and writes in a feature's folder, so links there become the files that they lead to.
        folder = files.inside(_FOLDER, "", "the folder")
        for path in files.under(folder):
            if entry := files.entries.get(files.find(f"./{path}", folder) or ""):
                made[f"{_FOLDER}/{path}"] = entry
    if (context := recipe.context) is not None:
        for path, entry in files.under(context).items():
            if entry.kind != "link":
                made[f"context/{path}"] = entry
            elif (target := files.find(f"./{path}", context)) is not None and is_within(target, context):
                beside = posixpath.dirname(posixpath.join("/", context, path))
                made[f"context/{path}"] = Link(posixpath.relpath(f"/{target}", beside))
    if any(part in ("", ".", "..") for path in made for part in path.split("/")):
        raise invalid("the build's context holds a path that git would not check out")
    if sum(item.size for item in made.values() if isinstance(item, Entry)) > LARGEST_CONTEXT:
        raise invalid(f"the build's context has more than {LARGEST_CONTEXT} bytes; name a smaller folder")
    made |= {"Dockerfile": recipe.dockerfile.encode(), recipe.config: recipe.builder_config().encode()}
    return made | ({"Dockerfile.dockerignore": recipe.ignored.encode()} if recipe.ignored else {})

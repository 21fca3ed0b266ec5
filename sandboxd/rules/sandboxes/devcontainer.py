"""What a repository's devcontainer.json gives a project, and the image that was built from it."""

import re
from dataclasses import dataclass, field

from sandboxd.rules.sandboxes.services import Service

BUILD_MARK = "sandboxd-build"
"""Part of the name of every image that `project build` makes. No repository may name such an image."""


@dataclass(frozen=True)
class DevContainer:
    """The settings in a devcontainer.json. All are empty for a repository that has none."""

    path: str | None = None
    image: str | None = None
    recipe: str | None = None
    """A digest of what its image is built from. None if `image` is used as it is."""
    setup: str | None = None
    start: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """A sentence for each thing in it that sandboxes do not get."""
    error: str | None = None
    """Why it cannot be used."""
    applied: bool = False
    """It belongs to an effective project, and holds only what that project's own fields do not replace."""


@dataclass(frozen=True)
class BuiltImage:
    """The image that `project build` last made, and what its features ask for."""

    image: str
    recipe: str
    setup: str | None = None
    start: str | None = None
    left_out: list[str] = field(default_factory=list)


def in_turn(*commands: str | None) -> str | None:
    """One shell command that runs these one after another, until one fails."""
    return " && ".join(filter(None, commands)) or None


def build_name(project_id: str) -> str:
    """The last part of the name of a project's built images, before the tag."""
    return f"{BUILD_MARK}-{project_id}"


def is_build_of(project_id: str, image: str) -> bool:
    return bool(re.fullmatch(rf"(\S+/)?{re.escape(build_name(project_id))}:[\w.-]+", image))

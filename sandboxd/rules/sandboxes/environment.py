"""Prepared environments: what set-up made of a trusted commit, and which of them are cloned, built on or dropped."""

import hashlib
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from sandboxd.rules.sandboxes.sandbox import Project

EnvironmentState = Literal["building", "ready", "failed"]
ProjectState = Literal["none", "building", "ready", "failed"]
PRIVATE_FOLDERS = ("spool", "bundle", "homes", "copies", "services", "checkpoints", "toolbox")
"""The folders of a volume that belong to its own sandbox, and are never frozen."""
LOST = "environment_lost"
"""The code of a problem that says that an environment's files are gone."""
LIFE_SECONDS = 7 * 86400
"""Set-up runs from nothing at least this often, so unpinned packages move on and leftovers do not pile up."""
MOST_READY = 4
_HEARD_SECONDS = 60
"""By then, all who waited for a build have seen it fail."""


@dataclass
class Environment:
    id: str
    project_id: str
    recipe: str
    """A digest of its image and of the project's settings that set-up sees."""
    inputs: str
    """A digest of the files that set-up depends on."""
    commit: str
    ref: str
    on_trunk: bool
    """It was built on the default branch's newest commit."""
    restricted: bool
    """It was built with no secret, for restricted threads."""
    builder: str
    """The sandbox in which set-up runs, or ran."""
    created_at: float
    based_at: float
    """When the earliest environment that it builds on was begun."""
    used_at: float
    state: EnvironmentState = "building"
    reason: str | None = None
    """Why it failed: `setup`, or `freeze` if set-up passed and no copy could be kept."""
    detail: str | None = None
    blob: str | None = None
    """Its files, unless the runtime keeps them."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _settings(project: Project) -> str:
    return _digest(project.image, project.repo, project.setup, project.env, sorted(project.submodules))


def recipe(project: Project, image_id: str, *, restricted: bool) -> str:
    """Digest what set-up sees, other than files and secrets. A change of secrets drops a project's environments."""
    return f"{_settings(project)}.{_digest(image_id, restricted)}"


def current(known: Iterable[Environment], project: Project | None) -> list[Environment]:
    """Those that were made with the settings that the project has now."""
    return [each for each in known if project and each.recipe.startswith(_settings(project))]


def _is_usable(environment: Environment, now: float) -> bool:
    return environment.state == "ready" and now - environment.based_at < LIFE_SECONDS


def ready(known: Iterable[Environment], recipe: str, inputs: str, now: float) -> Environment | None:
    """The environment that needs no further set-up for these inputs."""
    return next(
        (each for each in known if (each.recipe, each.inputs) == (recipe, inputs) and _is_usable(each, now)), None
    )


def seed(known: Iterable[Environment], recipe: str, now: float) -> Environment | None:
    """The default branch's last environment, on which set-up has the least left to do."""
    usable = [each for each in known if each.recipe == recipe and each.on_trunk and _is_usable(each, now)]
    return max(usable, key=lambda each: each.created_at, default=None)


def latest(known: Collection[Environment]) -> Environment | None:
    """The one that stands for its project's state. What an outsider's pull request caused counts last."""
    return max(known, key=lambda each: (not each.restricted, each.used_at), default=None)


def unwanted(
    known: Collection[Environment], project: Project | None, starting: Collection[str], now: float
) -> list[Environment]:
    """Those of one project's environments that can go. `starting` are the sandboxes that may still be building."""
    newest_first = sorted(current(known, project), key=lambda each: -each.used_at)
    kept = [each for each in known if each.state == "building" and each.builder in starting]
    failed = [each for each in newest_first if each.state == "failed"]
    kept += failed[:1] + [each for each in failed if now - each.used_at < _HEARD_SECONDS]
    for restricted in (False, True):
        usable = [each for each in newest_first if each.restricted == restricted and _is_usable(each, now)]
        kept += [each for each in usable if each.recipe == usable[0].recipe][:MOST_READY]
        if usable and (trunk := seed(usable, usable[0].recipe, now)):
            kept.append(trunk)
    return [each for each in known if each not in kept]

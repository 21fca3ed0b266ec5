"""Turns a dev container's lifecycle commands into a set-up command and a start command."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sandboxd.devcontainers.compose_services import LOOSENS
from sandboxd.devcontainers.files import invalid
from sandboxd.devcontainers.values import text, texts
from sandboxd.rules.sandboxes.devcontainer import in_turn

_SETUP = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_LOOSENING = ("privileged", "capAdd", "securityOpt", "mounts", "runArgs", "appPort")
_LONGEST_COMMAND = 100_000
# Words and `&&` alone mean the same in any shell, and leave it as it was. So `npm ci` is still seen as an install.
_PLAIN = re.compile(r"(?:[\w./:=@%+,'\" \[\]-]|(?<=\S) && (?=\S))+")
_CHANGES_THE_SHELL = re.compile(r"(?:^|&& )\s*(?:(?:cd|export|source|\.|set|exec|exit|umask|unset)(?: |$)|\w+=)")
_NEEDS_ROOT = re.compile(r"(?<![\w./-])(?:sudo|apt-get|apt|apk|dnf|yum) ")


@dataclass(frozen=True)
class Commands:
    setup: str | None
    start: str | None


def commands(
    config: Mapping[str, object], fill: Callable[[str], str], left_out: list[str], folder: str = ""
) -> Commands:
    """The commands of a devcontainer.json or a feature, which run in `folder` of the workspace."""

    def of(key: str) -> list[str]:
        given = config.get(key)
        found = [_script(one, key, fill) for one in (given.values() if isinstance(given, dict) else [given])]
        if any(_NEEDS_ROOT.search(one) for one in found):
            left_out.append(f"root for {key}: nothing in a sandbox has it, so install system packages in the image")
        return [placed(one) for one in found if one]

    def placed(script: str) -> str:
        command = script if _is_plain(script) else f"/bin/sh -c {shlex.quote(script)}"
        return f"(cd {shlex.quote(f'./{folder}')} && {command})" if folder else command

    if config.get("initializeCommand"):
        left_out.append("initializeCommand, which would run on the server")
    if config.get("postAttachCommand"):
        left_out.append("postAttachCommand, since no editor attaches")
    if keys := [key for key in _LOOSENING if config.get(key)]:
        left_out.append(f"{', '.join(keys)}, {LOOSENS}")
    result = Commands(in_turn(*(one for key in _SETUP for one in of(key))), _side_by_side(of("postStartCommand")))
    if sum(len((one or "").encode()) for one in vars(result).values()) > _LONGEST_COMMAND:
        raise invalid(f"its commands have more than {_LONGEST_COMMAND} bytes; move them into a script")
    return result


def _script(given: object, key: str, fill: Callable[[str], str]) -> str:
    """One command as a shell script. A list is one that no shell reads."""
    return shlex.join(map(fill, texts(given, key))) if isinstance(given, list) else fill(text(given, key)).strip()


def _is_plain(script: str) -> bool:
    """Whether it can be joined to others with `&&`, and needs no shell of its own."""
    return bool(_PLAIN.fullmatch(script)) and not _CHANGES_THE_SHELL.search(script) and _has_paired_quotes(script)


def _has_paired_quotes(script: str) -> bool:
    try:
        return bool(shlex.split(script))
    except ValueError:
        return False


def _side_by_side(scripts: list[str]) -> str | None:
    """One command that runs these at once, since any may be a server. It fails if one of them does."""
    if len(scripts) < 2:
        return in_turn(*scripts)
    begun = "".join(f"( {script} ) & job{number}=$!; " for number, script in enumerate(scripts))
    return f"( {begun}{in_turn(*(f'wait $job{number}' for number in range(len(scripts))))} )"

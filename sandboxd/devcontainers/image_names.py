"""Which images a repository may name."""

import re
from collections.abc import Mapping

from sandboxd.devcontainers.files import invalid
from sandboxd.devcontainers.interpolation import interpolate
from sandboxd.rules.sandboxes.devcontainer import BUILD_MARK

_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]{0,499}", re.ASCII)
_ID = re.compile(r"sha256:.*|[0-9a-f]+")
"""An engine takes any start of an image's id for that image."""


def checked(name: str) -> str:
    """The name, if it is one in a registry. An engine also holds images that were built for other projects."""
    if not _NAME.fullmatch(name := name.strip()):
        raise invalid(f"{name[:200]!r} is not the name of an image")
    if _ID.fullmatch(name) or BUILD_MARK in name:
        raise invalid(f"the image {name} is an id, or what `project build` made; name one in a registry")
    return name


def in_dockerfile(dockerfile: str, arguments: Mapping[str, str]) -> list[str]:
    """The images that a Dockerfile starts from, copies from or mounts."""
    escape = "`" if re.search(r"(?im)\A(?:#.*\n)*#\s*escape\s*=\s*`", dockerfile) else "\\"
    lines = "\n".join(line for line in dockerfile.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    values: dict[str, str] = {}
    stages, found = {"scratch"}, list[str]()
    for line in re.sub(rf"{re.escape(escape)}[ \t]*\n", "", lines).split("\n"):
        verb, *words = re.sub(r"""["'\\]""", "", line).split() or [""]
        named = []
        if verb.upper() == "ARG":
            for name, equals, default in (word.partition("=") for word in words):
                if name in arguments or equals:
                    values.setdefault(name, arguments.get(name) or interpolate(default, values, []))
        elif verb.upper() == "FROM":
            words = [word for word in words if not word.startswith("--")]
            named = words[:1]
        elif verb.upper() in ("COPY", "RUN", "ONBUILD"):
            flags = " ".join(word for word in words if word.startswith("--"))
            named = [one for one in re.findall(r"(?i)\bfrom=([^\s,]+)", flags) if not re.fullmatch(r"\d\d?", one)]
        found += [image for one in named if (image := interpolate(one, values, [])).lower() not in stages and image]
        if verb.upper() == "FROM" and len(words) == 3:
            stages.add(words[2].lower())
    return list(dict.fromkeys(found))

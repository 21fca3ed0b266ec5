"""Turns a compose file's services into a sandbox's, and names what they do not get."""

import posixpath
import re
import shlex
from collections.abc import Iterable

from sandboxd.devcontainers import image_names
from sandboxd.devcontainers.compose import ComposeProject, Definition, volumes
from sandboxd.devcontainers.files import invalid
from sandboxd.devcontainers.values import several, table, text, texts
from sandboxd.rules.sandboxes import services
from sandboxd.rules.sandboxes.services import Service

LOOSENS = "which would loosen the sandbox"
_LOOSENING = (
    *("privileged", "cap_add", "security_opt", "devices", "device_cgroup_rules", "gpus", "runtime", "pid", "ipc"),
    *("uts", "cgroup", "cgroup_parent", "userns_mode", "group_add", "sysctls", "ulimits", "extra_hosts", "dns"),
    *("volumes_from", "secrets", "configs", "use_api_socket", "post_start", "pre_stop"),
)
_ENGINE_SOCKET = re.compile(r"(docker|podman|containerd)[\w.-]*\.sock")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")


def loosening(name: str, definition: Definition) -> list[str]:
    """A sentence for the fields of a service that no container of ours gets."""
    keys = [key for key in _LOOSENING if definition.get(key) not in (None, "false", [], {})]
    keys += ["network_mode"] * (definition.get("network_mode") == "host")
    return [f"{name}: {', '.join(keys)}, {LOOSENS}"] if keys else []


def started(project: ComposeProject, named: Iterable[str] | None) -> list[str]:
    """The services that compose starts: those `named`, or else all without a profile, and what they depend on."""
    if named is None:
        named = [name for name, definition in project.services.items() if not definition.get("profiles")]
    found = list(dict.fromkeys(named))
    for name in found:
        if name not in project.services:
            raise invalid(f"the compose file has no service {name}; it has {', '.join(project.services) or 'none'}")
        needed = table(project.services[name].get("depends_on"), f"{name}: depends_on")
        found += [other for other in needed if other not in found and other in project.services]
    return found


def convert(project: ComposeProject, names: Iterable[str], left_out: list[str]) -> dict[str, Service]:
    found: dict[str, Service] = {}
    for name in names:
        if not (reason := _why_not(project, name)):
            service = _service(project, name, left_out)
            if not (reason := _no_room(name, service, found)):
                found[name.lower()] = service
                continue
        left_out.append(f"the service {name}, {reason}")
    return found


def _why_not(project: ComposeProject, name: str) -> str | None:
    """Why a service could not do its job beside a sandbox. One that is there must become ready."""
    definition = project.services[name]
    built = [other.get("image") for other in project.services.values() if other.get("build")]
    if not definition.get("image") or definition["image"] in built:
        return "whose image would have to be built; name a built one with --service"
    if not re.fullmatch(services.NAME_PATTERN, name.lower()) or name.lower() in services.TAKEN_NAMES:
        return "whose name cannot be a host name in a sandbox"
    if definition.get("privileged") == "true":
        return "which needs to be privileged"
    words = " ".join(texts(definition.get("entrypoint"), name) + texts(definition.get("command"), name))
    for volume in volumes(definition):
        if volume.source and _ENGINE_SOCKET.search(volume.source):
            return "which needs the Docker socket"
        if volume.source and (set(volume.source) <= set("./") or volume.target in words):
            return f"which needs files that are mounted at {volume.target}"
    for other in project.services.values():
        need = table(other.get("depends_on"), "depends_on").get(name)
        if isinstance(need, dict) and need.get("condition") == "service_completed_successfully":
            return "which runs once and ends; do its job in --start"
    return None


def _no_room(name: str, service: Service, found: dict[str, Service]) -> str | None:
    if len(found) == services.MOST_SERVICES:
        return f"since a project has at most {services.MOST_SERVICES}"
    for other, earlier in found.items():
        if services.port_clash({other: earlier, name: service}):
            return f"which would listen on the same port as {other}"
    return None


def published(definition: Definition) -> list[tuple[int, int]]:
    """A service's TCP ports, each as the host's and its own."""
    found = []
    for item in several(definition.get("ports")) + several(definition.get("expose")):
        if isinstance(item, dict):
            item = f"{item.get('published') or ''}:{item.get('target')}/{item.get('protocol') or 'tcp'}"
        match = re.search(r"(?:^|:)(?:([0-9]{1,5}):)?([0-9]{1,5})(?:/tcp)?$", text(item, "a port"))
        if match and 0 < int(match[2]) < 65536:
            found.append((int(match[1] or match[2]), int(match[2])))
    return found


def _service(project: ComposeProject, name: str, left_out: list[str]) -> Service:
    definition = project.services[name]
    left_out += loosening(name, definition)
    left_out += [f"{name}: the mount at {one.target}, {LOOSENS}" for one in volumes(definition) if one.source]
    env = project.environment(name, left_out)
    left_out += [
        f"{name}: the variable {key!r}, whose name is not valid" for key in env if not _VARIABLE.fullmatch(key)
    ]
    user = text(definition.get("user"), f"{name}: user")
    if user and not re.fullmatch(r"[1-9][0-9]{0,8}(:[0-9]{1,9})?", user):
        left_out.append(f"{name}: user {user}, since a service's user is a number, and never root's")
        user = ""
    return Service(
        image=image_names.checked(text(definition["image"], f"{name}: image")),
        env={key: text(value, key) for key, value in env.items() if _VARIABLE.fullmatch(key)},
        entrypoint=_words(definition.get("entrypoint"), f"{name}: entrypoint"),
        command=_words(definition.get("command"), f"{name}: command"),
        user=user or None,
        ports=[port for _, port in published(definition)][:1],  # Nothing may ever listen on the others.
        ready=_health_check(table(definition.get("healthcheck"), f"{name}: healthcheck")),
        data=[
            one.target
            for one in volumes(definition)
            if not one.source and posixpath.isabs(one.target) and one.target.strip("/") and one.target.isprintable()
        ][:16],
    )


def _words(value: object, what: str) -> list[str] | None:
    try:
        return (texts(value, what) if isinstance(value, list) else shlex.split(text(value, what))) or None
    except ValueError as error:
        raise invalid(f"{what} cannot be read: {error}") from None


def _health_check(check: Definition) -> list[str] | None:
    test = check.get("test")
    kind, *words = texts(["CMD-SHELL", test] if isinstance(test, str) else test, "a health check") or ["NONE"]
    if check.get("disable") == "true" or kind not in ("CMD", "CMD-SHELL") or not any(words):
        return None
    return words if kind == "CMD" else ["/bin/sh", "-c", " ".join(words)]

"""The options for a project's plain variables and services."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, cast

from sandboxd.errors import Invalid

if TYPE_CHECKING:
    from sandboxd.client.records import ServiceOptions

_KEYS = ("env.NAME", "command", "entrypoint", "user", "ports", "ready", "data", "memory", "cpus")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--env", action="append", default=[], metavar="NAME=VALUE", help="a plain variable, never masked; repeatable"
    )
    parser.add_argument(
        "--service",
        action="append",
        default=[],
        metavar="NAME=IMAGE",
        help="a container beside each sandbox, reached as NAME; repeatable",
    )
    parser.add_argument(
        "--service-option",
        action="append",
        default=[],
        metavar="NAME.KEY=VALUE",
        help=f"set a service's {', '.join(_KEYS[:-1])} or {_KEYS[-1]}; repeatable",
    )


def _split(option: str, given: str, form: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not (name and equals):
        raise Invalid("usage", f"{option} takes {form}, not {given!r}")
    return name, value


def require_known(names: list[str], known: Collection[str], kind: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise Invalid("usage", f"{unknown[0]} is not among the {kind}: {', '.join(known) or 'none'}")


def variables(args: Namespace) -> dict[str, str]:
    return dict(_split("--env", given, "NAME=VALUE") for given in args.env)


def services(args: Namespace, known: Mapping[str, "ServiceOptions"]) -> dict[str, "ServiceOptions"]:
    """The services that the options add or change, whole. One that is `known` keeps what they do not name."""
    changed: dict[str, ServiceOptions] = {}
    for given in args.service:
        name, image = _split("--service", given, "NAME=IMAGE")
        changed[name] = known.get(name, {}) | {"image": image}
    for given in args.service_option:
        path, value = _split("--service-option", given, "NAME.KEY=VALUE")
        name, _, key = path.partition(".")
        if not (service := changed.get(name) or known.get(name)):
            raise Invalid("usage", f"there is no service {name}; add it with --service {name}=IMAGE")
        changed[name] = _with_option(service, key, value)
    return changed


def _with_option(service: "ServiceOptions", key: str, value: str) -> "ServiceOptions":
    """The service with one key set. An empty value clears the key."""
    if key.startswith("env."):
        variable = key.removeprefix("env.")
        others = {name: kept for name, kept in service.get("env", {}).items() if name != variable}
        return service | {"env": others | ({variable: value} if value else {})}
    if key not in _KEYS:
        raise Invalid("usage", f"a service has no option {key!r}; there are {', '.join(_KEYS)}")
    rest = {name: kept for name, kept in service.items() if name != key}
    return cast("ServiceOptions", rest | ({key: _parsed(key, value)} if value else {}))


def _parsed(key: str, value: str) -> str | list[str]:
    if key in ("ports", "data"):
        return [item.strip() for item in value.split(",") if item.strip()]
    if key in ("command", "entrypoint", "ready"):
        try:
            return shlex.split(value)
        except ValueError as error:
            raise Invalid("usage", f"cannot read the service's {key}: {error}") from None
    return value

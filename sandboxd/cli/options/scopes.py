"""The options that say whom a quota or a pause covers."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace

    from sandboxd.cli.output.answers import Quota


def add_options(parser: ArgumentParser, *, everyone: bool) -> None:
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--user", metavar="NAME", help="this user's work")
    choice.add_argument("--project", metavar="NAME", help="everyone's work in this project")
    if everyone:
        choice.add_argument("--all", action="store_true", help="all work")


def given(args: Namespace) -> dict[str, str | bool]:
    return {name: value for name in ("user", "project", "all") if (value := getattr(args, name, None))}


def name(quota: Quota) -> str:
    return f"{quota['scope']} {quota['name']}" if quota["name"] else "all work"


def sandboxes(quota: Quota) -> str:
    return f"{quota['awake']} of {quota['sandboxes']}" if quota["sandboxes"] else str(quota["awake"])


def spend(quota: Quota) -> str:
    return f"${quota['spent_usd']:.2f}" + ("" if quota["monthly_usd"] is None else f" of ${quota['monthly_usd']:.2f}")


def storage(quota: Quota) -> str:
    return f"{_size(quota['stored_bytes'])} of {_size(quota['storage_bytes'])}" if quota["scope"] == "user" else ""


def _size(count: int | None) -> str:
    count = count or 0
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"

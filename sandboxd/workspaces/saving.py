"""Taking work out of a sandbox, and putting it into one."""

from collections.abc import AsyncIterable

from sandboxd.link.remote import Sink
from sandboxd.link.session import Link
from sandboxd.workspaces.inside import PRELUDE, step

HOMES = "/sandbox/homes"

_BUNDLE = """
export GIT_INDEX_FILE="$(mktemp -d)/index" GIT_AUTHOR_NAME=sandboxd GIT_AUTHOR_EMAIL=sandboxd@localhost
export GIT_COMMITTER_NAME=sandboxd GIT_COMMITTER_EMAIL=sandboxd@localhost
[ ! -e .git/index ] || cp -p .git/index "$GIT_INDEX_FILE"
git add -A
head=$(git rev-parse -q --verify HEAD || true)
git update-ref refs/sandboxd/work "$(git commit-tree "$(git write-tree)" ${head:+-p "$head"} -m 'Uncommitted work')"
git bundle create -q - refs/sandboxd/work --branches --glob='refs/stas[h]' --not --remotes=origin
"""
_APPLY = """
file=$(mktemp); cat >"$file"
git fetch -q --update-head-ok "$file" '+refs/*:refs/*'
rm "$file"
git reset -q --hard refs/sandboxd/work
git reset -q 'refs/sandboxd/work^'
"""


async def bundle(link: Link, into: Sink) -> None:
    await step(link, ["sh", "-c", PRELUDE + _BUNDLE], "save_failed", "Cannot save the work", into=into)


async def apply(link: Link, branch: str, saved: AsyncIterable[bytes]) -> None:
    await step(link, ["sh", "-c", PRELUDE + _APPLY], "checkout", "Cannot bring the work in", stdin=saved)


async def pack(link: Link, folder: str, into: Sink) -> None:
    await step(link, ["tar", "-C", folder, "-czf", "-", "."], "save_failed", f"Cannot save {folder}", into=into)


async def unpack(link: Link, folder: str, saved: AsyncIterable[bytes]) -> None:
    argv = ["tar", "-C", folder, "--no-overwrite-dir", "-xzf", "-"]
    await step(link, argv, "checkout", f"Cannot restore {folder}", stdin=saved)

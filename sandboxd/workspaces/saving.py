"""Taking work out of a sandbox, and putting it into one. The sandbox's side is `sandboxd.checkouts.snapshot`."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from sandboxd.checkouts.snapshot import Base
from sandboxd.errors import TooLarge
from sandboxd.link.remote import Sink
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces.in_sandbox import PRELUDE, step

_HOMES = "/sandbox/homes"
# Of the shared home folder, only what came after set-up is saved. Status 1 means only that a file changed meanwhile.
_PACK_HOMES = f"""
cd /sandbox
{{ [ ! -e spool/home-since ] || find home ! -type d -cnewer spool/home-since -print0; }} |
  tar -czf - --transform 's,^home/,./.home/,S' --null -T - -C {_HOMES} . || [ $? = 1 ]
"""
_UNPACK_HOMES = f"""
tar -C {_HOMES} --no-overwrite-dir -xzf -
if [ -d {_HOMES}/.home ]; then
  cp -a --remove-destination {_HOMES}/.home/. /sandbox/home/ || true
  rm -rf {_HOMES}/.home
fi
"""
CHECKPOINTS = "/sandbox/checkpoints"
_COMMAND = ("sandboxd", "sandbox", "snapshot")
_LARGEST_ANSWER = 16 * 2**20
_BEGIN = """
git init -q && mkdir -p .git/sandboxd && git config remote.origin.url "$1" &&
git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
"""


async def _json(value: object) -> AsyncIterator[bytes]:
    yield json.dumps(value).encode()


async def ask(link: Link, action: str, cwd: str | None = None, **given: object) -> Any:
    answer = bytearray()

    async def collect(data: bytes) -> None:
        answer.extend(data)
        if len(answer) > _LARGEST_ANSWER:
            raise TooLarge("too_large", "The sandbox's description of its checkout is too large.")

    await step(
        link, [*_COMMAND, action], "git", "Git failed in the checkout", stdin=_json(given), into=collect, cwd=cwd
    )
    return json.loads(answer or b"null")


async def pack(link: Link, source: Source | None, into: Sink, *, everything: bool, lasting: bool = False) -> None:
    """Takes a snapshot of a sandbox's work.

    A `lasting` snapshot builds only on the default branch, since any other may be deleted from the remote.
    """
    bases = [source.trunk, None if lasting else source.commit] if source else []
    start = {"start": source.commit, "upstream": source.branch} if source else {}
    await _pack(link, into, None, bases=list(filter(None, bases)), everything=everything, enclosing=False, **start)


async def pack_for_child(link: Link, cwd: str | None, bases: Sequence[str], into: Sink) -> None:
    await _pack(link, into, cwd, bases=bases, enclosing=True)


async def _pack(link: Link, into: Sink, cwd: str | None, **given: object) -> None:
    await step(link, [*_COMMAND, "pack"], "save_failed", "Cannot read the work", stdin=_json(given), into=into, cwd=cwd)


async def carry(link: Link, work: AsyncIterable[bytes]) -> None:
    await _apply(link, work, "carry")


async def _apply(link: Link, saved: AsyncIterable[bytes], action: str, before: str = "") -> None:
    argv = ["sh", "-c", f'{PRELUDE}{before}exec "$@"', "apply", *_COMMAND, action]
    await step(link, argv, "checkout", "Cannot bring the work in", stdin=saved)


async def begin_repository(link: Link, repo: str) -> None:
    """Makes an empty repository in the sandbox, which knows its remote and has not asked it."""
    await step(link, ["sh", "-c", _BEGIN, "begin", repo], "checkout", "Cannot make the repository")


async def lacking(link: Link, bases: Sequence[Base]) -> list[Base]:
    """As much of each base as the sandbox does not hold. Its answer can only leave things out."""
    if not any(base.commits or base.lfs for base in bases):
        return list(bases)
    answer = await ask(link, "lacking", bases=list(map(vars, bases)))
    return [
        replace(base, commits=_among(base.commits, said["commits"]), lfs=_among(base.lfs, said["lfs"]))
        for base, said in zip(bases, answer, strict=True)
    ]


def _among(known: list[str], named: list[str]) -> list[str]:
    return sorted(set(known) & set(named))


async def restore(link: Link, saved: AsyncIterable[bytes], *, self_contained: bool, offline: bool = False) -> None:
    """Puts a snapshot back into a sandbox.

    If the snapshot is `self_contained`, an LFS object that it lacks was lacking where it was taken, too.
    """
    tolerant = "export GIT_LFS_SKIP_DOWNLOAD_ERRORS=1\n" if self_contained else ""
    await _apply(link, saved, "unpack" if offline else "restore", tolerant)


async def rename_own_branch(link: Link, branch: str) -> None:
    """Gives a fork its own branch, in the place of the one of the sandbox that it came from."""
    rename = 'git -c core.hooksPath=/dev/null branch -M "$1"'
    script = f"case $(git symbolic-ref -q HEAD) in refs/heads/sandboxd/sb-*) {rename};; esac"
    await link.call("exec", {"argv": ["sh", "-c", script, "rename", branch]})


async def pack_homes(link: Link, into: Sink) -> None:
    await step(link, ["sh", "-ec", _PACK_HOMES], "save_failed", "Cannot save the conversations", into=into)


async def unpack_homes(link: Link, saved: AsyncIterable[bytes]) -> None:
    await step(link, ["sh", "-ec", _UNPACK_HOMES], "checkout", "Cannot restore the conversations", stdin=saved)

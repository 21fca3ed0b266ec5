"""Checking out. The server sends only what the sandbox lacks, ready to use; the sandbox writes the files."""

import io
import os
import re
import tarfile
from collections.abc import AsyncIterator, Mapping
from importlib.resources import files
from typing import IO

from sandboxd.errors import Problem
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces.git import CHUNK, lines, read_file
from sandboxd.workspaces.in_sandbox import PRELUDE, step
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import HEADS, Listing

_SCRIPT = PRELUDE + files(__package__).joinpath("checkout.sh").read_text()
_LACKING = 75
_CONFIG = """\
[core]
	repositoryformatversion = 0
	filemode = true
	bare = false
	logallrefupdates = true
[remote "origin"]
	url = "{url}"
	fetch = +refs/heads/*:refs/remotes/origin/*
"""
_TRACKING = """\
[branch "{name}"]
	remote = origin
	merge = "refs/heads/{name}"
"""
_FOLDERS = ("hooks", "info", "objects/info", "objects/pack", "refs/heads", "refs/tags")


async def place(link: Link, mirror: Mirror, source: Source, branch: str) -> None:
    """Check `source` out in the sandbox.

    It takes one round trip if the sandbox already holds the remote's present state, and two otherwise.
    """
    argv = ["sh", "-c", _SCRIPT, "checkout", branch, source.commit or "none", source.branch or ""]
    argv.append("partial" if source.restricted else "")
    failure = f"Cannot check out {source.ref} of {source.repo}"
    first = await link.call("exec", {"argv": [*argv, source.state or "unknown", ""]})
    if first["exit_code"] == 0:
        return
    if first["exit_code"] != _LACKING:
        raise Problem("checkout", f"{failure}: {first['stderr'][-2000:].strip()}")

    held, listing = first["stdout"].strip(), await mirror.reach(source.state)
    wanted = frozenset(listing.refs.values())
    if source.commit and source.commit not in wanted:
        if not await mirror.obtain(source.commit):
            raise Problem("checkout", f"{failure}: the commit {source.commit} is no longer there.")
        wanted |= {source.commit}
    async with mirror.pack(wanted, await _tips(link, mirror, held)) as pack:
        content = {f"objects/pack/{name}": file for name, file in pack.items()}
        content |= {name: io.BytesIO(data) for name, data in _texts(source.repo, listing, new=not held).items()}
        await step(link, [*argv, listing.state, "unpack"], "checkout", failure, stdin=_tar(content))


async def _tips(link: Link, mirror: Mirror, state: str) -> frozenset[str]:
    """The commits that a checkout in this state holds. An environment may be older than all that the mirror recalls."""
    if (known := mirror.tips_of(state) if state else frozenset()) is not None:
        return known
    listed = await link.call("exec", {"argv": ["cat", ".git/sandboxd/refs"]})
    return await mirror.present(set(re.findall(r"^[0-9a-f]{40}(?= )", listed["stdout"], re.MULTILINE)))


def _texts(repo: str, listing: Listing, *, new: bool) -> dict[str, bytes]:
    names = {name.replace(HEADS, "refs/remotes/origin/", 1): sha for name, sha in listing.refs.items()}
    if listing.default in listing.branches:  # As in a clone.
        names[f"{HEADS}{listing.default}"] = listing.branches[listing.default]
    refs = lines(f"{sha} {name}" for name, sha in sorted(names.items()))
    texts = {"packed-refs": refs, "sandboxd/refs": refs}
    if listing.default:
        texts["refs/remotes/origin/HEAD"] = lines([f"ref: refs/remotes/origin/{listing.default}"])
    if new:
        tracking = _TRACKING.format(name=listing.default.replace('"', '\\"')) if listing.default else ""
        config = os.fsencode(_CONFIG.format(url=repo) + tracking)
        texts |= {"config": config, "HEAD": b"ref: refs/heads/sandboxd-unborn\n"}
    return texts | {"sandboxd/state": lines([listing.state])}  # last, so that it vouches for the rest


async def _tar(content: Mapping[str, IO[bytes]]) -> AsyncIterator[bytes]:
    def header(name: str, size: int, kind: bytes, mode: int) -> bytes:
        info = tarfile.TarInfo(f".git/{name}")
        info.size, info.type, info.mode = size, kind, mode
        return info.tobuf(tarfile.GNU_FORMAT)

    pending = b"".join(header(name, 0, tarfile.DIRTYPE, 0o755) for name in _FOLDERS)
    for name, file in content.items():
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        pending += header(name, size, tarfile.REGTYPE, 0o644)
        if size <= CHUNK:
            pending += file.read()
        else:
            yield pending
            pending = b""
            async for chunk in read_file(file):
                yield chunk
        pending += bytes(-size % tarfile.BLOCKSIZE)
    yield pending + bytes(2 * tarfile.BLOCKSIZE)

"""A snapshot opened on the server, to be compared or proposed. Only its objects are read, never its settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_exponential

from sandboxd.client import snapshot
from sandboxd.errors import Conflict, Unavailable
from sandboxd.workspaces import lfs, pushing
from sandboxd.workspaces.git import Git, read_file
from sandboxd.workspaces.hosts import full_name, said
from sandboxd.workspaces.mirror import Mirror, scratch
from sandboxd.workspaces.remote import Remote
from sandboxd.workspaces.source import Source

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


@dataclass(frozen=True)
class Work:
    git: Git
    repository: Path
    parts: list[snapshot.Part]
    start: str

    def diff(self, *options: str) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return self.git.stream(self.repository, "diff", "--find-renames", *options, self.start, self.parts[0].files)

    async def files(self) -> list[dict[str, Any]]:
        """The counts of lines are None for a binary file."""
        async with self.diff("--numstat", "-z") as chunks:
            fields = iter(b"".join([chunk async for chunk in chunks]).decode(errors="replace").split("\0")[:-1])
        found = []
        for entry in fields:
            *counts, path = entry.split("\t", 2)
            old, path = (None, path) if path else (next(fields), next(fields))
            added, deleted = (None if count == "-" else int(count) for count in counts)
            found.append({"path": path, "old_path": old, "added": added, "deleted": deleted})
        return found

    @property
    def changed_submodules(self) -> list[str]:
        return [part.path for part in self.parts[1:] if part.new]


@asynccontextmanager
async def open_work(git: Git, mirror: Mirror | None, source: Source | None, file: IO[bytes]) -> AsyncIterator[Work]:
    async with mirror.borrow() if mirror else scratch(git.home / "scratch") as repository:
        parts = await asyncio.to_thread(snapshot.extract, file, str(repository))
        start = parts[0].start or (source and source.commit)
        if mirror:
            await _require(mirror, parts[0].needs)
        with open(snapshot.pack_of(str(repository), 0), "rb") as pack:
            await pushing.take_pack(git, repository, read_file(pack))
        if mirror and source and source.commit and start == source.commit:
            await mirror.obtain(source.commit)
        yield Work(git, repository, parts, start or _EMPTY_TREE)


async def _require(mirror: Mirror, commits: list[str]) -> None:
    if missing := [sha for sha in commits if not await mirror.commit(sha)]:
        await mirror.refresh()
    for sha in missing:
        if not await mirror.obtain(sha):
            raise Conflict("missing_base", f"The work builds on {sha[:12]}, which {mirror.remote.url} no longer has.")


async def propose(
    work: Work, mirror: Mirror, source: Source, branch: str, text: dict[str, str], fallback: dict[str, str], force: bool
) -> dict[str, Any]:
    """Pushes the work and opens its pull request, or updates the open one. `fallback` is only for a new one."""
    remote, top, listing = mirror.remote, work.parts[0], await mirror.refresh()
    base = source.branch if source.branch in listing.branches else listing.default
    if base is None or not top.repository:
        raise Conflict("no_base", "A pull request needs a branch to start from; use `sandboxd thread pull` instead.")
    if await work.git.run(work.repository, "rev-list", "-1", top.files, f"^{listing.branches[base]}") == "":
        raise Conflict("no_changes", f"The thread has changed nothing that {base} lacks.")
    if work.changed_submodules:
        paths = ", ".join(work.changed_submodules)
        raise Conflict("submodules", f"There is unpushed work in {paths}; get it with `sandboxd thread pull`.")
    existing = await _open_request(remote, branch)  # first, so that nothing is pushed where no request can follow
    for oid in top.lfs:
        await lfs.upload(remote, oid, Path(snapshot.lfs_of(str(work.repository), oid)))
    try:
        await pushing.push(mirror, work.repository, top.files, branch, listing.branches.get(branch) if force else None)
    except Conflict as problem:
        if problem.code != "diverged":
            raise
        fix = "Tell the thread to merge it, or replace it with --force."
        raise Conflict("diverged", f"The remote's {branch} has commits that the thread lacks. {fix}") from None

    status, answer = 200, existing
    if existing is None:
        # Some hosts learn of a pushed branch a moment later. A 404 has made nothing, so it is safe to repeat.
        status, answer = await AsyncRetrying(
            retry=retry_if_result(lambda result: result[0] == 404),
            stop=stop_after_attempt(5),
            wait=wait_exponential(0.25),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(remote.hosts.api, remote.url, "POST", "/pulls", {"head": branch, "base": base, **fallback, **text})
    elif text:
        status, answer = await remote.hosts.api(remote.url, "PATCH", f"/pulls/{existing['number']}", text)
    request = _accepted(remote, status, answer)
    made = {"url": request["html_url"], "number": request["number"], "base": request["base"]["ref"]}
    return made | {"branch": branch, "commit": top.files, "created": existing is None}


async def _open_request(remote: Remote, branch: str) -> Any:
    owner = full_name(remote.url).partition("/")[0]
    for page in range(1, 100):  # GitHub filters by head; compatible hosts may not
        path = f"/pulls?state=open&head={owner}:{quote(branch)}&page={page}"
        if not (requests := _accepted(remote, *await remote.hosts.api(remote.url, "GET", path))):
            break
        for request in requests:
            head, base = request["head"], request["base"]
            if head["ref"] == branch and (head.get("repo") or {}).get("id") == base["repo"]["id"]:
                return request
    return None


def _accepted(remote: Remote, status: int, answer: Any) -> Any:
    if status >= 300:
        fix = "The token under [github] must be able to write contents and pull requests."
        if status == 422:  # The token was good, and the request was not, as with a title that is too long.
            fix = "Correct that, then try again."
        raise Unavailable("pr_refused", f"{remote.url} refuses the pull request ({status} {said(answer)}). {fix}")
    return answer

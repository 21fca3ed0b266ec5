"""Pushes a thread's work, and opens or updates its pull request."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_exponential

from sandboxd.checkouts import snapshot
from sandboxd.errors import Conflict, Unavailable
from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces.git import GitFailed
from sandboxd.workspaces.publish import pushing
from sandboxd.workspaces.publish.outgoing import Commit, Outgoing, some
from sandboxd.workspaces.publish.push_log import PushLog
from sandboxd.workspaces.remotes.git_hosts import full_name, said
from sandboxd.workspaces.remotes.lfs import Lfs
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import Listing, Remote
from sandboxd.workspaces.work import Work


@dataclass(frozen=True)
class PullRequest:
    url: str
    number: int
    base: str
    branch: str
    commit: str
    created: bool
    replaced: list[Commit]
    """Other people's commits that a forced push took off the branch."""


@dataclass(frozen=True)
class Draft:
    """What a pull request is to hold."""

    work: Work
    outgoing: Outgoing
    branch: str
    text: dict[str, str]
    fallback: dict[str, str]
    """The title and body of a new request, where `text` has none."""


def outgoing_of(work: Work, listing: Listing, source: Source) -> Outgoing:
    published = [*listing.refs.values(), *filter(None, [source.commit])]
    return Outgoing(work.git, work.repository, work.parts[0].files, published)


async def propose(
    draft: Draft, mirror: Mirror, transfers: Lfs, source: Source, log: PushLog, force: bool
) -> PullRequest:
    """Pushes the work and opens its pull request, or updates the open one."""
    work, branch, text, commit = draft.work, draft.branch, draft.text, draft.outgoing.tip
    remote, listing = mirror.remote, await mirror.refresh()
    base = source.branch if source.branch in listing.branches else listing.default
    if base is None or not work.parts[0].repository:
        raise Conflict("no_base", "A pull request needs a branch to start from; use `sandboxd thread pull` instead.")
    if await work.git.run(work.repository, "rev-list", "-1", commit, f"^{listing.branches[base]}") == "":
        raise Conflict("no_changes", f"The thread has changed nothing that {base} lacks.")
    if work.changed_submodules:
        paths = ", ".join(work.changed_submodules)
        raise Conflict("submodules", f"There is unpushed work in {paths}; get it with `sandboxd thread pull`.")
    old = listing.branches.get(branch, "")
    replaced = await pushing.erased(work.git, work.repository, old, commit, listing.branches[base], log)
    if replaced and not force:
        fix = "Tell the thread to merge the branch. A person can also replace them, with --force."
        raise Conflict("diverged", f"The remote's {branch} has commits that the thread lacks: {some(replaced)}. {fix}")
    existing = await _open_request(remote, branch)  # first, so that nothing is pushed where no request can follow
    if existing is None and await _is_merged(work, commit, listing.branches[base]):
        raise Conflict("no_changes", f"The thread has changed nothing that {base} lacks.")
    # A snapshot also holds the LFS files of stashes and other branches.
    large = set(work.parts[0].lfs) and await draft.outgoing.lfs() & set(work.parts[0].lfs)
    await transfers.upload_all(remote, {oid: Path(snapshot.lfs_of(str(work.repository), oid)) for oid in large})
    await pushing.push(mirror, work.repository, commit, branch, old, log)

    status, answer = 200, existing
    if existing is None:
        # Some hosts learn of a pushed branch a moment later. A 404 has made nothing, so it is safe to repeat.
        status, answer = await AsyncRetrying(
            retry=retry_if_result(lambda result: result[0] == 404),
            stop=stop_after_attempt(5),
            wait=wait_exponential(0.25),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )(remote.hosts.api, remote.url, "POST", "/pulls", {"head": branch, "base": base, **draft.fallback, **text})
    elif text:
        status, answer = await remote.hosts.api(remote.url, "PATCH", f"/pulls/{existing['number']}", text)
    request = _accepted(remote, status, answer)
    url, number, base = request["html_url"], request["number"], request["base"]["ref"]
    return PullRequest(url, number, base, branch, commit, existing is None, replaced)


async def _is_merged(work: Work, commit: str, base: str) -> bool:
    """Whether `base` has every file as the work left it, as after a squash or a rebase by the host."""

    async def differing(*ends: str) -> set[str]:
        return set((await work.git.run(work.repository, "diff", "--name-only", "--no-renames", *ends)).splitlines())

    with suppress(GitFailed):  # They may share no history.
        changed = await differing(f"{base}...{commit}")
        return bool(changed) and changed.isdisjoint(await differing(base, commit))
    return False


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

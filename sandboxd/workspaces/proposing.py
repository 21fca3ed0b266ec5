"""Pushes a thread's work, and opens or updates its pull request."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_exponential

from sandboxd.client import snapshot
from sandboxd.errors import Conflict, Unavailable
from sandboxd.workspaces import lfs, pushing
from sandboxd.workspaces.hosts import full_name, said
from sandboxd.workspaces.mirror import Mirror
from sandboxd.workspaces.remote import Remote
from sandboxd.workspaces.source import Source
from sandboxd.workspaces.work import Work


async def propose(
    work: Work,
    transfers: lfs.Lfs,
    mirror: Mirror,
    source: Source,
    branch: str,
    text: dict[str, str],
    fallback: dict[str, str],
    force: bool,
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
    await transfers.upload_all(remote, {oid: Path(snapshot.lfs_of(str(work.repository), oid)) for oid in top.lfs})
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

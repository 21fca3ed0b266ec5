"""Pushing. Objects from a sandbox are checked in a throwaway repository, and the server's own git sends them on."""

import re
from collections.abc import AsyncIterable
from pathlib import Path

from sandboxd.errors import Conflict, Invalid
from sandboxd.workspaces.git import Git, GitFailed
from sandboxd.workspaces.provenance import log_push
from sandboxd.workspaces.publish.outgoing import Commit, Outgoing
from sandboxd.workspaces.publish.push_log import PushLog
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import HEADS

LARGEST_PUSH = 2 * 2**30  # GitHub's own limit
_WORKFLOW = re.compile(r"without `workflows?` (scope|permission)|`workflows` scope may be required")
_WORKFLOW_FIX = (
    "To push a change to .github/workflows, the token under [github] needs the Workflows permission (for a classic "
    "token, the `workflow` scope). With it, agents can write workflows that run with the repository's secrets. "
    "Without it, get the work with `sandboxd thread pull` and push it yourself."
)


async def take_pack(git: Git, repository: Path, pack: AsyncIterable[bytes], limit: int = 0) -> None:
    try:
        await git.run(
            repository, "index-pack", "--stdin", "--fix-thin", "--strict", f"--max-input-size={limit}", stdin=pack
        )
    except GitFailed as error:
        raise Invalid("bad_work", f"Git refuses the sandbox's objects: {error.message}") from None


async def erased(git: Git, repository: Path, old: str, new: str, base: str | None, log: PushLog) -> list[Commit]:
    """Other people's commits that moving a branch from `old` to `new` would erase. An empty id is no branch.

    One whose change `new` holds under another id, as after a rebase, is not erased, and neither is one of `base`.
    """
    if not old:
        return []
    dropped = Outgoing(git, repository, f"{new}...{old}" if new else old, [base] if base else [])
    commits = await dropped.commits(*(("--right-only", "--cherry-pick") if new else ()))
    own = await log.find([commit.id for commit in commits]) if commits else ()
    return [commit for commit in commits if commit.id not in own]


async def push(mirror: Mirror, repository: Path, commit: str, branch: str, replacing: str, log: PushLog) -> None:
    """Moves the remote's branch from exactly `replacing` to `commit`. An empty id is no branch."""
    if commit:
        await log_push(mirror, repository, commit, branch, log)
    lease = f"--force-with-lease={HEADS}{branch}:{replacing}"
    try:  # never retried: it may have arrived
        await mirror.remote.run(
            repository, "push", "--porcelain", lease, mirror.remote.url, f"{commit}:{HEADS}{branch}"
        )
    except GitFailed as error:
        verdicts = [line.split("\t")[-1] for line in error.output.splitlines() if line.startswith("!")]
        remarks = [line.strip() for line in error.message.splitlines() if line.startswith("remote:")]
        cause = " ".join([*verdicts, *remarks]) or error.message
        if _WORKFLOW.search(cause):
            raise Conflict("push_refused", f"{mirror.remote.url} refuses {branch}: {cause} {_WORKFLOW_FIX}") from None
        if "stale info" in cause:
            raise Conflict("diverged", f"Someone has just pushed to {branch}. Try again.") from None
        raise Conflict("push_refused", f"{mirror.remote.url} refuses {branch}: {cause}") from None

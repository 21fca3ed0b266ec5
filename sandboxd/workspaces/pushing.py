"""Pushing. Objects from a sandbox are checked in a throwaway repository, and the server's own git sends them on."""

import re
from collections.abc import AsyncIterable
from pathlib import Path

from sandboxd.errors import Conflict, Invalid
from sandboxd.workspaces.git import Git, GitFailed
from sandboxd.workspaces.mirror import Mirror
from sandboxd.workspaces.remote import HEADS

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


async def push(mirror: Mirror, repository: Path, commit: str, branch: str, replacing: str | None = None) -> None:
    """Moves the remote's branch forward, or from exactly `replacing` to anywhere. An empty `commit` deletes it."""
    lease = [] if replacing is None else [f"--force-with-lease={HEADS}{branch}:{replacing}"]
    try:  # never retried: it may have arrived
        await mirror.remote.run(
            repository, "push", "--porcelain", *lease, mirror.remote.url, f"{commit}:{HEADS}{branch}"
        )
    except GitFailed as error:
        verdicts = [line.split("\t")[-1] for line in error.output.splitlines() if line.startswith("!")]
        remarks = [line.strip() for line in error.message.splitlines() if line.startswith("remote:")]
        cause = " ".join([*verdicts, *remarks]) or error.message
        if _WORKFLOW.search(cause):
            raise Conflict("push_refused", f"{mirror.remote.url} refuses {branch}: {cause} {_WORKFLOW_FIX}") from None
        behind = any(words in cause for words in ("fetch first", "non-fast-forward", "stale info"))
        raise Conflict(
            "diverged" if behind else "push_refused", f"{mirror.remote.url} refuses {branch}: {cause}"
        ) from None

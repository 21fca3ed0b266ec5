"""Whose code a commit holds, judged from its history and from the log of what sandboxd has pushed."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces.git import lines
from sandboxd.workspaces.publish.push_log import PushLog
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import HEADS, Listing

AGENTS_PREFIX = "sandboxd/"
"""Every branch that sandboxd pushes has it."""


async def log_push(mirror: Mirror, repository: Path, commit: str, branch: str, log: PushLog) -> None:
    """Notes what a push brings that no person's branch or tag has. Call it first, so that nothing arrives unlogged."""
    listing = mirror.held or await mirror.refresh()
    there = [listing.branches[branch]] if branch in listing.branches else []  # A person may have pushed to it.
    commits = set(await _history(mirror, [commit], [*_peoples_tips(listing), *there], repository))
    if branch in listing.branches:
        commits |= set(await _unlogged_commits(mirror, listing, [branch], log))
    await log.add(branch, commits)


async def judge(mirror: Mirror, source: Source, log: PushLog) -> Source:
    """The source with its `trust` and `base`. What resolving it has shown of its `trust` stands."""
    if source.commit is None or source.trust == "trusted":
        return replace(source, trust="trusted")
    listing = await mirror.reach(source.state)
    if listing.state != source.state:  # The branch may have been pushed over meanwhile.
        await mirror.obtain(source.commit)
    trunk = trusted_trunk(listing)
    parents = await _history(mirror, [source.commit], trunk)
    branches = list(filter(_is_agents, listing.branches))
    pushed = await log.find(parents)
    for sha, restricted in (await _unlogged_commits(mirror, listing, branches, log) if parents else {}).items():
        pushed[sha] = pushed.get(sha, False) or restricted
    strays = await _history(mirror, [source.commit], _peoples_tips(listing)) if parents else {}

    untrusted: set[str] = set()
    for sha in reversed(parents):
        if sha in pushed or sha in strays or not untrusted.isdisjoint(parents[sha]):
            untrusted.add(sha)
    outside = source.trust == "outside" or any(pushed.get(sha) for sha in parents)
    if not outside and source.pr is None and strays.keys() - pushed.keys():
        # A host gives out a fork's commits by their ids, so one that is on no branch or tag may be anyone's.
        outside = bool((await _history(mirror, [source.commit], listing.refs.values())).keys() - pushed.keys())
    if not untrusted:
        return replace(source, trust="outside", base=source.commit) if outside else replace(source, trust="trusted")

    roots = {parent for sha in untrusted for parent in parents[sha]} - untrusted or set(trunk)
    newest = await mirror.git.run(mirror.path, "rev-list", "-1", "--date-order", "--stdin", stdin=lines(roots))
    return replace(source, trust="outside" if outside else "agent", base=newest or None)


def _is_agents(branch: str | None) -> bool:
    return (branch or "").startswith(AGENTS_PREFIX)


def trusted_trunk(listing: Listing) -> list[str]:
    """The default branch's commit, unless that branch is an agent's.

    The first branch that is pushed to an empty repository becomes its default, even if it is an agent's.
    """
    return [listing.trunk] if listing.trunk and not _is_agents(listing.default) else []


def _peoples_tips(listing: Listing) -> list[str]:
    return [sha for name, sha in listing.refs.items() if not name.startswith(HEADS + AGENTS_PREFIX)]


async def _history(
    mirror: Mirror, tips: Iterable[str], without: Iterable[str], repository: Path | None = None
) -> dict[str, list[str]]:
    """The commits that `tips` reach and `without` do not, each with its parents and before them."""
    revisions = lines([*tips, *(f"^{sha}" for sha in without)])
    options = ("--topo-order", "--parents", "--stdin")
    listed = await mirror.git.run(repository or mirror.path, "rev-list", *options, stdin=revisions)
    return {sha: parents for sha, *parents in map(str.split, listed.splitlines())}


async def _unlogged_commits(mirror: Mirror, listing: Listing, branches: list[str], log: PushLog) -> dict[str, bool]:
    """What `PushLog.find` would say of these branches' commits, had their pushes been logged."""
    if not (unlogged := await log.unlogged(branches)):
        return {}
    parents = await _history(mirror, [listing.branches[name] for name in unlogged], trusted_trunk(listing))

    def ancestry(tip: str | None) -> set[str]:
        seen, waiting = set(), [tip]
        while waiting:
            if (sha := waiting.pop()) and sha in parents and sha not in seen:
                seen.add(sha)
                waiting += parents[sha]
        return seen

    found: dict[str, bool] = {}
    for name, branch in unlogged.items():
        for sha in ancestry(listing.branches[name]) - ancestry(branch.start):
            found[sha] = found.get(sha, False) or branch.restricted
    return found

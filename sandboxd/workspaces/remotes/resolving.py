"""Resolves what a user names, a ref or a pull request, to a `Source`."""

import difflib
import re
from urllib.parse import quote

from sandboxd.errors import Invalid, Unavailable
from sandboxd.rules.sandboxes.source import Source, Trust
from sandboxd.workspaces.provenance import trusted_trunk
from sandboxd.workspaces.remotes.git_hosts import full_name, said
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import HEADS, TAGS, Listing
from sandboxd.workspaces.remotes.urls import repo_key

_LONGEST_DESCRIPTION = 65_536  # GitHub's own limit
_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")


async def from_ref(mirror: Mirror, ref: str | None) -> Source:
    repo, listing = mirror.remote.url, await mirror.remote.list()
    mirror.follow_soon(listing)
    ref = listing.default if ref in (None, "", "HEAD") else ref
    if not listing.refs:
        branch = (ref or listing.head or "main").removeprefix(HEADS)
        if re.fullmatch(r"\w[\w./-]*", branch):
            return Source(repo, branch, None, branch, listing.state)
    if ref is None:
        names = ", ".join(list(listing.branches)[:10])
        raise Invalid("unknown_ref", f"{repo} has no default branch. Name one with --ref: {names}")

    for name in (ref, HEADS + ref, TAGS + ref, HEADS + ref.removeprefix("origin/")):
        if name in listing.refs:
            on = name.removeprefix(HEADS) if name.startswith(HEADS) else None
            tip = listing.peeled.get(name, listing.refs[name])
            trust: Trust | None = "trusted" if tip in trusted_trunk(listing) else None  # Any other needs the history.
            return Source(repo, on or ref, tip, on, listing.state, listing.trunk, trust=trust)
    if re.fullmatch("[0-9a-fA-F]{4,40}", ref):
        await mirror.follow(listing)
        if commit := await mirror.obtain(ref.lower()):
            return Source(repo, commit, commit, None, listing.state, listing.trunk)
    raise Invalid("unknown_ref", f"{repo} has no branch, tag or commit {ref[:200]!r}. {_advice(ref, listing)}")


def _advice(ref: str, listing: Listing) -> str:
    near = difflib.get_close_matches(ref[:200], [name.split("/", 2)[2] for name in listing.refs])
    return f"Did you mean {' or '.join(near)}?" if near else f"Push it first, or start from {listing.default}."


async def from_pull_request(mirror: Mirror, pr: str) -> Source:
    repo, number = mirror.remote.url, _number(mirror.remote.url, pr.strip())
    status, answer = await mirror.remote.hosts.api(repo, "GET", f"/pulls/{number}")
    if status not in (200, 404):
        raise Unavailable("remote_error", f"Cannot read pull request {number} of {repo} ({status} {said(answer)}).")
    listing = await mirror.refresh()
    head = f"refs/pull/{number}/head"  # kept in the base repository, also for a fork
    if status == 404 or not await mirror.fetch(f"+{head}:{head}"):
        raise Invalid("unknown_pr", f"{repo} has no pull request {number}, or the token may not read pull requests.")
    base = answer["base"]["ref"]
    own = (answer["head"].get("repo") or {}).get("id") == answer["base"]["repo"]["id"]
    author = answer.get("user") or {}
    inside = own and (
        author.get("type") == "Bot"  # An App, which the repository's owner installed.
        or await _may_write(mirror, author.get("login") or "ghost", answer.get("author_association"))
    )
    return Source(
        repo,
        head,
        await mirror.commit(head),
        answer["head"]["ref"] if own and answer["head"]["ref"] in listing.branches else base,
        listing.state,
        listing.trunk,
        pr=number,
        pr_url=answer["html_url"],
        pr_title=answer["title"],
        pr_body=(answer.get("body") or "")[:_LONGEST_DESCRIPTION],
        pr_base=base,
        trust=None if inside else "outside",
    )


async def _may_write(mirror: Mirror, login: str, association: str | None) -> bool:
    """Whether this user may push to the repository.

    Whoever can read a repository can open a pull request between its branches, and so write a thread's briefing.

    Where the token may not ask, GitHub's `author_association` decides. Other hosts give none, so the answer is no.
    """
    path = f"/collaborators/{quote(login, safe='')}/permission"
    status, answer = await mirror.remote.hosts.api(mirror.remote.url, "GET", path)
    if status == 200:
        return answer.get("permission") not in ("read", "none")
    return association in _INSIDERS


def _number(repo: str, pr: str) -> int:
    if plain := re.fullmatch(r"#?([0-9]{1,9})", pr):
        return int(plain[1])
    url = re.fullmatch(r"(?:https?://)?[^/]+(/.+)/pulls?/([0-9]{1,9})(?:[/?#].*)?", pr)
    if not url:
        raise Invalid("unknown_pr", "Give a pull request as its number or its URL.")
    if repo_key(full_name(url[1])) != repo_key(full_name(repo)):
        raise Invalid("unknown_pr", f"That pull request is of {full_name(url[1])}, not of {repo}. Name its --project.")
    return int(url[2])

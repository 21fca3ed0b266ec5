"""Which repositories a sandbox may fetch, and which submodules a repository lists."""

import asyncio
import ipaddress
import posixpath
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urljoin, urlsplit

from sandboxd.errors import Forbidden, Invalid, Problem
from sandboxd.workspaces.git import GitFailed
from sandboxd.workspaces.git_grant import GitGrant
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.urls import GITHUB, origin, repo_key

_MOST_REPOSITORIES = 500
_LISTS_KEPT = 2000


@dataclass(frozen=True)
class Submodule:
    repo: str
    path: str
    """Where it is checked out, from the top of the project's repository."""
    private: bool
    """Sandboxes reach it only if an administrator names it."""


@dataclass(frozen=True)
class _GitmodulesSection:
    """One section of a `.gitmodules`."""

    repo: str
    path: str
    commit: str | None


def naming_advice(url: str, option: str = "--read") -> str:
    return f"An administrator can allow it with `sandboxd project set NAME {option} {url}`."


class RepositoryAccess:
    """Decides which repositories a sandbox may fetch.

    The server's token is used only for the repositories that an administrator named for the project.

    Anyone who can commit can edit a `.gitmodules`. So a submodule that is only listed there is fetched with no token,
    and only if a default branch lists it, or the commit that one pins.
    """

    def __init__(self, mirror: Callable[[str, bool], Mirror], normalize: Callable[[str], str]) -> None:
        self._mirror, self._normalize = mirror, normalize
        self._lists: dict[tuple[Mirror, str], list[_GitmodulesSection]] = {}  # by commit

    async def find(self, grant: GitGrant, url: str) -> Mirror | None:
        """The mirror of `url`, or None if the project has nothing to do with it.

        A private submodule that is not named is refused.
        """
        named = {repo_key(repo): repo for repo in (*grant.submodules, grant.repo)}
        if repo_key(url) in named:
            return self._mirror(named[repo_key(url)], False)

        async def open_(repo: str) -> Mirror | None:
            return self._mirror(repo, False) if repo_key(repo) in named else await self._public(repo, grant.repo)

        for ask_remotes in (False, True):  # a submodule may have been added since the last fetch
            async for entry in self._walk([grant.repo, *grant.submodules], open_, ask_remotes):
                if repo_key(entry.repo) != repo_key(url):
                    continue
                mirror = await open_(entry.repo)
                if mirror and (mirror.held or await _answers(mirror)):
                    return mirror
                advice = naming_advice(entry.repo, "--submodule")
                raise Forbidden("other_repo", f"The submodule {entry.repo} is private, or does not exist. {advice}")
        return None

    async def survey(self, repo: str, ref: str | None = None, also: Sequence[str] = ()) -> list[Submodule]:
        """Every submodule of the default branch, the commit `ref` and the repositories `also`, nested ones too.

        It reads with the token, so it is for an administrator.
        """

        async def open_(url: str) -> Mirror:
            return self._mirror(url, False)

        found: dict[str, Submodule] = {}
        async for entry in self._walk([repo, *also], open_, True, ref):
            if repo_key(entry.repo) not in (*found, repo_key(repo)):
                public = False
                with suppress(Problem):
                    public = (mirror := await self._public(entry.repo, repo)) is not None and await _answers(mirror)
                found[repo_key(entry.repo)] = Submodule(entry.repo, entry.path, private=not public)
        return list(found.values())

    async def _public(self, repo: str, project_repo: str) -> Mirror | None:
        """A mirror with no token; None for what is private by its place: the server's disk, or its own network."""
        if repo.startswith("file:"):
            return None
        mirror = self._mirror(repo, True)
        known = mirror.held or mirror.remote.hosts.of(repo) or origin(repo) in (GITHUB, origin(project_repo))
        return mirror if known or await _on_the_internet(repo) else None

    async def _walk(
        self,
        roots: list[str],
        open_: Callable[[str], Awaitable[Mirror | None]],
        ask_remotes: bool,
        ref: str | None = None,
    ) -> AsyncIterator[_GitmodulesSection]:
        """The submodules of `roots`, and theirs. Only the first root must answer."""
        waiting = [_GitmodulesSection(repo, "", ref if repo == roots[0] else None) for repo in roots]
        seen = {(repo_key(entry.repo), entry.commit) for entry in waiting}
        for number, parent in enumerate(waiting):
            try:
                mirror = await open_(parent.repo)
                entries = await self._listed(mirror, parent.commit, ask_remotes) if mirror else []
            except Problem:
                if number == 0:
                    raise
                continue
            for entry in entries:
                if (key := (repo_key(entry.repo), entry.commit)) not in seen and len(seen) < _MOST_REPOSITORIES:
                    seen.add(key)
                    waiting.append(
                        _GitmodulesSection(entry.repo, posixpath.join(parent.path, entry.path), entry.commit)
                    )
                    yield waiting[-1]

    async def _listed(self, mirror: Mirror, pinned: str | None, ask_remote: bool) -> list[_GitmodulesSection]:
        listing = await mirror.refresh() if ask_remote else mirror.held
        if listing is None:
            return []
        found = []
        for commit in dict.fromkeys(filter(None, (pinned, listing.trunk))):
            if (mirror, commit) not in self._lists:
                if not await (mirror.obtain(commit) if ask_remote else mirror.commit(commit)):
                    continue
                self._lists[mirror, commit] = await self._read(mirror, commit)
            found += self._lists[mirror, commit]
        for key in list(self._lists)[:-_LISTS_KEPT]:
            del self._lists[key]
        return found

    async def _read(self, mirror: Mirror, commit: str) -> list[_GitmodulesSection]:
        query = ("config", "-z", "--no-includes", f"--blob={commit}:.gitmodules", "--get-regexp", r"^submodule\.")
        try:
            settings = dict(
                item.partition("\n")[::2] for item in (await mirror.git.run(mirror.path, *query)).split("\0")
            )
        except GitFailed:
            return []
        tree = (await mirror.git.run(mirror.path, "ls-tree", "-rdz", commit)).split("\0")
        pins = {line.partition("\t")[2]: line.split()[2] for line in tree if line.startswith("160000")}
        parent, found = mirror.remote.url, []
        for name, text in settings.items():
            if not name.endswith(".url"):
                continue
            with suppress(Invalid, ValueError):
                url = self._normalize(urljoin(f"{parent}/", text) if text.startswith(("./", "../")) else text)
                # A repository must not point the server at its own files, or at plain HTTP services beside it.
                if url.startswith("https:") or origin(url) == origin(parent) or mirror.remote.hosts.of(url):
                    path = settings.get(f"{name.removesuffix('.url')}.path", "")
                    found.append(_GitmodulesSection(url, path, pins.get(path)))
        return found


async def _answers(mirror: Mirror) -> bool:
    """Whether the remote lets this mirror read it."""
    try:
        await mirror.remote.list()
    except Invalid:
        return False
    return True


async def _on_the_internet(url: str) -> bool:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(address[0]).is_global for *_, address in found)

"""Which repositories a sandbox may fetch."""

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urljoin

from sandboxd.errors import Invalid, Problem
from sandboxd.workspaces.git import GitFailed
from sandboxd.workspaces.mirror import Mirror
from sandboxd.workspaces.source import GitGrant
from sandboxd.workspaces.urls import origin, repo_key

_MOST_REPOSITORIES = 500


class Reach:
    """Submodules count only as a default branch lists them, since an agent can edit any other `.gitmodules`."""

    def __init__(self, mirror: Callable[[str], Mirror], normalize: Callable[[str], str]) -> None:
        self._mirror, self._normalize = mirror, normalize
        self._listed: dict[Mirror, tuple[str, list[str]]] = {}  # with the commit that lists them

    async def find(self, grant: GitGrant, url: str) -> Mirror | None:
        for ask_remotes in (False, True):  # a submodule may have been added since the last fetch
            found = {repo_key(repo): repo for repo in (*grant.submodules, grant.repo)}
            waiting = [grant.repo, *grant.submodules]
            while waiting and repo_key(url) not in found and len(found) < _MOST_REPOSITORIES:
                parent = waiting.pop(0)
                for repo in await self._submodules(parent, ask_remotes, essential=parent == grant.repo):
                    if repo_key(repo) not in found:
                        found[repo_key(repo)] = repo
                        waiting.append(repo)
            if repo_key(url) in found:
                return self._mirror(found[repo_key(url)])
        return None

    async def _submodules(self, repo: str, ask_remote: bool, essential: bool) -> list[str]:
        mirror = self._mirror(repo)
        try:
            listing = await mirror.refresh() if ask_remote else mirror.held
        except Problem:
            if essential:
                raise
            return []
        if listing is None or listing.default is None:
            return []
        commit = listing.branches[listing.default]
        if mirror not in self._listed or self._listed[mirror][0] != commit:
            self._listed[mirror] = commit, await self._read(mirror, commit)
        return self._listed[mirror][1]

    async def _read(self, mirror: Mirror, commit: str) -> list[str]:
        query = (
            "config",
            "-z",
            "--no-includes",
            f"--blob={commit}:.gitmodules",
            "--get-regexp",
            r"^submodule\..*\.url$",
        )
        try:
            entries = (await mirror.git.run(mirror.path, *query)).split("\0")
        except GitFailed:
            return []
        parent, found = mirror.remote.url, []
        for entry in filter(None, entries):
            text = entry.partition("\n")[2]
            with suppress(Invalid):
                url = self._normalize(urljoin(f"{parent}/", text) if text.startswith(("./", "../")) else text)
                # A repository must not point the server at its own files, or at plain HTTP services beside it.
                if url.startswith("https:") or origin(url) == origin(parent) or mirror.remote.hosts.of(url):
                    found.append(url)
        return found

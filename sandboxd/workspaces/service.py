"""The control plane's one way into this package."""

import asyncio
import shutil
from collections.abc import AsyncIterable, Mapping, Sequence
from pathlib import Path

from sandboxd.config.egress import EgressConfig
from sandboxd.config.github import GitHubConfig
from sandboxd.errors import Problem
from sandboxd.link.remote import Sink
from sandboxd.link.session import Link
from sandboxd.rules.link_messages import GitSettings
from sandboxd.rules.sandboxes.source import Source
from sandboxd.workspaces import checking_out, in_sandbox, saving, setup
from sandboxd.workspaces.git import Git
from sandboxd.workspaces.remotes import resolving
from sandboxd.workspaces.remotes.folders import Folders
from sandboxd.workspaces.remotes.git_hosts import GitHosts
from sandboxd.workspaces.remotes.lfs import Lfs
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import Remote
from sandboxd.workspaces.remotes.repository_access import RepositoryAccess
from sandboxd.workspaces.remotes.urls import normalize, repo_key
from sandboxd.workspaces.slots import Slots

_DIGESTS_KEPT = 256


class Workspaces:
    def __init__(self, config: GitHubConfig, directory: Path, egress: EgressConfig) -> None:
        self.hosts = GitHosts(config, egress)
        self.git = Git(directory)
        self.reach = RepositoryAccess(self.mirror, self.normalize)
        self.lfs = Lfs()
        self._folders = Folders()
        self.slots = Slots()
        shutil.rmtree(directory / "scratch", ignore_errors=True)  # What a killed server left.
        self._urls = [host.url for host in self.hosts.all]
        self._mirrors: dict[tuple[str, bool], Mirror] = {}
        self._inputs: dict[tuple[str, str], str] = {}
        self._digesting = asyncio.Lock()

    def normalize(self, repo: str) -> str:
        return normalize(repo, self._urls)

    def mirror(self, repo: str, anonymous: bool = False) -> Mirror:
        """The server's mirror of a repository.

        An `anonymous` mirror is a copy of its own, which holds only what the remote gives out with no token.
        """
        key = repo_key(repo), anonymous
        if key not in self._mirrors:
            self._mirrors[key] = Mirror(Remote(repo, self.hosts, self.git, anonymous=anonymous), self.git)
        return self._mirrors[key]

    async def resolve(self, repo: str, ref: str | None, pr: str | None = None) -> Source:
        mirror = self.mirror(repo)
        return await (resolving.from_pull_request(mirror, pr) if pr else resolving.from_ref(mirror, ref))

    def git_settings(self, repo: str | None, others: Sequence[str] = ()) -> GitSettings:
        return in_sandbox.git_settings([repo, *others] if repo else [], self._urls)

    async def checkout(
        self, link: Link, source: Source, branch: str, carry: AsyncIterable[bytes] | None = None
    ) -> None:
        await checking_out.place(link, self.mirror(source.repo), source, branch)
        if carry:
            await saving.carry(link, carry)

    async def setup_inputs(self, source: Source, commit: str, command: str, *, ask_remote: bool) -> str:
        """A digest of the files of `commit` that a set-up command depends on."""
        mirror, key = self.mirror(source.repo), (commit, command)
        if ask_remote or key not in self._inputs:
            await (mirror.refresh() if ask_remote else mirror.reach(source.state))
            if not await mirror.obtain(commit):
                raise Problem("checkout", f"the commit {commit} is no longer there")
        async with self._digesting:
            self._inputs[key] = digest = self._inputs.get(key) or await setup.digest_inputs(mirror, commit, command)
            if len(self._inputs) > _DIGESTS_KEPT:
                del self._inputs[next(iter(self._inputs))]
            return digest

    async def save(self, link: Link, source: Source | None, into: Sink) -> None:
        await saving.pack(link, source, into, everything=True, lasting=True)

    async def save_homes(self, link: Link, into: Sink) -> None:
        await saving.pack_homes(link, into)

    async def restore_homes(self, link: Link, saved: AsyncIterable[bytes]) -> None:
        await saving.unpack_homes(link, saved)

    async def read_folder(
        self, repo: str, folder: str, file_bytes: int, *, most_files: int = 500, ask_remote: bool = True
    ) -> Mapping[str, bytes]:
        """The regular files under a folder of the default branch. One over `file_bytes` is filler of a byte more."""
        mirror = self.mirror(repo)
        try:
            listing = await mirror.refresh() if ask_remote or mirror.held is None else mirror.held
        except Problem:  # Work in a sandbox that is already there needs no remote.
            if mirror.held is None:
                raise
            listing = mirror.held
        if listing.default is None:
            return {}
        return await self._folders.read(mirror, listing.branches[listing.default], folder, file_bytes, most_files)

    async def close(self) -> None:
        for mirror in self._mirrors.values():
            await mirror.close()
        await self.hosts.close()

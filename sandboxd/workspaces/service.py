"""The control plane's one way into this package."""

from collections.abc import AsyncIterable, Awaitable, Callable
from pathlib import Path
from typing import Any

from sandboxd.config.github import GitHubConfig
from sandboxd.link.session import Link
from sandboxd.workspaces.source import Source
from sandboxd.workspaces.urls import normalize

Sink = Callable[[bytes], Awaitable[None]]


class Workspaces:
    def __init__(self, config: GitHubConfig, directory: Path) -> None:
        self._config = config

    def normalize(self, repo: str) -> str:
        return normalize(repo, [self._config.url])

    async def resolve(self, repo: str, ref: str | None, pr: str | None = None) -> Source:
        raise NotImplementedError

    def git_settings(self, repo: str | None) -> dict[str, Any]:
        return {}

    async def checkout(
        self, link: Link, source: Source, branch: str, carry: AsyncIterable[bytes] | None = None
    ) -> None:
        raise NotImplementedError

    async def setup(self, link: Link, command: str, token: str, on_output: Callable[[str], Awaitable[None]]) -> bool:
        raise NotImplementedError

    async def save(self, link: Link, source: Source | None, into: Sink) -> None:
        raise NotImplementedError

    async def restore(self, link: Link, source: Source | None, branch: str, saved: AsyncIterable[bytes]) -> None:
        raise NotImplementedError

    async def save_homes(self, link: Link, into: Sink) -> None:
        raise NotImplementedError

    async def restore_homes(self, link: Link, saved: AsyncIterable[bytes]) -> None:
        raise NotImplementedError

    async def read_folder(self, repo: str, folder: str) -> dict[str, bytes]:
        raise NotImplementedError

    async def close(self) -> None:
        pass

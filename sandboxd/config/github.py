"""The `[github]` section."""

from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import field_validator, model_validator

from sandboxd.config.base import Section


class GitHost(Section):
    url: str = "https://github.com"
    """The host that gets the token: GitHub, GitHub Enterprise, or any git server that takes a token as password."""
    api_url: str | None = None
    """Its REST API, if that is not where GitHub or GitHub Enterprise has it."""
    token_env: str | None = None
    """The variable that holds a personal access token."""
    token_file: Path | None = None
    """A file that holds the token. It is read at each use."""
    app_id: int | str | None = None
    """A GitHub App's id or client id. Its installation tokens are used for the repositories it is installed on."""
    app_key_env: str | None = None
    """The variable that holds the App's private key, in PEM form."""
    app_key_file: Path | None = None
    """A file that holds the App's private key."""

    @field_validator("url", "api_url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise ValueError("must be an http or https URL with no user or password, such as https://github.com")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _whole_app(self) -> Self:
        if (self.app_id is None) != (self.app_key_env is None and self.app_key_file is None):
            raise ValueError("a GitHub App needs both app_id and one of app_key_env and app_key_file")
        return self


class GitHubConfig(GitHost):
    others: list[GitHost] = []
    """Further hosts, each a `[[github.others]]` table with the keys above. `owner/name` always means the first."""

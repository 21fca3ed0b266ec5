"""The `[oidc]` section."""

from pathlib import Path
from typing import Self

from pydantic import Field, HttpUrl, field_validator, model_validator

from sandboxd.config.base import Section

ANYONE = "*"


class OidcConfig(Section):
    issuer: HttpUrl
    """The provider, whose `/.well-known/openid-configuration` is under this URL."""
    client_id: str
    """The client that is registered there, with the redirect URI `<server.public_url>/v1/auth/callback`."""
    client_secret_env: str | None = None
    """The variable that holds the client's secret."""
    client_secret_file: Path | None = None
    """A file that holds the client's secret."""
    scopes: list[str] = ["openid", "profile", "email", "groups"]
    """Leave out `groups` for a provider that has no such scope."""
    name_claim: str = "preferred_username"
    """The claim that names a user at first sign-in."""
    groups_claim: str = "groups"
    """The claim that lists a user's groups."""
    member_groups: list[str] = []
    """Groups that may sign in; `*` is anyone whom the provider knows. Every other group named here may, too."""
    admin_groups: list[str] = []
    """Groups of administrators."""
    operator_groups: list[str] = []
    """Groups of operators."""
    transcript_groups: list[str] = []
    """Groups of operators who may read transcripts."""
    projects: dict[str, list[str]] = {}
    """For a project's name, the groups that are its members."""
    token_hours: float = Field(default=168, gt=0, le=87600)
    """How long a sign-in lasts. Groups are read again at the next."""

    @field_validator("issuer")
    @classmethod
    def _encrypted(cls, issuer: HttpUrl) -> HttpUrl:
        if issuer.scheme != "https" and issuer.host not in ("localhost", "127.0.0.1", "[::1]"):
            raise ValueError("the provider's keys are fetched from here, so it must be https")
        return issuer

    @model_validator(mode="after")
    def _admits_someone(self) -> Self:
        if not self.known_groups:
            raise ValueError('nobody could sign in; name groups in member_groups, or "*" for anyone')
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        return self

    @property
    def known_groups(self) -> set[str]:
        roles = (self.member_groups, self.admin_groups, self.operator_groups, self.transcript_groups)
        return {group for groups in (*roles, *self.projects.values()) for group in groups}

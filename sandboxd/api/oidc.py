"""The authorization code flow with PKCE, on Authlib. Imported at the first sign-in."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypedDict, cast

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from sandboxd.config.base import read_secret
from sandboxd.config.egress import EgressConfig
from sandboxd.config.oidc import OidcConfig
from sandboxd.errors import Unauthorized, Unavailable
from sandboxd.outbound import tls_context

logger = logging.getLogger(__name__)


class Begun(TypedDict):
    """What ties the provider's answer to the sign-in that asked for it."""

    state: str
    nonce: str
    code_verifier: str


class Provider:
    """A client of the company's OpenID Connect provider.

    Made for each step of a sign-in, so the provider's keys and the client's secret are always current.
    """

    def __init__(self, config: OidcConfig, egress: EgressConfig) -> None:
        issuer = config.issuer
        self._config = config
        self._client: Any = OAuth().register(
            "company",
            client_id=config.client_id,
            client_secret=read_secret(config.client_secret_env, config.client_secret_file),
            server_metadata_url=f"{str(issuer).rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(config.scopes),
                "code_challenge_method": "S256",
                "proxy": egress.proxy_for(issuer.scheme, issuer.host or "", issuer.port or 0),
                "verify": tls_context(egress),
                "trust_env": False,
                "timeout": 15,
            },
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AuthlibBaseError as error:
            logger.warning("a sign-in was refused: %r", str(error)[:500])
            raise Unauthorized("sign_in_failed", "the sign-in was refused; the server's log has the cause") from error
        except (httpx2.HTTPError, ValueError, RuntimeError) as error:
            logger.warning("the sign-in provider failed: %r", error)
            raise Unavailable("oidc_down", f"{self._config.issuer} does not answer as an OIDC provider") from error

    async def begin(self, redirect_uri: str) -> tuple[str, Begun]:
        """The URL to send the browser to, and what `finish` needs."""
        with self._explained():
            begun = dict(await self._client.create_authorization_url(redirect_uri))
        return begun.pop("url"), cast(Begun, begun)

    async def finish(self, redirect_uri: str, code: str, begun: Begun) -> dict[str, Any]:
        """The person's verified claims."""
        with self._explained():
            client = self._client
            token = await client.fetch_access_token(redirect_uri, code=code, code_verifier=begun["code_verifier"])
            if not (claims := await client.parse_id_token(token, nonce=begun["nonce"])):
                raise AuthlibBaseError("no_id_token", "the provider gave no ID token")
            wanted = {self._config.name_claim, self._config.groups_claim}
            if wanted - claims.keys() and "userinfo_endpoint" in client.server_metadata:
                return {**await client.userinfo(token={**token, "userinfo": claims}), **claims}
            return dict(claims)

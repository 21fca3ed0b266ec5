"""The HTTP client for upstreams and git hosts, through the company's proxy and with its CA."""

import ssl
from collections.abc import Mapping
from functools import cached_property
from typing import IO

import aiohttp
from yarl import URL

from sandboxd.config.egress import EgressConfig
from sandboxd.errors import Invalid
from sandboxd.link.loader import trust


def tls_context(config: EgressConfig) -> ssl.SSLContext:
    """Believes the system's authorities and the company's."""
    try:
        return trust(str(config.ca_file.expanduser()) if config.ca_file else None)
    except OSError as error:
        raise Invalid("config", f"[egress] ca_file: no certificates in {config.ca_file}: {error}") from error


class Outbound:
    def __init__(self, config: EgressConfig) -> None:
        self._config = config
        self._proxies: dict[URL, URL | None] = {}
        self._tls = tls_context(config)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, keepalive_timeout=60)
        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | bytearray | IO[bytes] | None,
        silence: float,
    ) -> aiohttp.ClientResponse:
        """Redirects are not followed: the key would go with them."""
        origin = url.origin()
        if origin not in self._proxies:
            proxy = self._config.proxy_for(url.scheme, url.host or "", url.port or 0)
            self._proxies[origin] = URL(proxy) if proxy else None
        return await self._session.request(
            method,
            url,
            headers=headers,
            data=body,
            proxy=self._proxies[origin],
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(connect=10, sock_read=silence),
        )

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()


def explain(error: Exception) -> str:
    """Why a call broke. aiohttp's own text for a proxy's refusal holds the proxy's URL, password included."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the company's proxy answered {error.status}; check [egress] proxy"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer was not HTTP"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"{error.certificate_error}; if your company has its own CA, set [egress] ca_file"
    if isinstance(error, aiohttp.InvalidURL):
        return "the proxy's URL is not valid; check [egress] proxy and HTTPS_PROXY"
    return str(error) or "no answer in time"

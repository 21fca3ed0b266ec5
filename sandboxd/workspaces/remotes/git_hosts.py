"""The configured git hosts: their tokens, and calls to their REST API."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from typing import IO, Any
from urllib.parse import urlsplit

import aiohttp
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_random_exponential
from yarl import URL

from sandboxd.config.base import read_secret
from sandboxd.config.egress import EgressConfig
from sandboxd.config.github import GitHost, GitHubConfig
from sandboxd.errors import Invalid, Problem, Unavailable
from sandboxd.outbound import Outbound, explain
from sandboxd.workspaces.remotes.urls import origin

ANSWER_SECONDS = 20
_LARGEST_JSON = 16 * 2**20
_LFS_QUOTAS = (507, 509)  # Storage or bandwidth is used up: a refusal with a reason, and no outage.
_API_VERSION = "2022-11-28"  # The one that every GitHub Enterprise Server has too.


def retrying() -> AsyncRetrying:
    """The retry policy for calls that change nothing. A host that is down for good is reported within seconds."""
    return AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, Problem) and error.code == "remote_down"),
        stop=stop_after_attempt(3) | stop_after_delay(5),
        wait=wait_random_exponential(0.2),
        reraise=True,
    )


def down(url: str, cause: str) -> Unavailable:
    return Unavailable("remote_down", f"{url} does not answer: {cause}. Check the host, then try again.")


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise Unavailable("remote_error", f"{response.url.origin()} answered with more than {limit} bytes.")
    return bytes(body)


def _rest_seconds(response: aiohttp.ClientResponse, content: bytes) -> float | None:
    """How long GitHub wants no more calls, if this answer is one of its rate limits."""
    after, reset = (response.headers.get(name, "") for name in ("Retry-After", "X-RateLimit-Reset"))
    if response.status not in (403, 429):
        return None
    if after.isdecimal():
        return int(after)
    if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return int(reset) - time.time()
    return 60 if response.status == 429 or b"rate limit" in content.lower() else None


def _limited(url: str, seconds: float) -> Unavailable:
    fix = f"Try again in {max(1, math.ceil(seconds))} seconds."
    return Unavailable("remote_limit", f"{origin(url)} says that the server is over its rate limit. {fix}")


class GitHosts:
    def __init__(self, config: GitHubConfig, egress: EgressConfig) -> None:
        self.egress = egress
        self.all: list[GitHost] = [config, *config.others]
        self._outbound = Outbound(egress)
        self._installed: dict[str, tuple[str | None, float]] = {}  # repository -> token, and when to renew it
        self._minting = asyncio.Lock()
        self._resting: dict[tuple[str, str], float] = {}  # host and account -> the end of its rate limit

    def of(self, url: str) -> GitHost | None:
        return next((host for host in self.all if origin(host.url) == origin(url)), None)

    async def token(self, repo: str) -> str | None:
        """The token for this repository, which must be sent to no other host."""
        if (host := self.of(repo)) is None:
            return None
        if host.app_id is not None and (token := await self._installation_token(host, repo)):
            return token
        token = read_secret(host.token_env, host.token_file)
        if token and not (token.isascii() and token.isprintable()):
            raise Invalid("bad_token", f"The token for {host.url} is not one line of ASCII. Copy it again.")
        return token

    def forget(self, repo: str) -> None:
        """Drops the repository's cached App token after a refusal, since the installation may have changed."""
        self._installed.pop(repo, None)

    async def api(self, repo: str, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """Calls `path` under the repository's own."""
        if (host := self.of(repo)) is None and origin(repo) != "https://github.com":
            raise Invalid("no_api", f"Pull requests need a GitHub API. Name the host of {repo} under [github].")
        url = f"{_api_url(host or GitHost())}/repos/{full_name(repo)}{path}"
        status, answer = await self._rest(method, url, await self.token(repo), body)
        if status == 401:
            self.forget(repo)
        return status, answer

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | IO[bytes] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Makes one HTTP request, and follows no redirect."""
        try:
            async with await self._outbound.request(
                method, URL(url, encoded=True), headers, body, ANSWER_SECONDS
            ) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise down(origin(url), explain(error)) from None

    async def call(
        self, method: str, url: str, headers: Mapping[str, str], body: object = None, account: str | None = None
    ) -> tuple[int, Any]:
        """One JSON call. A renamed repository redirects, which is followed on the same host only.

        GitHub may ban an account that calls on past its rate limit. The default `account` is the credential.
        """
        key, now = (origin(url), account or headers.get("Authorization", "")), time.monotonic()
        self._resting = {known: until for known, until in self._resting.items() if until > now}
        if key in self._resting:
            raise _limited(url, self._resting[key] - now)
        data = None if body is None else json.dumps(body).encode()
        for _ in range(3):
            async with self.request(method, url, headers, data) as response:
                content = await read_body(response, _LARGEST_JSON)
            target = str(response.url.join(URL(response.headers.get("Location", ""), encoded=True)))
            if response.status not in (301, 302, 307, 308) or origin(target) != origin(url):
                break
            url = target
        if (seconds := _rest_seconds(response, content)) is not None:
            self._resting[key] = time.monotonic() + min(seconds, 3600)
            raise _limited(url, seconds)
        if response.status >= 500 and response.status not in _LFS_QUOTAS:
            raise down(origin(url), f"status {response.status}")
        try:
            return response.status, json.loads(content)
        except ValueError:
            return response.status, {}

    async def _rest(
        self, method: str, url: str, token: str | None, body: object = None, account: str | None = None
    ) -> tuple[int, Any]:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        headers |= {"X-GitHub-Api-Version": _API_VERSION, "User-Agent": "sandboxd"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        if method == "GET":
            return await retrying()(self.call, method, url, headers, None, account)
        return await self.call(method, url, headers, body, account)

    async def _installation_token(self, host: GitHost, repo: str) -> str | None:
        def fresh() -> bool:
            return repo in self._installed and self._installed[repo][1] > time.time()

        if not fresh():
            async with self._minting:
                if not fresh():
                    self._installed[repo] = await self._mint(host, repo)
        return self._installed[repo][0]

    async def _mint(self, host: GitHost, repo: str) -> tuple[str | None, float]:
        """A token for this repository alone; None where the App is not installed."""
        api, name, proof = _api_url(host), full_name(repo), _app_proof(host)
        status, answer = await self._rest("GET", f"{api}/repos/{name}/installation", proof, account="app")
        if status == 404:
            return None, time.time() + 60
        if status == 200:
            url = f"{api}/app/installations/{answer['id']}/access_tokens"
            status, answer = await self._rest("POST", url, proof, {"repositories": [name.partition("/")[2]]}, "app")
        if status != 201:
            fix = "Check app_id, the App's key and the server's clock."
            if status == 422:  # The look-up follows a renamed repository, and the token's scope does not.
                fix = f"If {name} has been renamed, add the project again under its new name."
            raise Unavailable("github_app", f"{host.url} gave the App no token ({status} {said(answer)}). {fix}")
        return answer["token"], datetime.fromisoformat(answer["expires_at"]).timestamp() - 600

    async def close(self) -> None:
        await self._outbound.close()


def full_name(repo: str) -> str:
    return "/".join(repo.removesuffix(".git").split("/")[-2:])


def said(answer: Any) -> str:
    """The explanation in an API's refusal."""
    if not isinstance(answer, dict):
        return ""
    parts = [answer, *(answer.get("errors") or ())]
    return "; ".join(str(part["message"]) for part in parts if isinstance(part, dict) and part.get("message"))[:500]


def _api_url(host: GitHost) -> str:
    name = urlsplit(host.url).hostname or ""
    hosted = name == "github.com" or name.endswith(".ghe.com")
    return host.api_url or (f"https://api.{name}" if hosted else f"{host.url}/api/v3")


def _app_proof(host: GitHost) -> str:
    import jwt

    now = int(time.time())
    claims = {"iss": str(host.app_id), "iat": now - 60, "exp": now + 540}  # GitHub allows ten minutes
    try:
        return jwt.encode(claims, read_secret(host.app_key_env, host.app_key_file) or "", "RS256")
    except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
        raise Unavailable("github_app", f"The App's key for {host.url} is missing or is no RSA private key.") from None

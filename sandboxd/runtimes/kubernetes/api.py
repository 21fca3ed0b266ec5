"""Calls to the Kubernetes API, through the official client.

Objects are plain JSON: importing the client's typed models would add 130 MB to the server.
"""

import asyncio
import json
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import tenacity
import yaml
from kubernetes.aio import client, config

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.errors import Unavailable

Json = dict[str, Any]

_CALL_SECONDS = 15
_RETRY_SECONDS = 5
_PAGE = 200
# The client runs a kubeconfig's credential plugin only on loading, and such tokens last about a quarter of an hour.
_RELOAD_SECONDS = 300
_FRESH_SECONDS = 2


class ApiRefused(Unavailable):
    """The API server understood, and said no."""

    def __init__(self, answer: int, said: str) -> None:
        super().__init__("cluster_refused", f"Kubernetes refused: {said}")
        self.answer, self.said = answer, said


class Down(Unavailable):
    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__("engine_down", f"the Kubernetes API does not answer ({cause}); check the cluster")
        self.retry_after = retry_after


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return max(getattr(error, "retry_after", 0), tenacity.wait_random_exponential(multiplier=0.2, max=2)(state))


class KubernetesApi:
    def __init__(self, settings: KubernetesConfig) -> None:
        self._settings = settings
        self._client: Any = None
        self._loaded_at = 0.0
        self._loading = asyncio.Lock()

    # Every call may be repeated: names are fixed, so a second create is a conflict, and deletes name a uid.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(Down),
        stop=tenacity.stop_after_delay(_RETRY_SECONDS),
        wait=_pause,
        reraise=True,
    )
    async def call(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        """Make one API call. `path` is within the sandboxes' namespace, unless it starts with a slash."""
        async with self._request(method, path, body, query, _CALL_SECONDS) as response:
            answer: Json = await response.json()
            return answer

    async def get(self, path: str) -> Json | None:
        return await self._unless((404,), "GET", path)

    async def tail(self, path: str, size: int, **query: object) -> str:
        """The last `size` bytes of an answer in plain text, such as a container's log."""
        kept = b""
        async with self._request("GET", path, None, query, _CALL_SECONDS) as response:
            async for chunk in response.content.iter_any():
                kept = (kept + chunk)[-size:]
        return kept.decode(errors="replace")

    async def create(self, kind: str, body: Json) -> Json | None:
        """Create an object and return it, or None if it exists."""
        return await self._unless((409,), "POST", kind, body, fieldValidation="Strict")

    async def patch(self, path: str, body: Json) -> None:
        await self._unless((404,), "PATCH", path, body)

    async def delete(self, kind: str, found: Json) -> None:
        """Delete that very object, and not a later one with its name."""
        name, uid = found["metadata"]["name"], found["metadata"]["uid"]
        await self._unless((404, 409), "DELETE", f"{kind}/{name}", {"preconditions": {"uid": uid}})

    async def items(self, path: str, **query: object) -> AsyncIterator[Json]:
        while True:
            page = await self.call("GET", path, limit=_PAGE, **query)
            for item in page["items"]:
                yield item
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, seconds: int, **query: object) -> AsyncIterator[Json]:
        """Events until the server ends the watch after `seconds`. One that runs over has stalled, and raises Down."""
        query |= {"watch": "true", "timeoutSeconds": seconds, "allowWatchBookmarks": "true"}
        async with self._request("GET", path, None, query, seconds * 1.25 + 1) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiRefused(event["object"]["code"], event["object"]["message"])
                yield event

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _unless(
        self, harmless: tuple[int, ...], method: str, path: str, body: Json | None = None, **query: object
    ) -> Json | None:
        try:
            return await self.call(method, path, body, **query)
        except ApiRefused as refusal:
            # A quota's own bookkeeping also conflicts under load, and then nothing was made.
            if refusal.answer == 409 and "resourcequotas" in refusal.said:
                raise Unavailable("capacity", "quota: the namespace's quota is being updated") from None
            if refusal.answer in harmless:
                return None
            raise

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Json | None, query: dict[str, object], seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        api = await self._connect()
        began, loaded_at = time.monotonic(), self._loaded_at
        if not path.startswith("/"):
            path = f"/api/v1/namespaces/{self._settings.namespace}/{path}"
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        request = await api.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params=headers,
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = (await api.call_api(*request, _request_timeout=seconds)).response
            async with response:
                if response.status == 401 and began - loaded_at > _FRESH_SECONDS:
                    # A plugin may hand out a cached token that is near its end, so a refusal calls for a new one.
                    self._loaded_at = -math.inf
                    raise Down("401 Unauthorized")
                if not response.ok:
                    raise await _failure(response)
                yield response
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            raise Down(f"{api.configuration.host}: {str(error) or 'timed out'}") from error

    async def _connect(self) -> Any:
        async with self._loading:
            if self._client is None or time.monotonic() - self._loaded_at > _RELOAD_SECONDS:
                configuration = self._client.configuration if self._client else client.Configuration()
                # From 3.13 Python refuses a cluster's CA that has no key identifier, which kubectl accepts.
                configuration.disable_strict_ssl_verification = True
                await self._load(configuration)
                self._client, self._loaded_at = self._client or client.ApiClient(configuration), time.monotonic()
            return self._client

    async def _load(self, configuration: Any) -> None:
        path = self._settings.kubeconfig or os.environ.get("KUBECONFIG")
        try:
            if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
            else:
                file = os.path.expanduser(path or "~/.kube/config")
                load: Any = config.load_kube_config
                await load(file, self._settings.context, configuration, persist_config=False)
        except (config.ConfigException, OSError, yaml.YAMLError) as error:
            fix = "set kubernetes.kubeconfig, or run the server in a pod with its service account"
            raise Unavailable("engine_down", f"no credentials for Kubernetes ({error}); {fix}") from error


async def _failure(response: aiohttp.ClientResponse) -> Unavailable:
    said = (await response.text(errors="replace")).strip()
    with suppress(ValueError, KeyError, TypeError):  # a 429 or a proxy's page is not JSON
        said = json.loads(said)["message"]
    if response.status == 429 or response.status >= 500:
        after = response.headers.get("Retry-After", "")
        return Down(f"{response.status} {said[:300]}", min(int(after), _CALL_SECONDS) if after.isdigit() else 0)
    return ApiRefused(response.status, said)

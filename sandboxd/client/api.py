"""The REST API as calls: authentication, typed errors, safe retries, pages and event streams."""

from __future__ import annotations

import json
import os
import time

from sandboxd import errors
from sandboxd.client import discovery
from sandboxd.client.transport import NotSent, Transport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from http.client import HTTPResponse
    from typing import Any, Self

ANSWER_SECONDS = 300
FIRST_CONTACT_SECONDS = 1
"""A server that never answered is more likely off than restarting, so the caller hears of it quickly."""
SILENT_STREAM_SECONDS = 60


class Unreachable(errors.Unavailable):
    """The server did not answer, also after the retries that were safe."""


class Api:
    """Makes calls to one server's REST API.

    Paths are relative to `/v1`. Each `{}` in one takes the next of `parts`, escaped.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_seconds: float = 120, one_shot: bool = False
    ) -> None:
        self.url, self.token = discovery.find(url, token)
        self.retry_seconds = retry_seconds
        self._transport = Transport(self.url, one_shot=one_shot)
        self._contacted = False
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise errors.Invalid("token", "the token holds characters that no token has; copy it again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def get(self, path: str, *parts: str, **query: object) -> Any:
        return self.request("GET", path, *parts, query=query)

    def post(self, path: str, *parts: str, **body: object) -> Any:
        return self.request("POST", path, *parts, body=without_none(body))

    def request(
        self,
        method: str,
        path: str,
        *parts: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = False,
        timeout: float | None = ANSWER_SECONDS,
    ) -> Any:
        """Makes one JSON call. If it may have arrived, it is sent again only as a GET or a PUT, or if `repeatable`."""
        target = _target(path, parts, query)
        content = None if body is None else json.dumps(body).encode()
        fields = self._headers({"Content-Type": "application/json"} if content else {}, headers)
        answer = self._exchange(method, target, fields, content, timeout, repeatable or method in ("GET", "PUT"))
        try:
            return json.loads(answer) if answer else None
        except ValueError:
            raise errors.Problem("protocol", f"{self.url} does not answer as a sandboxd server") from None

    def download(self, path: str, *parts: str) -> bytes:
        """The whole body of a GET."""
        return self._exchange("GET", _target(path, parts, None), self._headers(), None, ANSWER_SECONDS, True)

    def _exchange(
        self,
        method: str,
        target: str,
        fields: dict[str, str],
        content: bytes | None,
        timeout: float | None,
        repeatable: bool,
    ) -> bytes:
        retries = _Retries(self)
        while True:
            try:
                status, answer = self._transport.exchange(method, target, fields, content, timeout)
                self._check(status, answer)
            except OSError as error:
                retries.pause(error, safe=repeatable)
            except errors.TooMany as error:
                retries.pause(error, safe=repeatable)
            else:
                return answer

    def pages(self, path: str, *parts: str, **query: object) -> Iterator[Any]:
        """Every item of a paged list. A page is fetched when the one before it has been used up."""
        while True:
            page = self.get(path, *parts, **query)
            yield from page["items"]
            if not page.get("next_cursor"):
                return
            query["cursor"] = page["next_cursor"]

    def open(
        self,
        method: str,
        path: str,
        *parts: str,
        query: Mapping[str, object] | None = None,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> HTTPResponse:
        """Streams a body up or down. The response is a binary file, to be closed; a refusal is raised."""
        target, fields = _target(path, parts, query), self._headers(headers)
        retries = _Retries(self)
        while True:
            try:
                response = self._transport.open(method, target, fields, body, timeout)
                if response.status >= 300:
                    with response:
                        self._check(response.status, response.read())
            except OSError as error:
                retries.pause(error, safe=method == "GET")
            else:
                self._contacted = True
                return response

    def batches(self, path: str, *parts: str, **query: object) -> Iterator[list[Any]]:
        """The JSON of server-sent events, in lists as they arrive. A cut stream resumes after its last event."""
        from http.client import HTTPException

        from sandboxd.client.sse import Decoder

        last_id = None
        retries = _Retries(self)
        while True:
            headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
            if last_id:
                query.pop("after", None)
            decoder = Decoder()
            with self.open("GET", path, *parts, query=query, headers=headers, timeout=SILENT_STREAM_SECONDS) as stream:
                try:
                    while chunk := stream.read1(2**18):
                        retries = _Retries(self)
                        if events := decoder.feed(chunk):
                            last_id = decoder.last_id
                            yield events
                except TimeoutError:
                    continue
                except (OSError, HTTPException) as error:
                    retries.pause(ConnectionError(f"the stream was cut: {error!r}"), safe=True)
                else:
                    if not decoder.reconnect:
                        return
                    time.sleep(0.1)

    def _headers(self, *more: Mapping[str, str] | None) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        for extra in more:
            headers.update(extra or {})
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise errors.Invalid("header", "an idempotency key or a traceparent must be printable ASCII")
        return headers

    def _check(self, status: int, answer: bytes) -> None:
        self._contacted = True
        if status < 300:
            return
        try:
            problem = json.loads(answer)
            code, message = str(problem.get("code", "error")), str(problem["detail"])
        except (ValueError, KeyError, AttributeError):
            if status in (502, 503, 504):
                raise ConnectionError(f"a proxy answered {status}") from None
            code, message = "protocol", f"{self.url} answered {status}: {answer[:200].decode(errors='replace')}"
        if status == 401 and not self.token:
            message = f"no token for {self.url}; set SANDBOXD_TOKEN or run `sandboxd login {self.url}`"
        kinds = {kind.status: kind for kind in errors.Problem.__subclasses__() if kind.__module__ == errors.__name__}
        raise kinds.get(status, errors.Problem)(code, message)


class _Retries:
    """The backoff of one call."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._first_failure: float | None = None
        self._delay = 0.05

    def pause(self, error: Exception, *, safe: bool) -> None:
        """Sleeps until the next attempt, or raises if there should be none."""
        api, unsent = self._api, isinstance(error, NotSent)
        api._contacted |= not unsent
        self._first_failure = self._first_failure or time.monotonic()
        patience = api.retry_seconds if api._contacted else min(api.retry_seconds, FIRST_CONTACT_SECONDS)
        if isinstance(error, errors.Problem):
            patience = min(patience, 5)
        if (safe or unsent) and time.monotonic() + self._delay < self._first_failure + patience:
            time.sleep(self._delay * (0.5 + os.urandom(1)[0] / 512))
            self._delay = min(self._delay * 2, 1)
        elif isinstance(error, errors.Problem):
            raise error
        elif unsent:
            fix = "run `sandboxd init` or `sandboxd serve`, or name yours with SANDBOXD_URL or `sandboxd login`"
            raise Unreachable("unreachable", f"no server answers at {api.url} ({error}); {fix}") from error
        else:
            doubt = "" if safe else "; the request may have taken effect"
            raise Unreachable("unreachable", f"lost the connection to {api.url} ({error}){doubt}") from error


def without_none(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _target(path: str, parts: tuple[str, ...], query: Mapping[str, object] | None) -> str:
    if not all(parts):
        raise errors.Invalid("empty_id", "an id or a name is empty")
    pairs = [f"{name}={_escape(value)}" for name, value in without_none(query or {}).items()]
    return "/v1" + path.format(*map(_escape, parts)) + ("?" + "&".join(pairs) if pairs else "")


def _escape(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if text.isascii() and text.replace("_", "").replace("-", "").replace(".", "").isalnum():
        return text
    from urllib.parse import quote

    return quote(text, safe="", errors="replace")

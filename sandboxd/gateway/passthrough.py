"""What may cross between a harness and an upstream: headers, and errors with no key in them."""

import json
import re
from collections.abc import Iterable, Mapping

from aiohttp import web

from sandboxd.errors import Problem
from sandboxd.rules.call_failures import refusal_text

# Anything else could choose another account, organization or route at the upstream.
_TO_UPSTREAM = re.compile(
    r"accept|user-agent|anthropic-(version|beta)|openai-beta|originator|http-referer|(session|thread)[-_]id"
    r"|x-(app|title|session-id|client-request-id)|x-(stainless|claude-code|codex|openai|openrouter)-.+"
)
_TO_HARNESS = re.compile(
    r"content-type|cache-control|retry-after(-ms)?|(x-)?request-id|openai-model|x-(should-retry|reasoning-included)"
    r"|(anthropic-ratelimit|x-ratelimit|x-codex)-.+"
)
# OpenAI and LiteLLM quote the two ends of a key that they refuse. A word is tried only from its start, or a long one,
# such as encrypted reasoning, would take quadratic time.
_KEY_LIKE = re.compile(rb"\bsk-[\w.*-]{4,}|(?<![\w-])[\w-]*+\*{4,}[\w-]*|\*{4,}[\w-]*")


def to_upstream(headers: Mapping[str, str]) -> dict[str, str]:
    passed: dict[str, str] = {}
    for name, value in headers.items():
        if _TO_UPSTREAM.fullmatch(name := name.lower()):
            passed[name] = f"{passed[name]},{value}" if name in passed else value
    return passed | {"content-type": "application/json", "accept-encoding": "identity"}


def to_harness(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if _TO_HARNESS.fullmatch(name.lower())}


def scrub(error: bytes, secrets: Iterable[str]) -> bytes:
    """An upstream's error without these secrets, or anything else that looks like a key."""
    return _KEY_LIKE.sub(b"[key]", without_secrets(error, secrets))


def without_secrets(text: bytes, secrets: Iterable[str]) -> bytes:
    for secret in secrets:
        secret = secret.removeprefix("Bearer ")
        if len(secret) >= 6:  # A shorter one is a placeholder, and would match ordinary words.
            for spelling in (secret, secret.replace("/", r"\/"), json.dumps(secret)[1:-1]):
                text = text.replace(spelling.encode(), b"[key]")
    return text


def error_reply(endpoint: str, status: int, code: str, message: str, *, retry: bool) -> web.Response:
    """An error of the gateway's own, in the shape of the API that was called."""
    kind = "api_error" if retry else "invalid_request_error"
    error = {"type": kind, "message": refusal_text(code, message)}
    body = {"type": "error", "error": error} if endpoint.startswith("messages") else {"error": error | {"code": code}}
    return web.json_response(body, status=status, headers={"x-should-retry": str(retry).lower()})


def refusal(endpoint: str, problem: Problem) -> web.Response:
    """The error reply for a refused call, with a status that the harness will not retry in vain.

    Codex retries any status but 400, which Claude Code answers by trying again without its beta features.
    """
    if problem.status == 503:
        return error_reply(endpoint, 503, problem.code, problem.message, retry=True)
    # Pi retries on any text with 500 or 429 in it, such as a sum of money, unless these words are there too.
    message = f"out of budget: {problem.message}" if problem.code == "budget" else problem.message
    final = 403 if endpoint.startswith("messages") else 400
    return error_reply(endpoint, 401 if problem.status == 401 else final, problem.code, message, retry=False)

"""What a model call may cost at most, and what it has probably used when its upstream has not said."""

from dataclasses import replace

from sandboxd.gateway.counted_input import Conversation
from sandboxd.gateway.model_request import Attempt, ModelRequest
from sandboxd.models.prices import UNKNOWN, Usage
from sandboxd.models.upstreams import Upstream

BYTES_PER_TOKEN = 4
TOKENS_PER_SECOND = 150
"""How fast a model is taken to write while its output is hidden."""

_PREAMBLE_TOKENS = 1000
"""What a vendor adds to a prompt, to explain its tools."""
_USUAL_IMAGE_TOKENS, _MOST_IMAGE_TOKENS = 1500, 12_000
_DOCUMENT_TOKENS = 1_000_000
"""A PDF's size says little about its tokens, so it may fill the context."""
_WEB_RESULT_TOKENS = 25_000


def likely_input(request: ModelRequest) -> int:
    contents = request.contents
    text = len(request.body) - (0 if contents.documents else contents.media_bytes)
    return -(-text // BYTES_PER_TOKEN) + contents.images * _USUAL_IMAGE_TOKENS


def most_input(request: ModelRequest, earlier: Conversation) -> int:
    contents = request.contents
    text = min(len(request.body) - contents.media_bytes, earlier.most_tokens(request.body))
    media = contents.images * _MOST_IMAGE_TOKENS + bool(contents.documents) * _DOCUMENT_TOKENS
    return _PREAMBLE_TOKENS + text + media


def likely_output(upstream: Upstream, request: ModelRequest, characters: int, unseen_seconds: float) -> int:
    seen = -(-characters // BYTES_PER_TOKEN)
    most = max_output(upstream, request.attempts[0]) * request.choices
    return min(seen + int(unseen_seconds * TOKENS_PER_SECOND) * request.choices, most)


def max_output(upstream: Upstream, attempt: Attempt) -> int:
    return attempt.max_output or upstream.max_output(attempt.model or "")


def search_fee(request: ModelRequest) -> float:
    """US dollars for one web search. OpenAI asks more for its preview on models that do not reason."""
    contents = request.contents
    preview = contents.searches_itself or any("preview" in str(tool["type"]) for tool in contents.web_tools)
    return 0.025 if preview and "gpt-4" in request.model else 0.01


def most_cost(upstream: Upstream, request: ModelRequest, input_tokens: int) -> float:
    """The most that a request can cost.

    It assumes that every model named reads it all with no cache, and writes up to its limit.
    """
    uses = request.web_uses
    tokens = input_tokens + uses * _WEB_RESULT_TOKENS
    # Anthropic bills the whole conversation again after each use of a web tool.
    rereads = uses if request.endpoint == "messages" else 0
    total = uses * search_fee(request)
    for attempt in request.attempts:
        price = upstream.price(attempt.model) if attempt.model else UNKNOWN
        plain = Usage(tokens, max_output(upstream, attempt) * request.choices, speed=attempt.speed, region="us")
        cached = replace(plain, cache_write=tokens, cache_write_1h=tokens * request.contents.long_cache)
        total += max(price.cost(plain), price.cost(cached)) * (1 + request.compacts)
        total += rereads * price.cost(replace(plain, output=0))
    return total


def most_cost_once_read(upstream: Upstream, request: ModelRequest, reported: Usage) -> float | None:
    """A closer figure, where the start of the reply has counted all the input, as Anthropic's own API does."""
    one_pass = len(request.attempts) == 1 and not request.web_uses and not request.compacts
    if upstream.name != "anthropic" or not reported.input or not one_pass:
        return None
    (attempt,) = request.attempts
    whole = replace(reported, output=max_output(upstream, attempt), speed=attempt.speed, region="us")
    return upstream.price(request.model).cost(whole)

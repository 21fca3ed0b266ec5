"""Why a model call failed, from its status and the provider's words. The gateway and the adapters share this."""

import re

_OUR_OWN = re.compile(r"\bsandboxd ([a-z_]+): ")
# Providers disagree on statuses (a spent quota is 400, 402, 403 or 429), so these words outrank the status.
_WORDS = {
    "rate_limit": r"insufficient.(quota|credits|funds)|credit balance|billing.error|usage.?limit|spend.?limit"
    r"|quota.exceeded|exceeded your (current )?quota|key limit exceeded|budget.(has been )?exceeded",
    "context": r"prompt.is.too.long|prompt.too.long|context.?(window|length|limit)|request.too.large(?! for)",
    "model_not_found": r"model.?not.?found|not a valid model|invalid model|unknown model|no endpoints found",
    "refusal": r"content.?(filter|policy)|usage policy|(cyber|bio).?policy|invalid.prompt|was flagged",
}
_STATUSES = {
    401: "auth",
    402: "rate_limit",
    403: "auth",
    404: "model_not_found",
    408: "outage",
    413: "context",
    429: "rate_limit",
    503: "overloaded",
    529: "overloaded",
}
# An error in the middle of a stream has no status.
_WORDS_WITHOUT_STATUS = {
    "auth": r"authenticat|unauthorized|(invalid|incorrect|no).(x.)?(api.)?key|not logged in|permission.(error|denied)",
    "rate_limit": r"rate.?limit|too many requests|throttl",
    "overloaded": r"overloaded|at capacity|high demand",
    "invalid_request": r"invalid.?request|bad.?request",
}


def classify(status: int | None, text: str) -> str:
    """The failure's reason. The gateway's own refusals name theirs: "sandboxd budget: ..."."""
    text = text[:8192]
    if ours := _OUR_OWN.search(text):
        return ours[1]
    if reason := _match(_WORDS, text):
        return reason
    if status is not None and status >= 400:
        return _STATUSES.get(status, "outage" if status >= 500 else "invalid_request")
    return _match(_WORDS_WITHOUT_STATUS, text) or "outage"


def _match(words: dict[str, str], text: str) -> str | None:
    return next((reason for reason, pattern in words.items() if re.search(pattern, text, re.IGNORECASE)), None)

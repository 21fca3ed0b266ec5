"""Why a model call failed, from its status and the provider's words. The gateway and the adapters share this."""

import re

_OURS = re.compile(r"\bsandboxd ([a-z_]+): ")
_STATUS = re.compile(r"(?:^|status(?: code)?\W{0,3}|HTTP |error\W{0,3})([45]\d\d)\b", re.I)
_USED_UP = re.compile(
    r"insufficient.(?:quota|credit|funds|balance)|credit balance|(?:more|out of|no) credits|billing.(?:error|hard|not)"
    r"|payment required|(?:usage|spend|spending).?limit|(?:key|daily|weekly|monthly) limit|hit your .{0,30}limit"
    r"|quota.(?:exceeded|reached|exhausted)|exceeded.{0,20}quota|exceeded.?budget|budget.(?:has been |was )?exceeded",
    re.I,
)
_THROTTLED = re.compile(r"rate.?limit|too many requests|throttl|resource.?exhausted|(?:tokens|requests) per min", re.I)
_OUTPUT_LIMIT = re.compile(r"reason: max_output_tokens|exceeded the \d+ output token maximum")  # Codex, Claude Code
_CONTEXT = re.compile(
    r"context.?(?:length|window|limit)|(?:prompt|input).(?:is.)?too.long|maximum context|request.too.large", re.I
)
_NO_MODEL = re.compile(
    r"model.?not.?found|(?:unknown|invalid|unsupported|no such) model(?! param)|not a valid model|no endpoints found"
    r"|model identifier is invalid|not_found_error|access to (?:the )?model|not allowed to access model"
    r"|\bmodel\b \S+ (?:does not exist|(?:was |is )?not (?:found|available))|issue with the selected model",
    re.I,
)
_REFUSAL = re.compile(
    r"content.?(?:filter|policy|management)|(?:usage|cyber|bio).?polic|moderation|was flagged|model refused"
    r"|invalid.prompt|misalignment.?polic|safety system"
    r"|request blocked: ",  # A guardrail at OpenRouter, under 403.
    re.I,
)
_OVERLOADED = re.compile(r"overload|at capacity|high demand|servers? (?:is |are )?(?:currently )?busy", re.I)
_BAD_KEY = re.compile(
    r"\b(?:invalid|incorrect|expired|missing|no).(?:x.)?api.?key|api.?key.{0,20}(?:invalid|not valid|expired)"
    r"|no.connected.db|no_db_connection",  # How LiteLLM without a database refuses a wrong key.
    re.I,
)
_AUTH = re.compile(r"authenticat|unauthori[sz]ed|permission.(?:error|denied)|not logged in|invalid.key", re.I)
_INVALID = re.compile(
    r"invalid.?request|bad.?request"
    # The codes for a bad image, which end a Responses stream with no status.
    r"|(?:invalid|unsupported|empty|download)_(?:base64_)?image|image_(?:file_)?(?:too_|not_found|parse|download)",
    re.I,
)


def refusal_text(code: str, message: str) -> str:
    """Word an error of the gateway's own, so that `classify` finds its code in a harness's report."""
    return f"sandboxd {code}: {message}"


def quoted_status(text: str) -> int | None:
    """The HTTP status that a harness's account of an error names, if any."""
    found = _STATUS.search(text[:8192])
    return int(found[1]) if found else None


def is_used_up(text: str) -> bool:
    """Whether a `rate_limit` is spent credit or quota, which does not come back within a minute."""
    text = text[:8192]
    return quoted_status(text) == 402 or bool(_USED_UP.search(text) and not re.search(r"per.?min", text, re.I))


def classify(status: int | None, text: str) -> str:
    """The reason for a failure.

    `text` is the error's body or a harness's account of it. `status` is None where there was none, as in the middle
    of a stream; one that the text quotes is then used.
    """
    text = text[:8192]
    if ours := _OURS.search(text):
        return ours[1]
    if status is None or status < 400:
        status = quoted_status(text)
    if status in (402, 429):
        return "overloaded" if _OVERLOADED.search(text) else "rate_limit"
    # These come under any status: a spent quota as 400, 401 or 403, and a proxy may wrap anything in 500.
    for pattern, reason in (
        (_OUTPUT_LIMIT, "output_limit"),
        (_USED_UP, "rate_limit"),
        (_THROTTLED, "rate_limit"),
        (_CONTEXT, "context"),
        (_NO_MODEL, "model_not_found"),
        (_OVERLOADED, "overloaded"),
    ):
        if pattern.search(text):
            return reason
    if status is not None and (status >= 500 or status == 408):
        return "overloaded" if status in (503, 529) else "outage"
    if _REFUSAL.search(text):
        return "refusal"
    if status in (401, 403, 407) or _BAD_KEY.search(text) or (status is None and _AUTH.search(text)):
        return "auth"
    if status is not None:
        return {404: "model_not_found", 413: "context"}.get(status, "invalid_request")
    return "invalid_request" if _INVALID.search(text) else "outage"

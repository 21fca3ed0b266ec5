"""Which failed model calls are tried again, for how long, and which move a turn to its pool's next entry.

This is the whole policy. The control plane and every adapter ask here.
"""

from sandboxd.rules.call_failures import is_used_up

FAILOVER = frozenset({"auth", "rate_limit", "overloaded", "outage", "model_not_found"})
"""The reasons that another entry of a pool may not share."""
TRANSIENT = frozenset({"rate_limit", "overloaded", "outage"})
"""The reasons that may pass by themselves."""

RETRIES = 6
"""How often one call is tried again: about half a minute in all, with `retry_delay`."""
FIRST_DELAY = 0.5
LONGEST_DELAY = 60
"""The longest `Retry-After` that is waited for, in seconds."""
CONTINUATIONS = 3
"""How often in a row a reply that met the output limit is continued."""

_RETRIES_BEFORE_FAILOVER = 2
_DELAY_BEFORE_FAILOVER = 2


def retry_delay(retry: int) -> float:
    """The seconds to wait before a call's retry with this number, counted from 1."""
    return FIRST_DELAY * 2.0 ** (retry - 1)


def should_retry(reason: str, detail: str, retry: int, delay: float, *, can_fail_over: bool) -> bool:
    """Whether a call's retry with this number is worth a wait of `delay` seconds."""
    if reason not in TRANSIENT or is_used_up(detail):
        return False
    if can_fail_over:
        return retry <= _RETRIES_BEFORE_FAILOVER and delay <= _DELAY_BEFORE_FAILOVER
    return retry <= RETRIES and delay <= LONGEST_DELAY

"""Identifiers, and how times are written."""

import hashlib
import os
import re
from datetime import UTC, datetime

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")


def new_id(prefix: str) -> str:
    """Make a random id that is also a legal name for a container, a pod and a git branch."""
    return f"{prefix}-{os.urandom(7).hex()}"


def span_id(thread_id: str, kind: str, key: object = "") -> str:
    """Derive a span's id from its thread, so that a restart or another replica continues the same trace."""
    return hashlib.blake2b(f"{thread_id}/{kind}/{key}".encode(errors="replace"), digest_size=8).hexdigest()


def caller_span(traceparent: str | None) -> tuple[str, str] | None:
    """The trace id and span id of a W3C `traceparent`. A malformed one counts as none."""
    found = _TRACEPARENT.fullmatch(traceparent or "")
    return (found[1], found[2]) if found else None


def timestamp(at: float) -> str:
    """Format a time as RFC 3339, in UTC."""
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

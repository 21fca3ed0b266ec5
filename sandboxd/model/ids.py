"""Identifiers, and how times are written."""

import hashlib
import os
from datetime import UTC, datetime


def new_id(prefix: str) -> str:
    """An id that is also a legal name for a container, a pod and a git branch."""
    return f"{prefix}-{os.urandom(7).hex()}"


def span_id(thread_id: str, kind: str, key: object = "") -> str:
    """Span ids are derived, so that a restart or another replica continues the same trace."""
    return hashlib.blake2b(f"{thread_id}/{kind}/{key}".encode(errors="replace"), digest_size=8).hexdigest()


def timestamp(at: float) -> str:
    """RFC 3339, in UTC."""
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

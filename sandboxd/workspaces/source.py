"""`Source`, for `publish/pull_request.py`."""

from sandboxd.rules.sandboxes.source import Source

__all__ = ["Source"]

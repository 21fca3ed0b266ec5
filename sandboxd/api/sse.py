"""Server-sent events. Each stream reads the store at its own pace, so a slow reader holds up nobody."""

from collections.abc import AsyncIterator

from starlette.responses import StreamingResponse

HEARTBEAT_SECONDS = 15
HEARTBEAT = ": still here\n\n"
RECONNECT = "retry: 100\n\n"
"""The last thing that a draining server sends: the stream is not over, and goes on from another connection."""


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, content: AsyncIterator[str], status_code: int = 200) -> None:
        super().__init__(content, status_code, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"})

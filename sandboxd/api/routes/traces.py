"""A subtree's trace."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from sandboxd.api.deps import SeenThread, ThePlane
from sandboxd.control.observe import traces
from sandboxd.control.views import View
from sandboxd.rules.ids import timestamp
from sandboxd.store.base import Tx
from sandboxd.telemetry.spans import Attributes, Kind

router = APIRouter()


class SpanView(View):
    name: str
    kind: Kind
    trace_id: str
    span_id: str
    parent_span_id: str | None
    links: list[str]
    """The spans of the children's turns whose notices this turn took."""
    attributes: Attributes
    thread_id: str
    seq: int
    """With `thread_id`, its place in the transcript."""
    title: str
    """Its thread's."""
    depth: int
    start: str
    offset: float
    """Seconds since the first span began."""
    duration: float
    """Seconds; so far, if it is running."""
    running: bool
    error: str | None
    detail: str | None
    cost_usd: float
    """Its own and that of everything under it."""


class TraceView(View):
    trace_id: str
    url: str | None
    """The trace in the team's own backend (`telemetry.trace_url`)."""
    duration: float
    cost_usd: float
    omitted: int
    """Model and tool calls past `limit`. Their cost still counts."""
    spans: list[SpanView]
    """Depth first, children in the order that they began."""


def _span_view(row: traces.Placed) -> SpanView:
    # Each model keeps only the fields that it declares.
    return SpanView(**{**vars(row.span), **vars(row), "start": timestamp(row.span.start)}, running=row.span.end is None)


@router.get("/threads/{id}/trace", response_model=TraceView)
async def get_trace(
    plane: ThePlane,
    grant: SeenThread,
    limit: Annotated[int, Query(ge=0, le=50_000, description="The most model and tool calls; the latest.")] = 2000,
) -> Response:
    """The spans of the thread and its descendants, running ones included."""
    template = plane.config.telemetry.trace_url

    def render(tx: Tx) -> str:
        """Read the trace and encode it, both off the event loop, since a large one takes a while."""
        trace = traces.trace(tx, grant, limit)
        return TraceView(
            trace_id=trace.trace_id,
            url=template and template.replace("{trace_id}", trace.trace_id),
            duration=max(row.offset + row.duration for row in trace.spans),
            cost_usd=trace.spans[0].cost_usd,
            omitted=trace.omitted,
            spans=[_span_view(row) for row in trace.spans],
        ).model_dump_json()

    return Response(await plane.store.read(render), media_type="application/json")

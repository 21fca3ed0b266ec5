"""Spend, the ranking of live trees, and Prometheus metrics."""

from datetime import date

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from sandboxd.api.deps import Limit, ThePlane, Who
from sandboxd.control.requests import Line
from sandboxd.control.spend import usage
from sandboxd.control.spend.usage import LiveTree, UsageReport
from sandboxd.control.views import Items

router = APIRouter()
root_router = APIRouter()


@router.get("/usage")
async def sum_usage(
    plane: ThePlane,
    who: Who,
    by: usage.Grouping = "day",
    since: date | None = None,
    until: date | None = None,
    user: Line | None = None,
    project: Line | None = None,
    limit: Limit = 100,
) -> UsageReport:
    """Days are UTC, and both ends count; the default is the last 30. `total` also counts rows past `limit`."""
    return await plane.store.read(
        usage.report, who, by, since=since, until=until, user=user, project=project, limit=limit
    )


@router.get("/top")
async def top(plane: ThePlane, who: Who, limit: Limit = 20) -> Items[LiveTree]:
    """Live trees, ranked by what they spent in the last ten minutes."""
    return Items(items=await plane.store.read(usage.top, who, limit))


@root_router.get("/metrics")
async def metrics(plane: ThePlane, who: Who) -> Response:
    levels = await plane.store.read(usage.levels, who)
    return Response(plane.metrics.render(levels), media_type=CONTENT_TYPE_PLAIN_0_0_4)

"""An index of the log's `model.call` events, written in their transaction, for sums across threads."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Table, Text

from sandboxd.store.tables import Id, Json, Serial, metadata, required

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

recent_spend = Table(
    "recent_spend",
    metadata,
    Column("id", Serial, primary_key=True),
    required("at", Double),
    required("root_id", Id),
    required("cost_usd", Double),
    Index("recent_spend_by_age", "at"),
)

daily_spend = Table(
    "daily_spend",
    metadata,
    Column("day", Text, primary_key=True),
    Column("root_id", Id, primary_key=True),
    Column("project_id", Id, primary_key=True),  # Empty without a project.
    Column("model", Text, primary_key=True),
    required("user", Id),
    required("calls", BigInteger),
    *(required(name, BigInteger) for name in TOKENS),
    required("cost_usd", Double),
    required("estimated", Boolean),
    Index("daily_spend_by_root", "root_id"),
)

# Model calls in flight, each with what its record would be if it ended now.
open_calls = Table(
    "open_calls",
    metadata,
    Column("id", Id, primary_key=True),
    required("replica", Id),
    required("caller", Json),
    required("call", Json),
    # Its reservation: the most that it may cost, and whose budgets and quotas that counts against.
    Column("reserved_usd", Double, nullable=False, server_default="0"),
    *(Column(name, Id) for name in ("root_id", "user", "project_id")),
    Column("lineage", Json),
    # When `call` was charged because the replica seemed dead. The row stays, in case that replica has more to report.
    Column("abandoned_at", Double),
    Index("open_calls_by_root", "root_id"),
)

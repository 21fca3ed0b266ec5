"""Threads, their turns, their log and the messages on their way to them."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text, false

from sandboxd.store.tables import Id, Json, metadata, only_where, required

LIVE = "status <> 'archived'"
ACTIVE = "status IN ('queued', 'running')"
NOT_OUTPUT = "type <> 'output'"

threads = Table(
    "threads",
    metadata,
    Column("id", Id, primary_key=True),
    *(required(name, Id) for name in ("root_id", "user")),
    *(Column(name, Id) for name in ("parent_id", "project_id", "sandbox_id")),
    *(required(name, Text) for name in ("provider", "trace_id", "run", "status")),
    *(
        Column(name, Text)
        for name in ("parent_span_id", "where", "cwd", "slug", "key", "model", "thinking", "agent", "reason", "waiting")
    ),
    *(required(name, Json) for name in ("title", "pinned", "pool", "holds", "tried", "causes", "warned")),
    *(Column(name, Json) for name in ("delegates", "mcp", "detail", "question")),
    *(
        required(name, Boolean)
        for name in ("leaf", "read_only", "side", "done", "halted", "estimated", "self_reported")
    ),
    *(Column(name, Boolean, nullable=False, server_default=false()) for name in ("restricted", "delegated")),
    *(Column(name, Text) for name in ("check", "answer_schema", "verdict")),
    *(Column(name, Json) for name in ("held_answer", "change")),
    Column("best_of", Id),
    *(Column(name, Boolean, nullable=False, server_default=false()) for name in ("checking", "compared")),
    *(Column(name, Integer, nullable=False, server_default="0") for name in ("repairs", "repairs_used")),
    *(required(name, Integer) for name in ("depth", "unread", "turn", "attempt", "turns_taken")),
    *(required(name, BigInteger) for name in ("turn_seq", "last_seq", "log_bytes")),
    *(required(f"{kind}_tokens", BigInteger) for kind in ("input", "output", "cache_read", "cache_write")),
    *(required(name, Double) for name in ("created_at", "updated_at", "turn_at")),
    *(required(name, Double) for name in ("cost_usd", "tree_cost_usd", "cost_mark")),
    *(Column(name, Double) for name in ("wake_at", "started_at", "budget_usd", "timeout", "deadline")),
    Index("threads_by_age", "created_at"),
    Index("threads_by_root", "root_id", "created_at"),
    Index("threads_by_parent", "parent_id", "created_at"),
    Index("threads_by_user", "user", "created_at"),
    Index("threads_by_project", "project_id", "created_at"),
    Index("threads_by_status", "status", "created_at"),
    Index("threads_by_run", "run"),
    Index("threads_by_sandbox", "sandbox_id", "created_at"),
    Index("live_threads_by_age", "created_at", **only_where(LIVE)),
    Index("live_threads_by_root", "root_id", "created_at", **only_where(LIVE)),
    Index("live_threads_by_parent", "parent_id", "created_at", **only_where(LIVE)),
    Index("live_threads_by_sandbox", "sandbox_id", "status", **only_where(LIVE)),
    Index("threads_by_key", "user", "key", unique=True, **only_where("key IS NOT NULL")),
    Index("threads_by_wake", "wake_at", **only_where("wake_at IS NOT NULL")),
)

turns = Table(
    "turns",
    metadata,
    Column("thread_id", Id, primary_key=True),
    Column("number", Integer, primary_key=True),
    required("status", Text),
    Column("reason", Text),
    Column("detail", Json),
    required("provider", Text),
    Column("model", Text),
    required("first_seq", BigInteger),
    required("last_seq", BigInteger),
    required("queued_at", Double),
    required("settled_at", Double),
    Column("answer", Json),
)

events = Table(
    "events",
    metadata,
    Column("thread_id", Id, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    required("type", Text),
    required("turn", Integer),
    required("line", Text),  # The event as clients get it: one line of ASCII JSON.
    Index("events_by_type", "thread_id", "type", "seq", **only_where(NOT_OUTPUT)),
)

messages = Table(
    "messages",
    metadata,
    Column("thread_id", Id, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    required("root_id", Id),
    required("kind", Text),
    required("state", Text),
    Column("sender_id", Id),
    Column("sender_turn", Integer),
    Index("messages_by_root", "root_id", "state"),
    Index("messages_by_sender", "sender_id"),
)

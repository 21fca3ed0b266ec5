"""Users and what they may do, quotas and pauses, project secrets, and the audit log."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Table, Text, false

from sandboxd.store.tables import Id, Json, metadata, required

users = Table(
    "users",
    metadata,
    Column("id", Id, primary_key=True),
    required("created_at", Double),
    required("role", Text),
    *(required(name, Boolean) for name in ("reads_transcripts", "disabled")),
    Column("identity", Id, unique=True),
    Column("token_generation", Integer, nullable=False, server_default="0"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Id, primary_key=True),
    required("user", Id),
    Column("digest", Id, nullable=False, unique=True),
    required("label", Text),
    *(required(name, Double) for name in ("created_at", "expires_at")),
    Column("made_by", Id),
    Index("tokens_by_user", "user", "created_at"),
    Index("tokens_by_maker", "made_by"),
)

members = Table(
    "members",
    metadata,
    Column("user", Id, primary_key=True),
    Column("project_id", Id, primary_key=True),
    required("by_group", Boolean),  # The next sign-in may take such a membership away.
)

quotas = Table(
    "quotas",
    metadata,
    Column("scope", Id, primary_key=True),
    Column("sandboxes", Integer),
    Column("monthly_usd", Double),
    Column("paused_at", Double),
    Column("paused_by", Id),
    Column("month", Text),
    Column("spent_usd", Double),  # In `month`.
    Column("storage_bytes", BigInteger),
    Column("stored_bytes", BigInteger),  # As last measured.
)

secrets = Table(
    "secrets",
    metadata,
    Column("project_id", Id, primary_key=True),
    Column("name", Id, primary_key=True),
    required("sealed", Text),
    Column("setup_only", Boolean, nullable=False, server_default=false()),
    required("updated_at", Double),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    required("created_at", Double),
    required("user", Id),
    *(Column(name, Id) for name in ("thread_id", "token_id", "target")),
    *(required(name, Text) for name in ("action", "request")),
    Column("status", Integer),
    Column("address", Text),
    required("facts", Json),
    Index("audit_by_age", "created_at"),
    Index("audit_by_user", "user", "created_at"),
    Index("audit_by_target", "target", "created_at"),
    Index("audit_by_action", "action", "created_at"),
)

"""Settings, large values, and the bookkeeping that makes retries and exports exact."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, Table, Text

from sandboxd.store.tables import Id, Json, Serial, metadata, required

settings = Table(
    "settings",
    metadata,
    Column("scope", Id, primary_key=True),
    Column("key", Id, primary_key=True),
    required("value", Json),
)

blobs = Table(
    "blobs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("user", Id),
    Column("expires_at", Double),
    Column("size", BigInteger),
    Index("blobs_by_expiry", "expires_at"),
    Index("blobs_by_user", "user"),
)

blob_parts = Table(
    "blob_parts",
    metadata,
    Column("blob_id", Id, primary_key=True),
    Column("number", Integer, primary_key=True),
    required("data", LargeBinary),
)

requests = Table(
    "requests",
    metadata,
    Column("key", Id, primary_key=True),
    required("fingerprint", Text),
    Column("result", Json),
    required("at", Double),
    Index("requests_by_age", "at"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Serial, primary_key=True),
    required("consumer", Text),
    required("thread_id", Id),
    required("seq", BigInteger),
    required("attempts", Integer),
    required("due_at", Double),
    Index("outbox_by_due", "consumer", "due_at"),
)

"""What each turn left behind, and the stored pieces from which that is rebuilt."""

from sqlalchemy import Boolean, Column, Double, Index, Integer, Table, Text

from sandboxd.store.tables import Id, Json, metadata, required

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("thread_id", Id, primary_key=True),
    Column("turn", Integer, primary_key=True),
    required("sandbox_id", Id),
    required("at", Double),
    required("provider", Text),
    *(Column(name, Id) for name in ("start", "files", "conversation")),
    required("beside", Json),
    Index("checkpoints_by_sandbox", "sandbox_id", "at"),
)

checkpoint_pieces = Table(
    "checkpoint_pieces",
    metadata,
    Column("sandbox_id", Id, primary_key=True),
    Column("id", Id, primary_key=True),
    *(required(name, Id) for name in ("parent", "thread_id", "blob_id")),
    required("content", Text),
    required("superseded", Boolean),
)

"""The uncommitted files that sandboxes started with, and which of them may be published."""

from sqlalchemy import Boolean, Column, Table

from sandboxd.store.tables import Id, Json, metadata, required

carried_work = Table(
    "carried_work",
    metadata,
    Column("sandbox_id", Id, primary_key=True),
    Column("from_sandbox_id", Id),  # That of the parent whose work it was.
    required("personal", Boolean),
    Column("files", Json),  # Null for a sandbox from before this table, until its work has been read.
    required("approved", Json),
)

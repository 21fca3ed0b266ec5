"""The files that came with a thread's messages, and the images that its tools returned."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Table, Text

from sandboxd.store.tables import Id, metadata, required

attachments = Table(
    "attachments",
    metadata,
    Column("id", Id, primary_key=True),  # That of its blob, which a thread shares with its forks.
    Column("thread_id", Id, primary_key=True),
    required("seq", BigInteger),  # The event that names it, or 0 if a fork has it from its origin.
    required("from_tool", Boolean),
    *(required(name, Text) for name in ("name", "media_type")),
    required("size", BigInteger),
    Index("attachments_by_thread", "thread_id", "seq"),
)

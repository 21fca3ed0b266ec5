"""Browser sessions, and the tickets that start them."""

from sqlalchemy import Column, Double, Index, Table, Text

from sandboxd.store.tables import Id, metadata, required

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Id, primary_key=True),
    required("sealed", Text),
    required("expires_at", Double),
    Index("sessions_by_expiry", "expires_at"),
)

"""Prepared environments."""

from sqlalchemy import Boolean, Column, Double, Index, Table, Text

from sandboxd.store.tables import Id, Json, metadata, required

environments = Table(
    "environments",
    metadata,
    Column("id", Id, primary_key=True),
    *(required(name, Id) for name in ("project_id", "builder")),
    *(required(name, Text) for name in ("recipe", "inputs", "commit", "ref", "state")),
    *(required(name, Boolean) for name in ("on_trunk", "restricted")),
    *(required(name, Double) for name in ("created_at", "based_at", "used_at")),
    Column("reason", Text),
    Column("blob", Id),
    Column("detail", Json),
    Column("log", Json),
    Index("environments_by_project", "project_id"),
)

"""The words of each thread, under the database's own full-text index."""

from sqlalchemy import DDL, BigInteger, Column, Table, Text, event

from sandboxd.store.tables import Id, Serial, metadata, required

search_documents = Table(
    "search_documents",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("thread_id", Id, nullable=False, unique=True),
    required("seq", BigInteger),  # How far the log has been read.
    required("terms", Text),  # Each once, with a space on both sides.
)

unindexed = Table("unindexed", metadata, Column("thread_id", Id, primary_key=True), required("seq", BigInteger))
"""The threads whose document lacks something up to that event."""

INDEX = "search_index"
"""SQLAlchemy cannot describe this index. On SQLite it is a virtual table, whose name starts those of its parts."""
_ADD = f"INSERT INTO {INDEX} (rowid, terms) VALUES (new.id, new.terms);"
_REMOVE = f"INSERT INTO {INDEX} ({INDEX}, rowid, terms) VALUES ('delete', old.id, old.terms);"
_STATEMENTS = {
    "sqlite": [
        f"CREATE VIRTUAL TABLE {INDEX} USING fts5(terms, content='', detail=none, tokenize=ascii)",
        f"CREATE TRIGGER {INDEX}_insert AFTER INSERT ON search_documents BEGIN {_ADD} END",
        f"CREATE TRIGGER {INDEX}_update AFTER UPDATE ON search_documents BEGIN {_REMOVE} {_ADD} END",
        f"CREATE TRIGGER {INDEX}_delete AFTER DELETE ON search_documents BEGIN {_REMOVE} END",
    ],
    "postgresql": [
        f"CREATE INDEX {INDEX} ON search_documents USING gin (array_to_tsvector(string_to_array(btrim(terms), ' ')))"
    ],
}
for dialect, statements in _STATEMENTS.items():
    for statement in statements:
        event.listen(search_documents, "after_create", DDL(statement).execute_if(dialect=dialect))  # type: ignore[no-untyped-call]
event.listen(search_documents, "after_drop", DDL(f"DROP TABLE {INDEX}").execute_if(dialect="sqlite"))  # type: ignore[no-untyped-call]


def is_declared(name: str | None, *_: object) -> bool:
    """Whether Alembic should compare the table or index of this name."""
    return not (name or "").startswith(INDEX)

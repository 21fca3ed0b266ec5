"""Add checks, best-of and search."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "search_documents",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("thread_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("terms", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("thread_id"),
    )
    op.create_table(
        "unindexed",
        sa.Column("thread_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("thread_id"),
    )
    with op.batch_alter_table("projects", schema=None) as batch_op:
        batch_op.add_column(sa.Column("check", sa.Text(), nullable=True))

    with op.batch_alter_table("threads", schema=None) as batch_op:
        batch_op.add_column(sa.Column("delegated", sa.Boolean(), server_default=sa.false(), nullable=False))
        batch_op.add_column(sa.Column("check", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("answer_schema", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("verdict", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("change", sa.JSON(none_as_null=True), nullable=True))
        batch_op.add_column(sa.Column("held_answer", sa.JSON(none_as_null=True), nullable=True))
        batch_op.add_column(
            sa.Column("best_of", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True)
        )
        batch_op.add_column(sa.Column("checking", sa.Boolean(), server_default=sa.false(), nullable=False))
        batch_op.add_column(sa.Column("compared", sa.Boolean(), server_default=sa.false(), nullable=False))
        batch_op.add_column(sa.Column("repairs", sa.Integer(), server_default="0", nullable=False))
        batch_op.add_column(sa.Column("repairs_used", sa.Integer(), server_default="0", nullable=False))

    if op.get_bind().dialect.name == "sqlite":
        add = "INSERT INTO search_index (rowid, terms) VALUES (new.id, new.terms);"
        remove = "INSERT INTO search_index (search_index, rowid, terms) VALUES ('delete', old.id, old.terms);"
        op.execute("CREATE VIRTUAL TABLE search_index USING fts5(terms, content='', detail=none, tokenize=ascii)")
        op.execute(f"CREATE TRIGGER search_index_insert AFTER INSERT ON search_documents BEGIN {add} END")
        op.execute(f"CREATE TRIGGER search_index_update AFTER UPDATE ON search_documents BEGIN {remove} {add} END")
        op.execute(f"CREATE TRIGGER search_index_delete AFTER DELETE ON search_documents BEGIN {remove} END")
    else:
        terms = "array_to_tsvector(string_to_array(btrim(terms), ' '))"
        op.execute(f"CREATE INDEX search_index ON search_documents USING gin ({terms})")
    op.execute("INSERT INTO unindexed SELECT id, last_seq FROM threads")

"""Store git objects and count storage."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "git_objects",
        sa.Column("project_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("name", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("blob_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("tips", sa.JSON(none_as_null=True), nullable=True),
        sa.PrimaryKeyConstraint("project_id", "name"),
    )
    op.create_table(
        "log_sizes",
        sa.Column("thread_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("user", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("thread_id"),
    )
    with op.batch_alter_table("log_sizes", schema=None) as batch_op:
        batch_op.create_index("log_sizes_by_user", ["user"], unique=False)

    op.create_table(
        "snapshot_bases",
        sa.Column("blob_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("project_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("bases", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("blob_id"),
    )
    with op.batch_alter_table("snapshot_bases", schema=None) as batch_op:
        batch_op.create_index("snapshot_bases_by_project", ["project_id"], unique=False)

    op.create_table(
        "volume_sizes",
        sa.Column("sandbox_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("sandbox_id"),
    )
    with op.batch_alter_table("blobs", schema=None) as batch_op:
        batch_op.add_column(sa.Column("size", sa.BigInteger(), nullable=True))
        batch_op.create_index("blobs_by_user", ["user"], unique=False)

    with op.batch_alter_table("quotas", schema=None) as batch_op:
        batch_op.add_column(sa.Column("storage_bytes", sa.BigInteger(), nullable=True))
        batch_op.add_column(sa.Column("stored_bytes", sa.BigInteger(), nullable=True))

    op.execute("UPDATE blobs SET size = (SELECT sum(length(data)) FROM blob_parts WHERE blob_id = blobs.id)")

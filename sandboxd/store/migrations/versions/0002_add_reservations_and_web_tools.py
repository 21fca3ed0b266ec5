"""Add reservations to open calls, and web tools to projects."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("open_calls", schema=None) as batch_op:
        batch_op.add_column(sa.Column("reserved_usd", sa.Double(), server_default="0", nullable=False))
        batch_op.add_column(
            sa.Column("root_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True)
        )
        batch_op.add_column(
            sa.Column("user", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True)
        )
        batch_op.add_column(
            sa.Column("project_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True)
        )
        batch_op.add_column(sa.Column("lineage", sa.JSON(none_as_null=True), nullable=True))
        batch_op.create_index("open_calls_by_root", ["root_id"], unique=False)

    with op.batch_alter_table("projects", schema=None) as batch_op:
        batch_op.add_column(sa.Column("web_tools", sa.Boolean(), server_default=sa.false(), nullable=False))

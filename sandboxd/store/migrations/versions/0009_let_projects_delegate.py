"""Let a project name others to which its threads may delegate."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    with op.batch_alter_table("projects", schema=None) as batch_op:
        batch_op.add_column(sa.Column("delegates_to", sa.JSON(none_as_null=True), server_default="[]", nullable=False))

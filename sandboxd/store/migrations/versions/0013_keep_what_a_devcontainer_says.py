"""Keep what a project's devcontainer.json says, and the image that was built from it."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    with op.batch_alter_table("projects", schema=None) as batch_op:
        batch_op.add_column(sa.Column("devcontainer_file", sa.JSON(none_as_null=True), nullable=True))
        batch_op.add_column(sa.Column("devcontainer_basis", sa.Text(), nullable=True))
        batch_op.add_column(sa.Column("built_image", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("sandboxes", sa.Column("anonymous_image", sa.Boolean(), server_default=sa.false(), nullable=False))

"""Record carried work, and have projects adopt their submodules."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "carried_work",
        sa.Column("sandbox_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("from_sandbox_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True),
        sa.Column("personal", sa.Boolean(), nullable=False),
        sa.Column("files", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("approved", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("sandbox_id"),
    )
    with op.batch_alter_table("projects", schema=None) as batch_op:
        batch_op.add_column(sa.Column("adopts_submodules", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.execute(sa.text("UPDATE projects SET adopts_submodules = :yes").bindparams(yes=True))
    # What these sandboxes were carried is read from their work when it is first needed.
    sandboxes = sa.table("sandboxes", sa.column("id"), sa.column("used", sa.Boolean()), sa.column("project_id"))
    started = sa.select(sandboxes.c.id, sa.true(), sa.literal_column("'[]'", sa.Text()))
    carried = sa.table("carried_work", sa.column("sandbox_id"), sa.column("personal"), sa.column("approved"))
    op.execute(
        carried.insert().from_select(
            list(carried.c), started.where(sandboxes.c.used, sandboxes.c.project_id.is_not(None))
        )
    )

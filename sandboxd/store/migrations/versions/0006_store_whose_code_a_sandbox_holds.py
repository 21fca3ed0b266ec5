"""Store whose code a sandbox holds."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

sandboxes = sa.table(
    "sandboxes",
    *map(sa.column, ("id", "user", "kind", "state")),
    sa.column("source", sa.JSON),
    sa.column("restricted", sa.Boolean),
    sa.column("touched", sa.Boolean),
)
threads = sa.table("threads", *map(sa.column, ("id", "parent_id", "sandbox_id")), sa.column("restricted", sa.Boolean))


def upgrade() -> None:
    op.create_table(
        "pushed_commits",
        sa.Column("sha", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("branch", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("restricted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("sha", "branch"),
    )
    with op.batch_alter_table("pushed_commits", schema=None) as batch_op:
        batch_op.create_index("pushed_commits_by_branch", ["branch"], unique=False)

    with op.batch_alter_table("sandboxes", schema=None) as batch_op:
        batch_op.add_column(sa.Column("restricted", sa.Boolean(), server_default=sa.false(), nullable=False))
        batch_op.add_column(sa.Column("touched", sa.Boolean(), server_default=sa.false(), nullable=False))

    with op.batch_alter_table("secrets", schema=None) as batch_op:
        batch_op.add_column(sa.Column("setup_only", sa.Boolean(), server_default=sa.false(), nullable=False))

    with op.batch_alter_table("threads", schema=None) as batch_op:
        batch_op.add_column(sa.Column("restricted", sa.Boolean(), server_default=sa.false(), nullable=False))

    may_have_a_volume = (sandboxes.c.user.is_not(None), sandboxes.c.state != "removed")
    op.execute(sandboxes.update().where(*may_have_a_volume).values(touched=True))
    _restrict_outside_pull_requests(op.get_bind())


def _restrict_outside_pull_requests(connection: sa.Connection) -> None:
    """Only a pull request of the repository's own was stored with a branch other than its base."""
    for id, source in connection.execute(sa.select(sandboxes.c.id, sandboxes.c.source)).all():
        if source and source.get("pr") and source.get("branch") == source.get("pr_base"):
            connection.execute(sandboxes.update().where(sandboxes.c.id == id).values(restricted=True))

    marked = threads.alias()
    parents = sa.select(marked.c.id).where(marked.c.restricted)
    homes = sa.select(threads.c.sandbox_id).where(threads.c.restricted)
    places = sa.select(sandboxes.c.id).where(sandboxes.c.restricted)
    heirs = sa.or_(threads.c.parent_id.in_(parents), threads.c.sandbox_id.in_(places))
    while connection.execute(threads.update().where(~threads.c.restricted, heirs).values(restricted=True)).rowcount:
        theirs = (sandboxes.c.id.in_(homes), sandboxes.c.kind == "cloud")
        connection.execute(sandboxes.update().where(*theirs).values(restricted=True))

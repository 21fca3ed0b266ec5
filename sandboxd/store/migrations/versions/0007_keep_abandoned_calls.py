"""Keep abandoned calls."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    with op.batch_alter_table("open_calls", schema=None) as batch_op:
        batch_op.add_column(sa.Column("abandoned_at", sa.Double(), nullable=True))

"""Revoke what a token made."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

audit = sa.table("audit", *map(sa.column, ("created_at", "action", "status", "target", "token_id", "address")))
tokens = sa.table("tokens", sa.column("id"), sa.column("made_by"))
sandboxes = sa.table("sandboxes", sa.column("id"), sa.column("kind"), sa.column("host", sa.JSON))
threads = sa.table("threads", sa.column("sandbox_id"), sa.column("status"))


def upgrade() -> None:
    with op.batch_alter_table("tokens", schema=None) as batch_op:
        batch_op.add_column(
            sa.Column("made_by", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True)
        )
        batch_op.create_index("tokens_by_maker", ["made_by"], unique=False)

    with op.batch_alter_table("users", schema=None) as batch_op:
        batch_op.add_column(sa.Column("token_generation", sa.Integer(), server_default="0", nullable=False))
    _find_makers()
    _find_joins()


def _find_makers() -> None:
    """The audit log knows which token made which. A maker that has gone is replaced by its own maker."""
    connection = op.get_bind()
    made = sa.select(audit.c.target, audit.c.token_id).where(audit.c.action == "create_token", audit.c.status == 201)
    makers = {row.target: row.token_id for row in connection.execute(made)}
    present = set(connection.execute(sa.select(tokens.c.id)).scalars())
    for token_id in present:
        maker = makers.get(token_id)
        while maker and maker not in present:
            maker = makers.get(maker)
        if maker:
            connection.execute(tokens.update().where(tokens.c.id == token_id).values(made_by=maker))


def _find_joins() -> None:
    """It also knows with which token each machine joined, and from where.

    A machine's credential can be worked out from the database as it was. One that is in a turn may use it for
    another day, from that address.
    """
    connection = op.get_bind()
    joins = audit.select().where(audit.c.action == "join_machine", audit.c.status == 201).order_by(audit.c.created_at)
    latest = {row.target: row for row in connection.execute(joins)}
    busy = set(connection.execute(sa.select(threads.c.sandbox_id).where(threads.c.status == "running")).scalars())
    for machine in connection.execute(sandboxes.select().where(sandboxes.c.kind == "host")).all():
        if join := latest.get(machine.id):
            host = {**machine.host, "token_id": join.token_id}
            if machine.id in busy:
                host["grace"] = {"address": join.address, "until": time.time() + 86400}
            connection.execute(sandboxes.update().where(sandboxes.c.id == machine.id).values(host=host))

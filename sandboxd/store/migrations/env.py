"""Alembic's entry point. The caller supplies the connection, and owns its transaction."""

from alembic import context

from sandboxd.store.tables import all_tables
from sandboxd.store.tables.search import is_declared

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=all_tables(),
    render_as_batch=True,
    include_name=is_declared,
)
context.run_migrations()

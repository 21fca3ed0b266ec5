"""Alembic's entry point. The caller supplies the connection, and owns its transaction."""

from alembic import context

from sandboxd.store.tables import all_tables

context.configure(
    connection=context.config.attributes["connection"], target_metadata=all_tables(), render_as_batch=True
)
context.run_migrations()

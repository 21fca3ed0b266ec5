"""Brings a database's schema up to date."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect

from sandboxd.errors import Invalid
from sandboxd.store.tables import all_tables

FOLDER = Path(__file__).parent / "migrations"
_VERSION = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def migrate(connection: Connection) -> None:
    """Apply the missing migrations inside the caller's transaction. A revision is the number in its file's name."""
    known = sorted(path.name.split("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))
    if inspect(connection).has_table(_VERSION.name):
        current = connection.execute(_VERSION.select()).scalar()
        if current == known[-1]:
            return
        if current not in known:
            raise Invalid("store", f"the database has format {current}, from a newer sandboxd; upgrade sandboxd")
        upgrade(connection)
    else:  # A new database needs no history, and its server is spared loading Alembic.
        all_tables().create_all(connection, checkfirst=False)
        _VERSION.create(connection)
        connection.execute(_VERSION.insert().values(version_num=known[-1]))


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")

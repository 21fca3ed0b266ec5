"""Brings a database's schema up to date."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from sandboxd.errors import Invalid

FOLDER = Path(__file__).parent / "migrations"


def migrate(connection: Connection) -> None:
    """Apply the missing migrations inside the caller's transaction. A revision is the number in its file's name."""
    known = sorted(path.name.split("_")[0] for path in FOLDER.glob("versions/[0-9]*.py"))
    if inspect(connection).has_table("alembic_version"):
        current = connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
        if current == known[-1]:
            return
        if current not in known:
            raise Invalid("store", f"the database has format {current}, from a newer sandboxd; upgrade sandboxd")

    # Alembic is large, and most starts do not need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")

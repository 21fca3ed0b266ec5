"""The `[server]` section."""

from pathlib import Path

from pydantic import Field

from sandboxd.config.base import Section


class ServerConfig(Section):
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=7420, ge=0, le=65535)
    """The port to listen on."""
    public_url: str | None = None
    """The URL at which people reach the server, if it is not its own address."""
    replica_url: str | None = None
    """The URL at which other replicas reach this one."""
    database_url_env: str = "SANDBOXD_DATABASE_URL"
    """The variable that holds a PostgreSQL URL. Without one, the store is SQLite in the data directory."""
    database_url_file: Path | None = None
    """A file that holds the PostgreSQL URL."""

"""Projects, sandboxes, the commands that wait for their runners, and the replicas that keep them."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    Table,
    Text,
    TypeDecorator,
    false,
    true,
)

from sandboxd.rules.sandboxes.devcontainer import BuiltImage, DevContainer
from sandboxd.rules.sandboxes.services import Service
from sandboxd.rules.sandboxes.source import Source
from sandboxd.store.tables import Id, Json, Serial, metadata, required


class _SourceJson(TypeDecorator[Source]):
    """A `Source`, stored as a JSON object of its fields."""

    impl = Json
    cache_ok = True

    def process_bind_param(self, value: Source | None, dialect: Dialect) -> object:
        return asdict(value) if value else None

    def process_result_value(self, value: Any, dialect: Dialect) -> Source | None:
        return Source(**value) if value else None


class _ServicesJson(TypeDecorator[dict[str, Service]]):
    """Services by name, each stored as a JSON object of its fields."""

    impl = Json
    cache_ok = True

    def process_bind_param(self, value: dict[str, Service] | None, dialect: Dialect) -> object:
        return {name: asdict(service) for name, service in (value or {}).items()}

    def process_result_value(self, value: Any, dialect: Dialect) -> dict[str, Service]:
        return {name: Service(**fields) for name, fields in (value or {}).items()}


class _DevContainerJson(TypeDecorator[DevContainer]):
    impl = Json
    cache_ok = True

    def process_bind_param(self, value: DevContainer | None, dialect: Dialect) -> object:
        return asdict(value) if value else None

    def process_result_value(self, value: Any, dialect: Dialect) -> DevContainer | None:
        if not value:
            return None
        return DevContainer(**value | {"services": {name: Service(**one) for name, one in value["services"].items()}})


class _BuiltImageJson(TypeDecorator[BuiltImage]):
    impl = Json
    cache_ok = True

    def process_bind_param(self, value: BuiltImage | None, dialect: Dialect) -> object:
        return asdict(value) if value else None

    def process_result_value(self, value: Any, dialect: Dialect) -> BuiltImage | None:
        return BuiltImage(**value) if value else None


projects = Table(
    "projects",
    metadata,
    Column("id", Id, primary_key=True),
    Column("name", Id, nullable=False, unique=True),
    required("repo", Text),
    required("created_at", Double),
    *(Column(name, Text) for name in ("ref", "image", "setup", "start", "check")),
    required("egress", Json),
    required("push", Boolean),
    Column("web_tools", Boolean, nullable=False, server_default=false()),
    required("submodules", Json),
    Column("delegates_to", Json, nullable=False, server_default="[]"),
    Column("env", Json, nullable=False, server_default="{}"),
    Column("services", _ServicesJson(), nullable=False, server_default="{}"),
    Column("devcontainer", Boolean, nullable=False, server_default=false()),
    Column("devcontainer_file", _DevContainerJson()),
    Column("devcontainer_basis", Text),
    Column("built_image", _BuiltImageJson()),
    Column("agent_config", Boolean, nullable=False, server_default=true()),
    Column("mcp", Json, nullable=False, server_default="[]"),
    Column("adopts_submodules", Boolean, nullable=False, server_default=false()),
    required("revision", Integer),
    Column("used_at", Double),
)

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", Id, primary_key=True),
    *(Column(name, Id) for name in ("user", "project_id", "carry", "saved", "saved_homes", "owner")),
    *(required(name, Text) for name in ("kind", "image", "state")),
    *(Column(name, Text) for name in ("reason", "spare_key", "removal", "branch", "boot", "spool")),
    Column("detail", Json),
    Column("source", _SourceJson()),
    *(required(name, Json) for name in ("git", "host")),
    *(required(name, Boolean) for name in ("standalone", "prepared", "used", "released")),
    *(Column(name, Boolean, nullable=False, server_default=false()) for name in ("restricted", "touched")),
    Column("anonymous_image", Boolean, nullable=False, server_default=false()),
    *(required(name, Double) for name in ("created_at", "changed_at")),
    *(required(name, BigInteger) for name in ("epoch", "acked")),
    Index("sandboxes_by_state", "state", "changed_at"),
    Index("sandboxes_by_user", "user", "state"),
    Index("sandboxes_by_project", "project_id", "state"),
)

commands = Table(
    "commands",
    metadata,
    Column("id", Serial, primary_key=True),
    required("sandbox_id", Id),
    required("thread_id", Id),
    required("op", Text),
    required("body", Json),
    Index("commands_by_sandbox", "sandbox_id", "id"),
    sqlite_autoincrement=True,  # A runner tells a resend by its id, so none is used twice.
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", Id, primary_key=True),
    Column("url", Text),
    required("seen_at", Double),
)

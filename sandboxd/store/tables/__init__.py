"""The schema, a module for each subject. A change here needs a migration: see scripts/new-migration."""

import importlib
import pkgutil
from typing import Any, TypedDict

from sqlalchemy import JSON, BigInteger, Column, Integer, MetaData, Text, TextClause, text
from sqlalchemy.types import TypeEngine

metadata = MetaData()

Id = Text().with_variant(Text(collation="C"), "postgresql")
"""Sorts by bytes on both databases, so that a prefix is a range."""
Serial = BigInteger().with_variant(Integer(), "sqlite")
Json = JSON(none_as_null=True)
"""Also for free text, since PostgreSQL's `text` cannot hold NUL."""


def required(name: str, type: TypeEngine[Any] | type[TypeEngine[Any]]) -> Column[Any]:
    return Column(name, type, nullable=False)


class _PartialIndex(TypedDict):
    sqlite_where: TextClause
    postgresql_where: TextClause


def only_where(condition: str) -> _PartialIndex:
    """The arguments of a partial index. SQLite uses one only for a query that repeats the condition literally."""
    return {"sqlite_where": text(condition), "postgresql_where": text(condition)}


def all_tables() -> MetaData:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return metadata

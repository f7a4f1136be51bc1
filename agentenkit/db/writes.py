"""A transition's INSERTs and UPDATEs. The ORM takes longer to build these statements than the database to run them.

They wait until the transition ends or runs any other query, so that on PostgreSQL they take one round trip.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, Model

from agentenkit.db import prepared_statements
from agentenkit.db.clock import DatabaseTime
from agentenkit.db.compiled_querysets import CompiledQuerySet

# Is given a statement's rows, and may raise to roll the transition back.
Check = Callable[[list[Any]], None]


class Statement(NamedTuple):
    sql: str
    params: list[Any]
    check: Check | None = None


# Values that a driver takes as they are, by their field's class. Any other goes through Django's conversion.
PLAIN: dict[type, type] = {
    models.CharField: str,
    models.TextField: str,
    models.BooleanField: bool,
    models.PositiveSmallIntegerField: int,
    models.PositiveIntegerField: int,
    models.PositiveBigIntegerField: int,
}
EMPTY: dict[type, str] = {str: "''", int: "0", bool: "FALSE"}
NATIVE: dict[type, type] = {models.UUIDField: UUID, models.DateTimeField: datetime}


class BatchedWrites:
    """`tentative` ones may rest on an old copy of the thread. A check rolls those back, so a clash is no error."""

    def __init__(self, connection: BaseDatabaseWrapper, *, tentative: bool = False) -> None:
        self.connection = connection
        self._on_conflict = " ON CONFLICT DO NOTHING" if tentative else ""
        self._waiting: list[Statement] = []

    def insert(self, *rows: Model) -> None:
        """Rows of one model."""
        model, tuples, params = type(rows[0]), [], []
        for row in rows:
            marks, values = self._values(row, _fields(model).values())
            tuples.append(f"({', '.join(marks)})")
            params += values
            row._state.adding, row._state.db = False, self.connection.alias
        self.execute(f"{_insert_into(model)} {', '.join(tuples)}{self._on_conflict}", params)

    def update(self, row: Model, names: Iterable[str]) -> None:
        known = _fields(type(row))
        fields = [known[name] for name in names]
        marks, params = self._values(row, [*fields, known["id"]])
        assignments = ", ".join(f'"{field.column}" = {mark}' for field, mark in zip(fields, marks, strict=False))
        self.execute(f"UPDATE {row._meta.db_table} SET {assignments} WHERE id = %s", params)  # noqa: S608

    def execute(self, sql: str, params: list[Any], check: Check | None = None) -> None:
        self._waiting.append(Statement(sql, params, check))

    def select(self, query: CompiledQuerySet[Any], check: Check, **values: Any) -> None:
        """A read that only decides whether the transition may go on, and so needs no round trip of its own."""
        self.execute(*query.statement(self.connection, **values), check)

    def _values(self, row: Model, fields: Iterable["Field[Any, Any]"]) -> tuple[list[str], list[Any]]:
        marks, held = [], vars(row)
        plain = _plain_types(type(row), self.connection.vendor)
        params: list[Any] = []
        for field in fields:
            value = held[field.attname]
            if value is None:
                marks.append("NULL")
            elif not value and type(value) is plain[field.name]:
                # psycopg caches the parsing of a query only if it has few parameters.
                marks.append(EMPTY[type(value)])
            elif type(value) is plain[field.name]:
                marks.append("%s")
                params.append(value)
            elif isinstance(value, DatabaseTime):
                mark, seconds = value.as_sql(None, self.connection)
                marks.append(mark)
                params += seconds
            else:
                marks.append("%s")
                params.append(field.get_db_prep_save(value, self.connection))
        return marks, params

    def send(self) -> None:
        statements, self._waiting = self._waiting, []
        if not statements:
            return
        with self.connection.cursor() as cursor, prepared_statements.executing(self.connection):
            if together := prepared_statements.takes_batches(self.connection):
                sql = ";".join(prepared_statements.prepare(self.connection, each.sql) for each in statements)
                cursor.execute(sql, [param for each in statements for param in each.params])
            for at, statement in enumerate(statements):
                if not together:
                    cursor.execute(statement.sql, statement.params)
                elif statement.check:
                    cursor.set_result(at)
                if statement.check:
                    statement.check(cursor.fetchall())

    def send_first(self, execute: Callable[..., Any], *query: Any) -> Any:
        """An execute wrapper, by which every query of a transition sees the writes before it."""
        if self._waiting:
            self.send()
        return execute(*query)


@cache
def _fields(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {field.name: field for field in model._meta.concrete_fields}


@cache
def _plain_types(model: type[Model], vendor: str) -> dict[str, type | None]:
    plain = PLAIN | (NATIVE if vendor == "postgresql" else {})
    # By exact class: the host's user may have any kind of key.
    return {name: plain.get(type(getattr(field, "target_field", field))) for name, field in _fields(model).items()}


@cache
def _insert_into(model: type[Model]) -> str:
    columns = ", ".join(f'"{field.column}"' for field in model._meta.concrete_fields)
    return f"INSERT INTO {model._meta.db_table} ({columns}) VALUES"

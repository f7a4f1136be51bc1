"""A transition's INSERTs and UPDATEs. The ORM takes longer to build these statements than the database to run them.

They wait until the transition ends or runs any other query, so that on PostgreSQL they take one round trip.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import DateTimeField, Field, ForeignKey, JSONField, Model, UUIDField
from psycopg.adapt import Transformer

from agentenkit.models.fields import DatabaseTime, OrderedJSONField

Statement = tuple[str, list[Any]]

# Values that a driver takes as they are, unless their field stores them in another form.
PLAIN = (str, int, bool)
CONVERTED = (JSONField, OrderedJSONField, ForeignKey, UUIDField, DateTimeField)


class Writes:
    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        self._waiting: list[Statement] = []

    def insert(self, *rows: Model) -> None:
        """Rows of one model."""
        model, tuples, params = type(rows[0]), [], []
        for row in rows:
            marks, values = self._values(row, _fields(model).values())
            tuples.append(f"({', '.join(marks)})")
            params += values
            row._state.adding, row._state.db = False, self.connection.alias
        self._waiting.append((f"{_insert_into(model)} {', '.join(tuples)}", params))

    def update(self, row: Model, names: Iterable[str]) -> None:
        known = _fields(type(row))
        fields = [known[name] for name in names]
        marks, params = self._values(row, [*fields, known["id"]])
        assignments = ", ".join(f'"{field.column}" = {mark}' for field, mark in zip(fields, marks, strict=False))
        self._waiting.append((f"UPDATE {row._meta.db_table} SET {assignments} WHERE id = %s", params))  # noqa: S608

    def execute(self, sql: str, params: list[Any]) -> None:
        self._waiting.append((sql, params))

    def _values(self, row: Model, fields: Iterable["Field[Any, Any]"]) -> tuple[list[str], list[Any]]:
        marks, held = [], vars(row)
        params: list[Any] = []
        for field in fields:
            value = held[field.attname]
            if value is None:
                marks.append("NULL")
            elif isinstance(value, DatabaseTime):
                mark, seconds = value.as_sql(None, self.connection)
                marks.append(mark)
                params += seconds
            else:
                marks.append("%s")
                plain = type(value) in PLAIN and not isinstance(field, CONVERTED)
                params.append(value if plain else field.get_db_prep_save(value, self.connection))
        return marks, params

    def send(self) -> None:
        statements, self._waiting = self._waiting, []
        if not statements:
            return
        with self.connection.cursor() as cursor:
            # PostgreSQL takes several statements at once only where the client fills in the parameters.
            if getattr(self.connection.features, "uses_server_side_binding", None) is False:
                # As `mogrify`, which would parse each statement and look up its adapters again.
                literal = Transformer(cursor.connection).as_literal
                literals = tuple(literal(param).decode() for _sql, params in statements for param in params)
                cursor.execute(";".join(sql for sql, _params in statements) % literals)
            else:
                for sql, params in statements:
                    cursor.execute(sql, params)

    def send_first(self, execute: Callable[..., Any], *query: Any) -> Any:
        """An execute wrapper, by which every query of a transition sees the writes before it."""
        if self._waiting:
            self.send()
        return execute(*query)


@cache
def _fields(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {field.name: field for field in model._meta.concrete_fields}


@cache
def _insert_into(model: type[Model]) -> str:
    columns = ", ".join(f'"{field.column}"' for field in model._meta.concrete_fields)
    return f"INSERT INTO {model._meta.db_table} ({columns}) VALUES"

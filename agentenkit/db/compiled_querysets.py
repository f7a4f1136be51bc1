"""Querysets that are compiled once. The ORM takes longer to compile a query than the database to answer it."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Expression, Field, QuerySet

from agentenkit.compat.django import CompiledQuery, sql_of
from agentenkit.db import prepared_statements

T = TypeVar("T")


class Parameter(Expression):
    """Stands for a value that is given by name when the query runs."""

    def __init__(self, name: str, field: "Field[Any, Any]") -> None:
        super().__init__(field)
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any]]:
        return "%s", (self,)


class Suffix(NamedTuple):
    """SQL to add to a query that ends in its WHERE clause."""

    sql: str = ""
    params: Sequence[Any] = ()


def among(rows: QuerySet[Any]) -> Suffix:
    """Narrows a query to the rows of a queryset that is not known in advance."""
    try:
        keys, params = sql_of(rows.order_by().values("pk"))
    except EmptyResultSet:
        return Suffix(" AND 1 = 0")
    return Suffix(f' AND "{rows.model._meta.db_table}"."id" IN ({keys})', params)


class CompiledQuerySet(Generic[T]):
    def __init__(self, build: Callable[[], QuerySet[Any, T]]) -> None:
        self._build = build
        self._by_vendor: dict[str, CompiledQuery] = {}

    def __call__(self, suffix: Suffix = Suffix(), /, **values: Any) -> list[T]:  # noqa: B008
        connection = connections[DEFAULT_DB_ALIAS]
        sql, params = self.statement(connection, **values)
        with connection.cursor() as cursor, prepared_statements.executing(connection):
            # A suffix with parameters is the host's query, whose parameters' types PostgreSQL may not work out.
            sql = sql + suffix.sql if suffix.params else prepared_statements.prepare(connection, sql + suffix.sql)
            cursor.execute(sql, [*params, *suffix.params])
            return self._by_vendor[connection.vendor].results(cursor.fetchall())

    def first(self, suffix: Suffix = Suffix(), /, **values: Any) -> T | None:  # noqa: B008
        return next(iter(self(suffix, **values)), None)

    def statement(self, connection: BaseDatabaseWrapper, **values: Any) -> tuple[str, list[Any]]:
        if connection.vendor not in self._by_vendor:
            self._by_vendor[connection.vendor] = CompiledQuery(self._build(), connection)
        query = self._by_vendor[connection.vendor]
        return query.sql, [
            each.output_field.get_db_prep_value(values[each.name], connection) if isinstance(each, Parameter) else each
            for each in query.params
        ]

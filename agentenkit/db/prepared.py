"""Reads that every chat makes many times. The ORM takes longer to compile one than the database to answer it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import BigIntegerField, CharField, Expression, Field, Model, QuerySet, UUIDField

from agentenkit.db.querysets import Row

T = TypeVar("T")


class Slot(Expression):
    """Stands for a value that is given by name when the query runs."""

    def __init__(self, name: str, field: "Field[Any, Any]") -> None:
        super().__init__(field)
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any]]:
        return "%s", (self,)


def uuid_slot(name: str) -> Any:
    return Slot(name, UUIDField())


def number_slot(name: str) -> Any:
    return Slot(name, BigIntegerField())


def text_slot(name: str) -> Any:
    return Slot(name, CharField())


class Among:
    """The rows of a queryset that is not known in advance, as a condition that can be asked again."""

    def __init__(self, rows: QuerySet[Any]) -> None:
        try:
            keys, self.params = rows.order_by().values("pk").query.sql_with_params()
            self.sql = f'"{rows.model._meta.db_table}"."id" IN ({keys})'
        except EmptyResultSet:
            self.sql, self.params = "1 = 0", ()


@dataclass(frozen=True)
class Plan:
    compiler: Any
    sql: str
    params: Sequence[Any]
    converters: Any
    # None for tuples.
    shape: "Shape | None"


class Prepared(Generic[T]):
    """A queryset of instances, with forward `select_related`, or of `values_list` tuples."""

    def __init__(self, build: Callable[[], QuerySet[Any, T]]) -> None:
        self._build = build
        self._plans: dict[str, Plan] = {}

    def __call__(self, among: Among | None = None, /, **values: Any) -> list[T]:
        """`among` narrows a query that ends in its WHERE clause."""
        connection = connections[DEFAULT_DB_ALIAS]
        plan = self._plan(connection)
        sql = plan.sql
        params = [
            each.output_field.get_db_prep_value(values[each.name], connection) if isinstance(each, Slot) else each
            for each in plan.params
        ]
        if among:
            sql, params = f"{sql} AND {among.sql}", [*params, *among.params]
        return self._fetch(connection, plan, sql, params)

    def first(self, among: Among | None = None, /, **values: Any) -> T | None:
        return next(iter(self(among, **values)), None)

    def returned_by(self, update: str, params: Sequence[Any]) -> list[T]:
        """The rows that an UPDATE statement changes, with the columns of this query."""
        connection = connections[DEFAULT_DB_ALIAS]
        plan = self._plan(connection)
        columns = ", ".join(f'"{column[0].target.column}"' for column in plan.compiler.select)
        return self._fetch(connection, plan, f"{update} RETURNING {columns}", params)

    def _plan(self, connection: BaseDatabaseWrapper) -> Plan:
        if connection.vendor not in self._plans:
            compiler: Any = self._build().query.get_compiler(connection=connection)
            sql, params = compiler.as_sql()
            converters = compiler.get_converters([column[0] for column in compiler.select])
            shape = Shape(compiler.klass_info, compiler.select) if compiler.query.default_cols else None
            self._plans[connection.vendor] = Plan(compiler, sql, params, converters, shape)
        return self._plans[connection.vendor]

    def _fetch(self, connection: BaseDatabaseWrapper, plan: Plan, sql: str, params: Sequence[Any]) -> list[Any]:
        with connection.cursor() as cursor:
            cursor.execute(sql, params)
            rows = plan.compiler.apply_converters(cursor.fetchall(), plan.converters)
        return list(map(plan.shape.instance if plan.shape else tuple, rows))


def by_key(model: type[Row], key: object) -> Row:
    """As `get(pk=key)`, for a row that a thread's lock keeps from being deleted."""
    row: Row
    (row,) = _by_key(model)(pk=key)
    return row


@cache
def _by_key(model: type[Model]) -> Prepared[Any]:
    return Prepared(lambda: model._base_manager.filter(pk=uuid_slot("pk")))


class Shape:
    """Where a model's columns, and those of the rows selected with it, are in a result."""

    def __init__(self, info: dict[str, Any], select: list[Any]) -> None:
        self.model = info["model"]
        self.columns = slice(info["select_fields"][0], info["select_fields"][-1] + 1)
        self.names = [column[0].target.attname for column in select[self.columns]]
        self.key = self.names.index(self.model._meta.pk_fields[0].attname)
        self.related = [(each["field"], Shape(each, select)) for each in info.get("related_klass_infos", ())]

    def instance(self, row: Sequence[Any]) -> Any:
        """None for a related row that is missing."""
        own = row[self.columns]
        if own[self.key] is None:
            return None
        instance = self.model.from_db(DEFAULT_DB_ALIAS, self.names, own)
        for field, shape in self.related:
            field.set_cached_value(instance, shape.instance(row))
        return instance

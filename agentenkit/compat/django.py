"""What we rely on in Django's ORM beyond its documentation. `check` is a system check that all of it still works."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Error
from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import ForeignKey, Model, QuerySet
from django.db.models.sql.where import WhereNode
from django.db.transaction import Atomic
from django.db.utils import ConnectionRouter


class CompiledQuery:
    """A queryset of instances, with forward `select_related`, or of `values_list` tuples."""

    def __init__(self, queryset: QuerySet[Any, Any], connection: BaseDatabaseWrapper) -> None:
        self._compiler: Any = queryset.query.get_compiler(connection=connection)
        self.sql, self.params = self._compiler.as_sql()
        select = self._compiler.select
        self._converters = self._compiler.get_converters([column[0] for column in select])
        self._make = Columns(self._compiler.klass_info, select).instance if queryset.query.default_cols else tuple

    def results(self, rows: list[Any]) -> list[Any]:
        return list(map(self._make, self._compiler.apply_converters(rows, self._converters)))


class Columns:
    """Where a model's columns, and those of the rows selected with it, are in a result."""

    def __init__(self, info: dict[str, Any], select: list[Any]) -> None:
        self.model = info["model"]
        self.span = slice(info["select_fields"][0], info["select_fields"][-1] + 1)
        self.names = [column[0].target.attname for column in select[self.span]]
        self.key = self.names.index(self.model._meta.pk_fields[0].attname)
        self.related = [(each["field"], Columns(each, select)) for each in info.get("related_klass_infos", ())]

    def instance(self, row: Sequence[Any]) -> Any:
        """None for a related row that is missing."""
        own = row[self.span]
        if own[self.key] is None:
            return None
        instance = self.model.from_db(DEFAULT_DB_ALIAS, self.names, own)
        for field, columns in self.related:
            field.set_cached_value(instance, columns.instance(row))
        return instance


def sql_of(queryset: QuerySet[Any, Any]) -> tuple[str, tuple[Any, ...]]:
    """Raises `EmptyResultSet` for a queryset that can have no rows."""
    return queryset.query.sql_with_params()


def is_sliced(queryset: QuerySet[Any]) -> bool:
    return queryset.query.is_sliced


def is_combined(queryset: QuerySet[Any]) -> bool:
    """Whether it is a union, an intersection or a difference."""
    return bool(queryset.query.combinator)


def is_distinct(queryset: QuerySet[Any]) -> bool:
    """Whether it has `distinct()` without fields, which also selects the columns that it is ordered by."""
    return queryset.query.distinct and not queryset.query.distinct_fields


def is_whole_table(queryset: QuerySet[Any]) -> bool:
    """Whether it has every row by its form, whatever the table holds."""
    query = queryset.query
    joins = len(query.alias_map) > 1 or query.extra_tables
    return not (query.where or query.combinator or query.is_sliced or query.distinct_fields or joins)


def is_plain(queryset: QuerySet[Any]) -> bool:
    """Whether by its form it has each instance once, and can be filtered and aggregated as it is."""
    query: Any = queryset.query
    joins = [getattr(table, "join_field", None) for table in query.alias_map.values()]
    return not (
        any(join and (join.one_to_many or join.many_to_many) for join in joins)
        or any(each.contains_over_clause for each in query.annotations.values())
        or any((query.combinator, query.is_sliced, query.distinct, query.group_by, query.select_for_update))
        or any((query.extra, query.extra_tables, not query.default_cols))
    )


def without_conditions(queryset: QuerySet[Any], raising: type[BaseException]) -> QuerySet[Any]:
    """At least the same rows, without the conditions whose compiling raises that exception.

    A slice goes with them. A queryset is left as it is if it groups or subtracts rows.
    """
    wider = queryset.all()
    _drop_conditions(wider.query, raising)
    return wider


def _drop_conditions(query: Any, raising: type[BaseException]) -> bool:
    """Whether it dropped any."""
    if query.combinator == "difference" or query.group_by or query.distinct_fields or query.where.contains_over_clause:
        return False
    compiler = query.get_compiler(DEFAULT_DB_ALIAS)
    # Cloning a query clones these too.
    dropped = [each for each in query.combined_queries if _drop_conditions(each, raising)]

    def widened(node: Any) -> Any:
        if isinstance(node, WhereNode) and node.connector in ("AND", "OR") and not node.negated:
            return WhereNode([widened(child) for child in node.children], node.connector)
        try:
            compiler.compile(node)
        except raising:
            dropped.append(node)
            # An empty node is true.
            return WhereNode()
        except (EmptyResultSet, FullResultSet):
            pass
        return node

    query.where = WhereNode([widened(query.where)])
    if dropped:
        query.clear_limits()
    return bool(dropped)


def copy_select_related(source: QuerySet[Any], target: QuerySet[Any]) -> None:
    target.query.select_related = source.query.select_related


def annotation_source(queryset: QuerySet[Any], name: str) -> tuple[QuerySet[Any], Any] | None:
    """An unsliced queryset that gives one row's annotation when filtered to that row, and the annotation's field."""
    annotation = queryset.query.annotation_select.get(name)
    if annotation is None or annotation.contains_over_clause or is_combined(queryset):
        return None
    queryset = queryset.all()
    queryset.query.clear_limits()
    return queryset.order_by().distinct(), annotation.output_field


def deleted_with(rows: Sequence[Model]) -> tuple[list[Model], list[Model], list[Model]]:
    """What deleting these rows would delete, them included; what it would update; and the rows that forbid it."""
    from django.contrib.admin.utils import NestedObjects

    collector: Any = NestedObjects(using=router.db_for_write(type(rows[0])))
    collector.collect(rows)
    deleted = [row for group in collector.model_objs.values() for row in group]
    updated = [row for batches in collector.field_updates.values() for batch in batches for row in batch]
    return deleted, updated, list(collector.protected)


def clear_cached_relations(row: Model) -> None:
    for field in row._meta.fields:
        if isinstance(field, ForeignKey) and field.is_cached(row):
            field.delete_cached_value(row)


def atomic_blocks(connection: BaseDatabaseWrapper) -> list[Atomic]:
    """The open ones, outermost first."""
    return connection.atomic_blocks


def test_case_blocks() -> list[bool]:
    """For each open atomic block of the default database, whether it is a `TestCase`'s, which is never committed."""
    return [getattr(block, "_from_testcase", False) for block in atomic_blocks(connections[DEFAULT_DB_ALIAS])]


def take_commit_callbacks(wanted: Callable[[Any], bool]) -> list[Callable[[], Any]]:
    """Take these `on_commit` callbacks off the default database, for the caller to run."""
    entries, taken = connections[DEFAULT_DB_ALIAS].run_on_commit, []
    for index, (savepoints, callback, robust) in enumerate(entries):
        if wanted(callback):
            taken.append(callback)
            # Replaced and not removed, since `captureOnCommitCallbacks` remembers a position in the list.
            entries[index] = (savepoints, lambda: None, robust)
    return taken


@contextmanager
def wrap_connect_and_close(
    connection: BaseDatabaseWrapper,
    connecting: Callable[[], AbstractContextManager[None]],
    closing: Callable[[], AbstractContextManager[None]],
) -> Iterator[None]:
    """Inside, each connect and close of this one thread's connection happens within these context managers."""
    connect, close = connection.connect, connection.close

    def wrapped_connect() -> None:
        with connecting():
            connect()

    def wrapped_close() -> None:
        with closing():
            close()

    vars(connection).update(connect=wrapped_connect, close=wrapped_close)
    try:
        yield
    finally:
        del vars(connection)["connect"], vars(connection)["close"]


def reload_routers() -> None:
    router.routers = ConnectionRouter().routers


def check(**kwargs: Any) -> list[CheckMessage]:
    users, connection = get_user_model()._base_manager.using(DEFAULT_DB_ALIAS), connections[DEFAULT_DB_ALIAS]
    try:
        assert is_whole_table(users)
        assert is_sliced(users[:1])
        assert is_plain(users)
        assert not is_whole_table(without_conditions(users.filter(pk__isnull=False), LookupError))
        assert annotation_source(users, "") is None
        assert is_combined(users.union(users))
        assert not any(map(is_whole_table, [users.filter(pk__isnull=True), users[:1], users.difference(users)]))
        assert CompiledQuery(users, connection).results([]) == []
        assert "routers" in dir(router)
        _ = sql_of(users), atomic_blocks(connection), ForeignKey.is_cached, ForeignKey.delete_cached_value
    except (AssertionError, AttributeError, LookupError, TypeError) as error:
        message = f"agentenkit does not work with this version of Django: {error!r}"
        return [Error(message, hint="Upgrade agentenkit, or use an earlier Django.", id="agentenkit.E008")]
    return []

"""Helpers to copy model instances, and to filter any queryset that the host's code returns."""

from collections.abc import Iterator
from copy import copy
from typing import TypeVar

from django.core.exceptions import EmptyResultSet
from django.db.models import Model, QuerySet
from django.db.models.expressions import RawSQL

from agentenkit.compat.django import annotation_source as annotation_source
from agentenkit.compat.django import (
    clear_cached_relations,
    copy_select_related,
    is_combined,
    is_distinct,
    is_plain,
    is_sliced,
    is_whole_table,
)
from agentenkit.compat.django import deleted_with as deleted_with
from agentenkit.compat.django import sql_of as sql_of
from agentenkit.compat.django import without_conditions as without_conditions

Row = TypeVar("Row", bound=Model)


def copy_row(row: Row) -> Row:
    """Copy an instance without its cached related objects, which the two would otherwise share."""
    other = copy(row)
    clear_cached_relations(other)
    return other


def in_chunks(rows: QuerySet[Row], size: int = 100) -> Iterator[Row]:
    """Like `iterator()`, but with no server-side cursor, which PgBouncer loses between transactions."""
    keys = list(rows.values_list("pk", flat=True))
    for start in range(0, len(keys), size):
        yield from rows.filter(pk__in=keys[start : start + size])


def filterable(rows: QuerySet[Row]) -> QuerySet[Row]:
    """The same rows, in a queryset that can be filtered and be a subquery. A slice or a union cannot always."""
    everything: QuerySet[Row] = rows.model._base_manager.all()
    if is_whole_table(rows):
        return everything
    if is_combined(rows) or is_distinct(rows):
        if is_sliced(rows):
            # It must select the columns that it is ordered by, but a subquery may select only one.
            return everything.filter(pk__in=[row.pk for row in rows])
        rows = rows.order_by()
    if len(rows.model._meta.pk_fields) > 1:
        # Django takes only a queryset as the subquery for a composite key, and on SQLite no slice or union.
        keys = [row.pk for row in rows] if is_sliced(rows) or is_combined(rows) else rows.values("pk")
        return everything.filter(pk__in=keys)
    try:
        # Compile it separately: as a subquery its table would get an alias, which breaks SQL passed to `extra()`.
        sql, params = sql_of(rows.values("pk"))
    except EmptyResultSet:
        return everything.none()
    return everything.filter(pk__in=RawSQL(sql, params))  # noqa: S611


def distinct_rows(rows: QuerySet[Row]) -> QuerySet[Row]:
    """Each of the rows once, in a queryset that can be filtered, ordered and aggregated. It may lack annotations."""
    if is_plain(rows):
        return rows
    found = filterable(rows).using(rows.db)
    copy_select_related(rows, found)
    return found

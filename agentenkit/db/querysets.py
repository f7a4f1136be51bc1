"""Querysets that the host's code gives us, which may be of any kind, and copies of rows."""

from copy import copy
from typing import TypeVar

from django.core.exceptions import EmptyResultSet
from django.db.models import Model, QuerySet
from django.db.models.expressions import RawSQL

from agentenkit.compat.django import clear_cached_relations, is_combined, is_sliced, is_whole_table, sql_of

Row = TypeVar("Row", bound=Model)


def copy_row(row: Row) -> Row:
    """Without the related rows that it has cached, which the two would share."""
    other = copy(row)
    clear_cached_relations(other)
    return other


def filterable(rows: QuerySet[Row]) -> QuerySet[Row]:
    """The same rows, in a queryset that can be filtered and be a subquery. A slice or a union cannot always."""
    everything: QuerySet[Row] = rows.model._base_manager.all()
    if is_whole_table(rows):
        return everything
    if is_combined(rows):
        if is_sliced(rows):
            # It must select the columns that it is ordered by, and a subquery has only one.
            return everything.filter(pk__in=[row.pk for row in rows])
        rows = rows.order_by()
    try:
        # Compiled by itself: as a subquery its table would get an alias, which SQL given to `extra` does not know.
        sql, params = sql_of(rows.values("pk"))
    except EmptyResultSet:
        return everything.none()
    return everything.filter(pk__in=RawSQL(sql, params))  # noqa: S611

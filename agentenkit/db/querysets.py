"""Querysets that the host's code gives us, which may be of any kind, and copies of rows."""

from copy import copy
from typing import TypeVar

from django.core.exceptions import EmptyResultSet
from django.db.models import ForeignKey, Model, QuerySet
from django.db.models.expressions import RawSQL

Row = TypeVar("Row", bound=Model)


def copy_row(row: Row) -> Row:
    """Without the related rows that it has cached, which the two would share."""
    other = copy(row)
    for field in other._meta.fields:
        if isinstance(field, ForeignKey) and field.is_cached(other):
            field.delete_cached_value(other)
    return other


def is_whole_table(rows: QuerySet[Row]) -> bool:
    """Whether it has every row by its form, whatever the table holds."""
    query = rows.query
    joins = len(query.alias_map) > 1 or query.extra_tables
    return not (query.where or query.combinator or query.is_sliced or query.distinct_fields or joins)


def filterable(rows: QuerySet[Row]) -> QuerySet[Row]:
    """The same rows, in a queryset that can be filtered and be a subquery. A slice or a union cannot always."""
    everything: QuerySet[Row] = rows.model._base_manager.all()
    if is_whole_table(rows):
        return everything
    if rows.query.combinator:
        if rows.query.is_sliced:
            # It must select the columns that it is ordered by, and a subquery has only one.
            return everything.filter(pk__in=[row.pk for row in rows])
        rows = rows.order_by()
    try:
        # Compiled by itself: as a subquery its table would get an alias, which SQL given to `extra` does not know.
        sql, params = rows.values("pk").query.sql_with_params()
    except EmptyResultSet:
        return everything.none()
    return everything.filter(pk__in=RawSQL(sql, params))  # noqa: S611

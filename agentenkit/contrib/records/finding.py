"""Finds rows with three queries, and one more for each field that is a list."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import F, QuerySet
from django.utils.translation import gettext as _

from agentenkit import ToolError
from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import NUMBERS, Column
from agentenkit.contrib.records.results import Heading, Result
from agentenkit.contrib.records.table import Table
from agentenkit.contrib.records.time_limit import time_limit


def find(
    table: Table, rows: QuerySet[Any], order_by: Sequence[str] | None, *, limit: int, offset: int = 0, objects: bool
) -> Result:
    """With `objects`, the instances are loaded too."""
    single = [column for column in table.columns[1:] if not column.many]
    selected = {f"ak_{index}": column.expression for index, column in enumerate(single)}
    keys = [F(key.attname) for key in table.model._meta.pk_fields]
    ordering = [each for name in order_by or () for each in _ordering(table, name)]
    ordered, page = rows.order_by(*ordering, *keys), slice(offset, offset + limit)
    with time_limit(rows.db, table.access.timeout):
        total = rows.count()
        if objects:
            # The keys come first, so that the database neither joins nor sorts whole rows that are not on the page.
            on_page = list(ordered.values_list("pk", flat=True)[page])
            loaded = {each.pk: each for each in rows.filter(pk__in=on_page).annotate(**selected)}
            instances = [loaded[key] for key in on_page if key in loaded]
            found = [(each.pk, *(getattr(each, alias) for alias in selected)) for each in instances]
            rows = table.model._base_manager.using(rows.db).filter(pk__in=on_page)
        else:
            instances, found = [], list(ordered.annotate(**selected).values_list("pk", *selected)[page])
        lists = {column: read_lists(table, rows, column, column.expression) for column in table.columns if column.many}

    def cells(row: Sequence[Any]) -> list[Any]:
        own = dict(zip([table.key, *single], row, strict=True))
        return [lists[each][row[0]] if each in lists else values.normalized(each, own[each]) for each in columns]

    columns = table.columns
    headings = [Heading(each.name, each.label, each, _is_amount(each)) for each in columns]
    return Result(headings=headings, rows=[cells(row) for row in found], total=total, objects=instances)


def _is_amount(column: Column) -> bool:
    return column.kind in NUMBERS and not (column.choices or column.field.is_relation or column.field.primary_key)


def _ordering(table: Table, name: str) -> list[Any]:
    column, descending = table.column(name.removeprefix("-")), name.startswith("-")
    if column is table.key:
        return [f"{'-' * descending}{key.attname}" for key in table.model._meta.pk_fields]
    if column.many or not column.comparable:
        names = ", ".join(each.name for each in table.columns if each.comparable and not each.many)
        raise ToolError(f"Records cannot be ordered by {column.name}. They can by: {names}.")
    # NULLS LAST would keep PostgreSQL from reading an index backwards, so it is used only where it matters.
    order = column.expression.desc if descending else column.expression.asc
    return [order(nulls_last=column.nullable or None)]


def read_lists(table: Table, rows: QuerySet[Any], column: Column, expression: Any) -> defaultdict[Any, list[Any]]:
    """The visible values of a to-many field, by the key of each row."""
    pairs = rows.annotate(ak_value=expression).filter(ak_value__isnull=False)
    pairs = pairs.order_by(*["ak_value"] * column.comparable).values_list("pk", "ak_value")
    lists = defaultdict(list)
    for key, value in within_limit(table, pairs):
        lists[key].append(values.normalized(column, value))
    return lists


def within_limit(table: Table, rows: QuerySet[Any, Any]) -> list[Any]:
    limit = table.access.max_export_rows
    if len(found := list(rows[: limit + 1])) > limit:
        raise too_many_rows(limit)
    return found


def too_many_rows(limit: int) -> ToolError:
    return ToolError(_("This needs more than the limit of %s rows. Narrow it with filters.") % limit)

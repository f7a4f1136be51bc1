"""Counts, sums and averages by group. Each row counts once in each group that it belongs to."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import reduce
from itertools import product
from operator import add
from typing import Any, Literal

from django.db.models import Avg, Count, DateField, F, Max, Min, QuerySet, Sum
from django.db.models.functions import Trunc
from django.utils.translation import gettext_lazy as _
from pydantic import BaseModel, ConfigDict, Field

from agentenkit import ToolError
from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import NUMBERS, ORDERED, Column
from agentenkit.contrib.records.finding import read_lists, within_limit
from agentenkit.contrib.records.results import Heading, Result
from agentenkit.contrib.records.table import Table
from agentenkit.contrib.records.time_limit import time_limit

PERIODS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: "{}-W{:02}".format(*day.isocalendar()),
    "month": lambda day: day.isoformat()[:7],
    "quarter": lambda day: f"{day.year}-Q{(day.month + 2) // 3}",
    "year": lambda day: str(day.year),
}
IN_SQL = {"count": Count, "sum": Sum, "avg": Avg, "min": Min, "max": Max}
IN_PYTHON: dict[str, Callable[[list[Any]], Any]] = {
    "count": len,
    "sum": lambda found: reduce(add, found),
    "avg": lambda found: reduce(add, found) / len(found),
    "min": min,
    "max": max,
}
LABELS = {
    "count": _("Count of %s"),
    "sum": _("Sum of %s"),
    "avg": _("Average of %s"),
    "min": _("Lowest %s"),
    "max": _("Highest %s"),
}
AVERAGE_EXTRA_PLACES = 4


class Measure(BaseModel):
    model_config = ConfigDict(extra="forbid")

    fn: Literal["count", "sum", "avg", "min", "max"]
    field: str | None = Field(default=None, description="A count needs none.")


@dataclass(frozen=True)
class Group:
    name: str
    column: Column
    period: str = ""

    @property
    def expression(self) -> Any:
        value = self.column.expression
        return Trunc(value, self.period, output_field=DateField()) if self.period else value

    @property
    def heading(self) -> Heading:
        return Heading(self.name, self.column.label, None if self.period else self.column)

    def value(self, found: Any) -> Any:
        return PERIODS[self.period](found) if self.period and found else values.normalized(self.column, found)


@dataclass(frozen=True)
class Figure:
    """Without a column, the number of rows."""

    name: str
    fn: str = "count"
    column: Column | None = None

    @property
    def heading(self) -> Heading:
        if not self.column:
            return Heading(self.name, str(_("Count")), numeric=True)
        numeric = self.fn == "count" or self.column.kind in NUMBERS
        return Heading(self.name, LABELS[self.fn] % self.column.label, numeric=numeric)

    def value(self, found: Any) -> Any:
        if self.fn == "avg" and isinstance(found, Decimal) and self.column:
            places = getattr(self.column.target, "decimal_places", None) or 0
            rounded = f"{found:.{places + AVERAGE_EXTRA_PLACES}f}"
            extra = rounded[-AVERAGE_EXTRA_PLACES:].rstrip("0")
            return Decimal(rounded[:-AVERAGE_EXTRA_PLACES] + extra)
        return values.normalized(self.column, found) if self.column else found


def summarize(
    table: Table,
    rows: QuerySet[Any],
    group_by: Sequence[str] | None,
    measures: Sequence[Measure] | None,
    order_by: Sequence[str] | None,
    *,
    limit: int,
) -> Result:
    groups = [_group(table, name) for name in dict.fromkeys(group_by or ())]
    figures = list(dict.fromkeys(_figure(table, each) for each in measures or () if each.field or each.fn != "count"))
    figures.append(Figure("record_count" if "count" in (group_by or ()) else "count"))
    parts: list[Group | Figure] = [*groups, *figures]
    names = [part.name for part in parts]
    if unknown := [name for name in order_by or () if name.removeprefix("-") not in names]:
        raise ToolError(f"This summary cannot be ordered by {unknown[0]!r}. It can by: {', '.join(names)}.")
    order = [(names.index(name.removeprefix("-")), name.startswith("-")) for name in order_by or ()]
    order += [(index, False) for index in range(len(groups))]
    with time_limit(rows.db, table.access.timeout):
        if any(group.column.many for group in groups):
            found = _in_python(table, rows, groups, figures, order)
            total = len(found)
        else:
            found, total = _in_sql(rows, groups, figures, order, limit)
    cells = [[part.value(value) for part, value in zip(parts, row, strict=True)] for row in found[:limit]]
    return Result(headings=[part.heading for part in parts], rows=cells, total=total, groups=len(groups))


def _group(table: Table, name: str) -> Group:
    field, _separator, period = name.replace(":", "__").rpartition("__")
    period = "day" if period == "date" else period
    if name in table.names or period not in PERIODS:
        field, period = name, ""
    if field in table.names:
        column = table.column(field)
        if column.kind in ("date", "datetime") if period else column.comparable:
            return Group(name, column, period)
    dates = [each.name for each in table.columns if each.kind in ("date", "datetime")]
    names = [each.name for each in table.columns if each.comparable] + [f"{each}__month" for each in dates]
    periods = f" In place of month: {', '.join(each for each in PERIODS if each != 'month')}." if dates else ""
    raise ToolError(f"Records cannot be grouped by {name!r}. They can by: {', '.join(names)}.{periods}")


def _figure(table: Table, measure: Measure) -> Figure:
    def fits(column: Column) -> bool:
        if measure.fn in ("sum", "avg"):
            # A value of a related row would be added once for each row that points to it.
            is_amount = column.kind in (*NUMBERS, "duration") and not column.field.is_relation
            return is_amount and not (column.many or column.shared)
        return not column.many and (column.comparable if measure.fn == "count" else column.kind in ORDERED)

    if measure.field and fits(column := table.column(measure.field)):
        return Figure(f"{measure.field}__{measure.fn}", measure.fn, column)
    names = ", ".join(each.name for each in table.columns if fits(each)) or "none"
    hint = "For a field of a related record, summarize that model."
    raise ToolError(f"{measure.fn} of {table.access.label} needs one of these fields: {names}. {hint}")


def _in_sql(
    rows: QuerySet[Any], groups: list[Group], figures: list[Figure], order: list[tuple[int, bool]], limit: int
) -> tuple[list[Any], int]:
    keys = {f"ak_{index}": group.expression for index, group in enumerate(groups)}
    aggregates = {
        f"ak_{index}": IN_SQL[figure.fn](figure.column.expression if figure.column else "*")
        for index, figure in enumerate(figures, len(groups))
    }
    if not groups:
        totals = rows.aggregate(**aggregates)
        return [[totals[alias] for alias in aggregates]], 1
    grouped = rows.values(**keys).annotate(**aggregates)
    ordering = [(F(f"ak_{index}").desc if down else F(f"ak_{index}").asc)(nulls_last=True) for index, down in order]
    found = [[row[alias] for alias in (*keys, *aggregates)] for row in grouped.order_by(*ordering)[: limit + 1]]
    return found, grouped.count() if len(found) > limit else len(found)


def _in_python(
    table: Table, rows: QuerySet[Any], groups: list[Group], figures: list[Figure], order: list[tuple[int, bool]]
) -> list[Any]:
    """For groups by a to-many field. A join would count a row twice where two of its related rows have one value."""
    lists = {group: read_lists(table, rows, group.column, group.expression) for group in groups if group.column.many}
    selected: dict[Group | Figure, Any] = {group: group.expression for group in groups if group not in lists}
    selected |= {figure: figure.column.expression for figure in figures if figure.column}
    members: defaultdict[tuple[Any, ...], list[dict[Group | Figure, Any]]] = defaultdict(list)
    aliases = {f"ak_{index}": expression for index, expression in enumerate(selected.values())}
    for key, *cells in within_limit(table, rows.annotate(**aliases).values_list("pk", *aliases)):
        row = dict(zip(selected, cells, strict=True))
        for group_key in product(*({*lists[each][key]} or {None} if each in lists else {row[each]} for each in groups)):
            members[group_key].append(row)

    def reckon(figure: Figure, group: list[dict[Group | Figure, Any]]) -> Any:
        present = [row[figure] for row in group if row[figure] is not None] if figure.column else group
        return IN_PYTHON[figure.fn](present) if present or figure.fn == "count" else None

    found = [[*key, *(reckon(figure, group) for figure in figures)] for key, group in members.items()]
    for index, down in reversed(order):
        present = sorted((row for row in found if row[index] is not None), key=lambda row: row[index], reverse=down)
        found = present + [row for row in found if row[index] is None]
    return found

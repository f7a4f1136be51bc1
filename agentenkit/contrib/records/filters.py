"""Turns a filter that a model wrote into a condition that never repeats a row."""

from datetime import date, datetime, time, timedelta
from typing import Any, Literal, get_args

from django.db.models import BooleanField, Case, Exists, ExpressionWrapper, Model, Q, When
from pydantic import BaseModel, ConfigDict, Field

from agentenkit import ToolError
from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import ORDERED, Column, same_row

TextOp = Literal["iexact", "contains", "icontains", "startswith", "istartswith", "endswith", "iendswith"]
OrderOp = Literal["lt", "lte", "gt", "gte", "range"]
Op = Literal["exact", "in", "isnull", OrderOp, TextOp]
MAX_VALUES = 200


class Filter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    field: str
    op: Op = "exact"
    value: values.Value = Field(description="A list for in, [first, last] for range, and true or false for isnull.")
    exclude: bool = Field(default=False, description="Keep the records that do not match.")


def ops_of(column: Column) -> list[str]:
    ops = ["isnull"] if column.kind == "data" else ["exact", "in", "isnull"]
    return [*ops, *get_args(OrderOp) * (column.kind in ORDERED), *get_args(TextOp) * (column.kind == "text")]


def condition(model: type[Model], column: Column, op: str, value: Any, *, exclude: bool = False) -> Q:
    if op == "exact" and value is None:
        op, value = "isnull", True
    if op not in ops_of(column):
        raise ToolError(f"{column.name} cannot be filtered with {op}. Use one of: {', '.join(ops_of(column))}.")
    if op == "isnull":
        exclude ^= values.parse_boolean(f"isnull on {column.name}", value)
        if not (column.many or column.guards) and column.kind != "composite key":
            return _lookup(column, "isnull", exclude)
        found = Q(pk__isnull=False) if column.kind == "composite key" else _lookup(column, "isnull", False)
    else:
        found = _compare(column, op, value)
    found = Q(found, *column.guards)
    if column.many:
        # In one expression, so that the comparison and the guards use the same joins.
        matches = same_row(model._base_manager.alias(ak_matches=ExpressionWrapper(found, BooleanField())))
        found = Q(Exists(matches.filter(ak_matches=True)))
    # Not `~found`, which is null, and so false, where the value is null.
    return Q(Case(When(found, then=False), default=True)) if exclude else found


def _lookup(column: Column, op: str, value: Any) -> Q:
    if column.steps:
        return Q((f"{column.source.name}__{op}", value))
    return Q(column.target.get_lookup(op)(column.source, value))


def _compare(column: Column, op: str, value: Any) -> Q:
    if op == "range":
        if not (isinstance(value, list) and len(value) == 2):
            raise ToolError(f"range on {column.name} needs a list of two values.")
        return _compare(column, "gte", value[0]) & _compare(column, "lte", value[1])
    if op == "in":
        given = value if isinstance(value, list) else [value]
        if len(given) > MAX_VALUES:
            raise ToolError(f"in takes at most {MAX_VALUES} values.")
        if given and column.kind == "datetime":
            return Q(*(_compare(column, "exact", each) for each in given), _connector=Q.OR)
        return _lookup(column, "in", [values.parse(column, each) for each in given])
    parsed = values.parse(column, value, any_choice=op != "exact")
    if column.kind == "datetime" and not isinstance(parsed, datetime):
        return _compare_day(column, op, parsed)
    return _lookup(column, op, parsed)


def _compare_day(column: Column, op: str, day: date) -> Q:
    """A date stands for its whole day, which may have 23 or 25 hours. A range can use the column's index."""
    start, end = (values.localized(datetime.combine(day + timedelta(days), time.min)) for days in (0, 1))
    bounds = {
        "exact": [("gte", start), ("lt", end)],
        "lt": [("lt", start)],
        "lte": [("lt", end)],
        "gt": [("gte", end)],
        "gte": [("gte", start)],
    }
    return Q(*(_lookup(column, *bound) for bound in bounds[op]))

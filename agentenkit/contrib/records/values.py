"""A field's values: read from a model's JSON, and written as JSON or for a person."""

import json
import math
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import formats, timezone
from django.utils.dateparse import parse_date
from django.utils.duration import duration_string
from django.utils.translation import gettext as _

from agentenkit import ToolError
from agentenkit.contrib.records.columns import Column

# Spelled out, since some providers refuse a parameter that has no type.
Id = int | str | list[int | str]
Value = str | bool | int | float | list[str | bool | int | float | list[int | str]] | None

MAX_LISTED = 50
EXPECTED = {
    "date": "a date, as 2030-12-31",
    "datetime": "a date, as 2030-12-31, or a time, as 2030-12-31T14:30",
    "time": "a time, as 14:30",
    "duration": "a duration, as 1:30:00",
    "integer": "a whole number",
    "decimal": "a number",
    "float": "a number",
}


def localized(moment: datetime) -> datetime:
    """In the run's time zone, and naive only on a site without USE_TZ."""
    if timezone.is_naive(moment):
        return timezone.make_aware(moment) if settings.USE_TZ else moment
    return timezone.localtime(moment) if settings.USE_TZ else timezone.make_naive(moment)


def list_choices(column: Column, limit: int = MAX_LISTED) -> str:
    listed = [
        f"{value}" if label.casefold() == str(value).casefold() else f"{dumps(value)} ({label})"
        for value, label in list(column.choices.items())[:limit]
    ]
    more = len(column.choices) - limit
    return ", ".join(listed) + (f" and {more} more, which may be given by their names" if more > 0 else "")


def parse_boolean(name: str, value: Any) -> bool:
    if (text := str(value).lower()) not in ("true", "false", "1", "0"):
        raise ToolError(f"{name} needs true or false.")
    return text in ("true", "1")


def parse(column: Column, value: Any, *, any_choice: bool = False) -> Any:
    """For a datetime, a date stays a date. With `any_choice` the value need not be one of the field's choices."""
    if column.kind == "composite key":
        keys = column.target.fields
        if not (isinstance(value, list) and len(value) == len(keys)):
            raise ToolError(f"{column.name} needs a list: [{', '.join(key.name for key in keys)}].")
        return tuple(parse(Column.of_field(key), each) for key, each in zip(keys, value, strict=True))
    if column.choices and not any_choice:
        return _parse_choice(column, value)
    if column.kind == "boolean":
        return parse_boolean(column.name, value)
    with suppress(ValidationError, ValueError, ArithmeticError):
        if isinstance(value, str | int | float):
            return _parse_text(column, str(value).removesuffix(".0" if column.kind == "integer" else ""))
    expected = EXPECTED.get(column.kind, f"one {column.kind}")
    raise ToolError(f"{column.name} needs {expected}, and not {dumps(value)[:100]}.")


def _parse_text(column: Column, text: str) -> Any:
    parsed = (column.kind == "datetime" and parse_date(text)) or column.target.to_python(text)
    # Beyond these, a database or a change of time zone overflows.
    if (
        (isinstance(parsed, int) and abs(parsed) >= 2**63)
        or (isinstance(parsed, float) and not math.isfinite(parsed))
        or (isinstance(parsed, Decimal) and not (parsed.is_finite() and abs(parsed.adjusted()) < 300))
        or (isinstance(parsed, timedelta) and abs(parsed.days) > 10**8)
        or (column.kind == "datetime" and not "0001-01-02" <= parsed.isoformat() < "9999-12-31")
    ):
        raise OverflowError
    return localized(parsed) if isinstance(parsed, datetime) else parsed


def _parse_choice(column: Column, value: Any) -> Any:
    with suppress(ToolError):
        parsed = parse(column, value, any_choice=True)
        if parsed in column.choices or (parsed == "" and column.field.blank):
            return parsed
    given = str(value).casefold()
    matches = [key for key, label in column.choices.items() if given in (label.casefold(), str(key).casefold())]
    if len(matches) != 1:
        raise ToolError(f"{column.name} has no choice {dumps(value)[:100]}. Its choices are: {list_choices(column)}.")
    return matches[0]


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def normalized(column: Column, value: Any) -> Any:
    """The same on every database. SQLite gives a decimal its places only where a column is selected as it is."""
    if isinstance(value, Decimal) and column.steps and column.kind == "decimal":
        return Decimal(f"{value:.{column.target.decimal_places}f}")
    return localized(value) if isinstance(value, datetime) else value


def as_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return duration_string(value)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes | memoryview):
        return f"[{len(value)} bytes]"
    return value if value is None or isinstance(value, str | int | float | dict) else str(value)


def as_text(column: Column | None, value: Any) -> str:
    """For a card, in the run's language. The column gives the labels of choices."""
    if value is None:
        return ""
    if column and column.kind == "data":
        return dumps(as_json(value))
    if isinstance(value, list | tuple):
        return ", ".join(as_text(column, each) for each in value)
    if column and value in column.choices:
        return column.choices[value]
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    return str(formats.localize(value) if isinstance(value, date | time | Decimal | float) else as_json(value))

"""Shows named values as lines such as `amount: 20`, and reads them back unchanged."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from agentenkit.contrib.evals.jsonl import DECODER


def show(values: Mapping[str, Any]) -> str:
    return "\n".join(f"{_show_name(name)}: {_show_value(value)}" for name, value in values.items())


def _is_plain(text: str) -> bool:
    return bool(text) and text == text.strip() and text.isprintable() and text[0] not in '"[{'


def _show_name(name: str) -> str:
    return name if _is_plain(name) and ":" not in name else json.dumps(name, ensure_ascii=False)


def _show_value(value: Any) -> str:
    """Text is quoted only where it would read as something else, such as "20"."""
    if isinstance(value, str) and _is_plain(value) and _read_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def read(text: str) -> dict[str, Any]:
    values = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line:
            continue
        try:
            name, value = _read_line(line)
        except (ValueError, RecursionError):
            message = _("Line %s: write a name, a colon and a value, and close any quotes and brackets.")
            raise ValidationError(message % number) from None
        if name in values:
            raise ValidationError(_("“%s” is given twice.") % name)
        values[name] = value
    return values


def _read_line(line: str) -> tuple[str, Any]:
    quoted, end = DECODER.raw_decode(line) if line.startswith('"') else (None, 0)
    name, colon, value = (part.strip() for part in line[end:].partition(":"))
    if not colon or bool(name) == bool(end) or name.startswith(("{", "[")):
        raise ValueError(line)
    return name if quoted is None else quoted, _read_value(value)


def _read_value(text: str) -> Any:
    if text.startswith(('"', "[", "{")):
        return DECODER.decode(text)
    with suppress(ValueError):
        return DECODER.decode(text)
    return text

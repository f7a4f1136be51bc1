"""What a query found, and the form in which a model gets it."""

from dataclasses import dataclass, field
from typing import Any

from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import Column

# Below the default of MAX_RESULT_CHARS_FOR_MODEL, so that a model is not sent JSON that is cut off.
RESULT_CHARS = 30_000
VALUE_CHARS = 1_000


@dataclass(frozen=True)
class Heading:
    name: str
    label: str
    # Where the values are a field's own, for the labels of its choices.
    column: Column | None = None
    numeric: bool = False


@dataclass(frozen=True, kw_only=True)
class Result:
    headings: list[Heading]
    rows: list[list[Any]]
    # How many rows there are without a limit.
    total: int
    # Of a find: the instance of each row, if they were asked for.
    objects: list[Any] = field(default_factory=list)
    # Of a summary: how many of the headings are groups.
    groups: int = 0

    def for_model(self) -> list[dict[str, Any]]:
        """The first rows, as many as fit. Long values are cut, and less so where there are few rows."""
        longest = max(VALUE_CHARS, RESULT_CHARS // 2 // max(1, len(self.rows)))
        fitting: list[dict[str, Any]] = []
        size = 0
        for row in self.rows:
            cells = {
                each.name: _cut(values.as_json(value), longest) for each, value in zip(self.headings, row, strict=True)
            }
            size += len(values.dumps(cells)) + 2
            if fitting and size > RESULT_CHARS:
                break
            fitting.append(cells)
        return fitting


def _cut(value: Any, longest: int) -> Any:
    text = values.dumps(value) if isinstance(value, list | dict) else value
    if isinstance(text, str) and len(text) > longest:
        return f"{text[:longest]} [Cut: {len(text) - longest} more characters.]"
    return value

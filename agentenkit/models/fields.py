import json
from typing import TYPE_CHECKING, Any, TypeVar

from django.db import models
from django.db.models.base import ModelState

from agentenkit.values import dumps

Row = TypeVar("Row", bound=models.Model)

if TYPE_CHECKING:
    AnyField = models.Field[Any, Any]
else:
    AnyField = models.Field


class OrderedJSONField(AnyField):
    """JSON kept as text, since PostgreSQL's jsonb reorders keys and a card must read the same after a reload."""

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dumps(value)

    def from_db_value(self, value: str | None, *args: object) -> Any:
        return None if value is None else json.loads(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)


class DatabaseTime(models.Expression):
    output_field = models.DateTimeField()

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[str]]:
        if connection.vendor == "sqlite":
            return "strftime('%%Y-%%m-%%d %%H:%%M:%%f', 'now', %s)", (f"{self.seconds:+.3f} seconds",)
        return "(statement_timestamp() + %s::interval)", (f"{self.seconds:+.3f} seconds",)


def database_time(seconds: float = 0) -> Any:
    """So many seconds from now by the database's clock, the only one that every process shares."""
    return DatabaseTime(seconds)


def twin(row: Row) -> Row:
    """As `copy.copy`, in a fraction of its time, and without the related rows that this one has cached."""
    other = type(row).__new__(type(row))
    vars(other).update(vars(row), _state=ModelState())
    other._state.adding, other._state.db = row._state.adding, row._state.db
    return other

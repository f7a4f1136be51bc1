"""The database's clock, as an expression."""

from typing import Any

from django.db import models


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
    """The time `seconds` from now by the database's clock, which is the only clock that all processes share."""
    return DatabaseTime(seconds)

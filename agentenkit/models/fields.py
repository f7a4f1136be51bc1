import json
from typing import Any

from django.db import models

from agentenkit.utils.values import dumps


class OrderedJSONField(models.Field):
    """JSON kept as text, since PostgreSQL's jsonb reorders keys and a card must read the same after a reload."""

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dumps(value)

    def from_db_value(self, value: str | None, *args: object) -> Any:
        return None if value is None else json.loads(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)

"""What we rely on in Django's admin beyond its documentation: the collector behind "Are you sure?"."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from django.contrib.admin import utils
from django.db.models import Model


def extend_delete_confirmation(
    also_deleted: Callable[[Sequence[Model]], Iterable[tuple[Model, Model]]],
    is_unlisted: Callable[[type[Model], type[Model]], bool],
    reading: Callable[[], AbstractContextManager[None]],
) -> None:
    """Change what every delete confirmation lists. What is then deleted stays the same.

    `also_deleted` gives (row, dependant) for rows of one model. `is_unlisted` gets a model and one that refers to it.
    The rows are read inside `reading()`.
    """

    class NestedObjects(utils.NestedObjects):
        def collect(self, objs: Any, *args: Any, **kwargs: Any) -> None:
            with reading():
                super().collect(objs, *args, **kwargs)
            dependants: list[Any] = []
            listed: Any = self.model_objs
            for row, dependant in also_deleted(list(objs)):
                if dependant not in listed.get(type(dependant), ()):
                    vars(dependant)["listed_under"] = row
                    dependants.append(dependant)
            if dependants:
                self.collect(dependants, source=type(dependants[0].listed_under), source_attr="listed_under")

        def related_objects(self, related_model: Any, related_fields: Any, objs: Any) -> Any:
            rows = super().related_objects(related_model, related_fields, objs)
            return rows.none() if is_unlisted(type(objs[0]), related_model) else rows

    vars(utils)["NestedObjects"] = NestedObjects

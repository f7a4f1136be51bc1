"""Chooses which queued runs to wake: tenants take turns, and so do the people within each."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

from django.db.models import QuerySet

from agentenkit.models import Run

# The owner of some runs: a scope, or a scope and an account.
Owner = tuple[str, ...]
FIELDS = ("scope", "account")
MAX_REMEMBERED = 10_000


class Turns:
    """Each query is one look into the index of queued runs, so its cost does not grow with their number."""

    def __init__(self, room_for: Callable[..., int]) -> None:
        self.room_for = room_for
        # The scope that had the last turn, under (), and each scope's last account.
        self.last: dict[Owner, str] = {}

    def choose(self, waiting: QuerySet[Run], room: int, owner: Owner = ()) -> list[Run]:
        if len(owner) == len(FIELDS):
            return list(waiting[:room])
        if len(self.last) > MAX_REMEMBERED:
            self.last.clear()
        field, chosen = FIELDS[len(owner)], list[Run]()
        in_turn = _values_after(waiting, field, self.last.get(owner))
        values = list(islice((value for value in in_turn if self.room_for(*owner, value)), room))
        for number, value in enumerate(values):
            part = min(math.ceil((room - len(chosen)) / (len(values) - number)), self.room_for(*owner, value))
            chosen += self.choose(waiting.filter(**{field: value}), part, (*owner, value))
            self.last[owner] = value
        return chosen


def _values_after(runs: QuerySet[Run], field: str, last: str | None) -> Iterator[str]:
    """The field's distinct values: those after `last`, and then those from the start up to it."""
    values = runs.order_by(field).values_list(field, flat=True)
    ranges = [values] if last is None else [values.filter(**{f"{field}__{op}": last}) for op in ("gt", "lte")]
    for part in ranges:
        value = part.first()
        while value is not None:
            yield value
            value = None if value == last else part.filter(**{f"{field}__gt": value}).first()

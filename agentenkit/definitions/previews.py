"""What a tool tells its approver that a call will do."""

from collections.abc import Iterable, Sequence
from typing import Any


class Preview:
    """Each row is (label, before, after). None stands for no value, as before something is added.

    With `private`, only operators and those who may answer the card see it.
    """

    def __init__(
        self, title: object, rows: Iterable[Sequence[Any]] = (), url: object = "", *, private: bool = False
    ) -> None:
        self.title, self.url, self.private = title, url, bool(private)
        self.rows = list(rows)
        if not all(isinstance(row, tuple | list) and len(row) == 3 for row in self.rows):
            raise TypeError("Each of a Preview's rows must be (label, before, after).")

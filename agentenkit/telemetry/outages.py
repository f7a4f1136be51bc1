import logging
from dataclasses import dataclass
from types import TracebackType

from django.db import Error


@dataclass
class OutageLog:
    """Put it around each round of an endless loop. It swallows errors, and logs only the first of a series."""

    logger: logging.Logger
    message: str
    # Whether the last round failed.
    failing: bool = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        is_error = isinstance(error, Exception)
        if is_error and not self.failing:
            self.logger.warning("%s: %r", self.message, error, exc_info=not isinstance(error, Error | OSError))
        self.failing = is_error
        return is_error

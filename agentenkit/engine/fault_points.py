"""Named points at which a test can crash the engine."""

from collections.abc import Callable
from typing import Literal

from agentenkit.models import Run

Point = Literal[
    "claimed",
    "model_started",
    "model_answered",
    "answer_committed",
    "tool_starting",
    "tool_returned",
    "tool_committed",
    "routed",
    "parking",
    "output_starting",
    "output_returned",
    "output_committed",
]

hooks: list[Callable[[Point, Run], None]] = []


class Crash(BaseException):
    """Simulates a killed worker: nothing is cleaned up."""


def point(name: Point, run: Run) -> None:
    for hook in hooks:
        hook(name, run)

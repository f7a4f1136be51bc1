"""Bar charts by day, laid out here and drawn as SVG by a template."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date

WIDTH, LEFT, TOP, HEIGHT = 440, 84, 10, 120

Axis = Callable[[float], str]


@dataclass(frozen=True)
class Bar:
    day: date
    label: str
    # Strings, so that no locale puts a comma in them.
    x: str
    y: str
    width: str
    height: str


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    # The figure for the whole period.
    total: str
    bars: list[Bar]
    # Each grid line's y and label.
    ticks: list[tuple[int, str]]


def chart(
    name: str, title: str, total: str, points: Sequence[tuple[date, float, str]], axis: Axis, least: float
) -> Chart:
    """`points` are (day, value, label). `axis` formats a tick's value, and the axis goes up to `least` or more."""
    top = _round_up(max(least, *(value for _day, value, _label in points)))
    pitch = (WIDTH - LEFT) / len(points)
    bars = []
    for index, (day, value, label) in enumerate(points):
        # A value above zero is always visible.
        height = max(HEIGHT * value / top, 1) if value > 0 else 0
        box = (LEFT + (index + 0.1) * pitch, TOP + HEIGHT - height, 0.8 * pitch, height)
        bars.append(Bar(day, label, *(f"{each:.1f}" for each in box)))
    return Chart(
        name, title, total, bars, [(TOP + HEIGHT * (2 - half) // 2, axis(top * half / 2)) for half in range(3)]
    )


def _round_up(value: float) -> float:
    """Round up to a round number whose half is round too."""
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (1, 2, 4, 6, 8, 10) if step * magnitude >= value)

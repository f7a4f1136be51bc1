"""Names, values and figures, as people read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.utils.formats import number_format
from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentenkit.conf import config
from agentenkit.models import Thread
from agentenkit.utils.labels import label_of
from agentenkit.utils.links import safe_link

VALUE_CHARS = 20_000
# Indentation may make a large value this many times longer. Only JSON with a line this deep can exceed that.
MAX_GROWTH, DEEP_LINE = 6, "\n" + " " * 8

label = label_of


@dataclass(frozen=True)
class Source:
    title: str
    url: str
    number: int


def value(data: Any, limit: int | None = VALUE_CHARS) -> str:
    """Text as it is, and anything else as JSON. A `limit` of 0 shows all of it."""
    text = data if isinstance(data, str) else _json(data)
    if not limit or len(text) <= limit:
        return text
    return text[:limit] + "\n" + _("… and %s more characters") % count(len(text) - limit)


def _json(data: Any) -> str:
    """Indented, unless the data is nested so deeply that the indentation would be most of the text."""
    indented = to_json(data, indent=2, fallback=str).decode()
    if len(indented) <= VALUE_CHARS or DEEP_LINE not in indented:
        return indented
    compact = to_json(data, fallback=str).decode()
    return compact if len(indented) > MAX_GROWTH * len(compact) else indented


def count(number: int) -> str:
    return number_format(number, force_grouping=True)


def epoch_ms(at: datetime | None) -> str:
    """Milliseconds since the epoch, for the timer."""
    return f"{at.timestamp() * 1000:.0f}" if at else ""


def source(given: Mapping[str, Any], number: int) -> Source:
    url = str(given.get("url") or "")
    return Source(str(given.get("title") or url), safe_link(url), number)


def usage(thread: Thread) -> dict[str, str]:
    tokens, cost = thread.input_tokens + thread.output_tokens, Decimal(thread.cost_micros).scaleb(-6)
    amount = number_format(round(cost, 2 if cost >= 1 else 4), force_grouping=True)
    return {
        "tokens": count(tokens) if tokens else "",
        # Some steps had no price, so the sum is a lower bound.
        "cost": f"{'≥ ' * thread.unpriced}{amount} {config().currency}" if cost else "",
        "load": f"{min(thread.context_tokens / thread.context_limit, 1) * 100:.0f}" if thread.context_limit else "",
    }

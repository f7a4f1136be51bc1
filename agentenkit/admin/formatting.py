"""Formats values for the admin's pages."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django.utils import timezone
from django.utils.formats import date_format, number_format, time_format
from django.utils.html import format_html
from django.utils.translation import gettext as _

from agentenkit.actions.admin_search import SHORT_ID_CHARS
from agentenkit.actions.usage import Usage
from agentenkit.conf import config
from agentenkit.ui import display

# In a transcript or a timeline. A tool call's own page shows everything.
EXCERPT_CHARS = 4000

Facts = list[tuple[str, Any]]


def badge(status: str, label: object) -> str:
    return format_html('<span class="ak-badge ak-is-{}">{}</span>', status.lower(), label)


def short_id(pk: object) -> str:
    return str(pk)[:SHORT_ID_CHARS]


def deleted(pk: object) -> str:
    return _("%s (deleted)") % short_id(pk)


def moment(at: datetime) -> str:
    """In two short parts, so that a narrow column breaks between them."""
    at = timezone.localtime(at) if timezone.is_aware(at) else at
    parts = date_format(at, "SHORT_DATE_FORMAT"), time_format(at)
    return format_html('<time class="ak-moment"><span>{}</span> <span>{}</span></time>', *parts)


def number(value: float) -> str:
    return number_format(round(value), force_grouping=True)


def money(micros: float) -> str:
    micros = round(micros)
    places = 6 if 0 < micros < 10_000 else 4 if 0 < micros < 1_000_000 else 2
    amount = round(Decimal(micros) / 1_000_000, places)
    return f"{number_format(amount, places, force_grouping=True)} {config().currency}"


def cost(micros: int | None, unpriced: object = False) -> str:
    """An unknown price is shown as such, never as zero."""
    if micros is None or (unpriced and not micros):
        return _("unpriced")
    return _("%s + unpriced") % money(micros) if unpriced else money(micros)


def percent(share: float) -> str:
    return f"{share:.0%}"


def satisfaction(up: int, down: int) -> str:
    """With the counts, since a share of few ratings says little."""
    if not up + down:
        return "-"
    counts = {"share": percent(up / (up + down)), "up": number(up), "all": number(up + down)}
    return _("%(share)s (%(up)s of %(all)s)") % counts


def tokens(input: int, cached: int, output: int, reasoning: int) -> str:
    counts = {"input": input, "cached": cached, "output": output, "reasoning": reasoning}
    template = _("%(input)s in (%(cached)s cached), %(output)s out (%(reasoning)s reasoning)")
    return template % {name: number(count) for name, count in counts.items()}


def usage_facts(usage: Usage) -> Facts:
    return [
        (_("Tokens"), tokens(usage.input, usage.cached, usage.output, usage.reasoning)),
        (_("Cost"), cost(usage.micros, usage.unpriced)),
    ]


def seconds(count: float) -> str:
    if count < 1:
        return _("%s ms") % round(count * 1000)
    for limit, size, unit in [(120, 1, _("%s s")), (7200, 60, _("%s min")), (172_800, 3600, _("%s h"))]:
        if count < limit:
            return unit % number_format(round(count / size, 1), 1)
    return _("%s days") % number_format(round(count / 86_400, 1), 1)


def duration(start: datetime | None, end: datetime | None) -> str:
    # The two times may come from different machines' clocks.
    return seconds(max((end - start).total_seconds(), 0)) if start and end else ""


def age(start: datetime) -> str:
    return duration(start, timezone.now())


def contents(*pairs: tuple[str, Any], whole: bool = False) -> Facts:
    """Labelled texts and JSON values, without those that are empty."""
    texts = [(label, display.value(value, 0)) for label, value in pairs if value not in (None, "", [], {})]
    return [
        (label, each if whole or len(each) <= EXCERPT_CHARS else each[:EXCERPT_CHARS] + "…") for label, each in texts
    ]


def preview_text(preview: dict[str, Any] | None) -> str:
    """In an audit record, a removal of text may have changed the keys too."""
    if not preview or not preview.keys() >= {"title", "rows", "omitted", "url"}:
        return display.value(preview, 0) if preview else ""
    rows = [f"{label}: {before or '—'} → {after or '—'}" for label, before, after in preview["rows"]]
    omitted = f"… (+{preview['omitted']})" if preview["omitted"] else ""
    return "\n".join(filter(None, [preview["title"], *rows, omitted, preview["url"]]))


def requester(user: Any, visitor: object) -> str:
    return user.get_username() if user else _("A visitor") if visitor else _("No user")

"""What the card of a find or a summary shows. It is stored with the call, so drawing it needs no query."""

from dataclasses import replace
from itertools import compress
from typing import Any

from django.utils.text import capfirst

from agentenkit.contrib.records import values
from agentenkit.contrib.records.results import Result
from agentenkit.contrib.records.table import Table
from agentenkit.utils.links import safe_link

CELL_CHARS = 120
MAX_BARS = 31


def card(table: Table, result: Result, shown: int) -> dict[str, Any]:
    access, ctx = table.access, table.ctx
    if result.objects:
        kept = [access.is_on_card(ctx, each.name) for each in result.headings]
        rows = [list(compress(row, kept)) for row in result.rows[:shown]]
        result = replace(result, headings=list(compress(result.headings, kept)), rows=rows)
    texts = [
        [_short(values.as_text(each.column, value)) for each, value in zip(result.headings, row, strict=True)]
        for row in result.rows[:shown]
    ]
    urls = [safe_link(access.get_url(ctx, obj)) for obj in result.objects[:shown]] or [""] * shown
    return {
        "title": str(capfirst(table.model._meta.verbose_name_plural)),
        "total": result.total,
        "headings": [{"label": str(capfirst(each.label)), "numeric": each.numeric} for each in result.headings],
        "rows": [{"url": url, "cells": _cells(result, row)} for url, row in zip(urls, texts, strict=True)],
        "chart": _chart(result, texts),
        "downloadable": result.total <= access.max_export_rows,
        "user": str(getattr(ctx.user, "pk", None)),
    }


def _cells(result: Result, texts: list[str]) -> list[dict[str, Any]]:
    return [{"text": text, "numeric": each.numeric} for each, text in zip(result.headings, texts, strict=True)]


def _short(text: str) -> str:
    return text if len(text) <= CELL_CHARS else f"{text[:CELL_CHARS]}…"


def _chart(result: Result, texts: list[list[str]]) -> dict[str, Any] | None:
    """Bars for the first measure that is a number. `x` and `width` are percentages, as text that is never localised."""
    if not (result.groups and texts):
        return None
    index = next(index for index, each in enumerate(result.headings) if each.numeric)
    amounts = [float(row[index] or 0) for row in result.rows[: min(len(texts), MAX_BARS)]]
    low = min(0, *amounts)
    span = (max(0, *amounts) - low) or 1
    bars = [
        {
            "label": " · ".join(text or "–" for text in cells[: result.groups]),  # noqa: RUF001
            "value": cells[index],
            "x": f"{(min(amount, 0) - low) / span:.2%}",
            "width": f"{abs(amount) / span:.2%}",
        }
        for amount, cells in zip(amounts, texts, strict=False)
    ]
    return {"label": str(capfirst(result.headings[index].label)), "bars": bars}

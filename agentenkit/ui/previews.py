"""A call's preview as an approver reads it, with invisible characters shown."""

from typing import Any

from agentenkit.ui.arguments import mark_invisible


def table_of(preview: dict[str, Any] | None) -> dict[str, Any] | None:
    """The context of cards/preview.html. It has no "Before" column if nothing had a value."""
    if not preview:
        return None
    rows = preview["rows"]
    return preview | {
        "title": mark_invisible(preview["title"]),
        "rows": [[cell and mark_invisible(cell) for cell in row] for row in rows],
        "has_before": any(before is not None for _label, before, _after in rows),
    }

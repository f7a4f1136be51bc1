"""Calls a tool's preview function, and converts the result to what a call stores."""

import hashlib
import logging
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime
from itertools import takewhile
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import formats, timezone, translation
from django.utils.translation import gettext as _

from agentenkit.context.run_context import Context
from agentenkit.db import is_transient
from agentenkit.definitions.previews import Preview
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused, ToolError
from agentenkit.models import ToolCall
from agentenkit.utils import values
from agentenkit.utils.links import safe_link
from agentenkit.utils.time_zones import zone_or_none

logger = logging.getLogger(__name__)

MAX_ROWS = 1000
MAX_CHARS = 100_000
VALUE_CHARS = 2000
LABEL_CHARS = 300
URL_CHARS = 2000


@dataclass(frozen=True)
class StoredPreview:
    """The default stands for no preview."""

    # For `ToolCall.preview`. It is cut to a size that can be shown.
    shown: dict[str, Any] | None = None
    # Of the whole title and all rows, so that a change in a part that was cut is noticed too.
    digest: str = ""

    def fields(self, *, changed: bool = False) -> dict[str, Any]:
        return {"preview": self.shown, "preview_digest": self.digest, "preview_changed": changed}

    def overwrites_unseen(self, call: ToolCall) -> bool:
        """Whether it has a value to overwrite, or a link, that the call's card did not show."""
        new, seen = self.shown, call.preview
        if not (new and seen) or new["url"] != seen["url"] or new["omitted"]:
            return True
        unseen = _old_values(new) - _old_values(seen)
        # A value that was cut may differ in the part that is not shown.
        return bool(unseen) or any("…" in before for _label, before in _old_values(new))


def _old_values(shown: dict[str, Any]) -> Counter[tuple[str, str]]:
    return Counter((label, before) for label, before, _after in shown["rows"] if before is not None)


def make(tool: Tool, ctx: Context, arguments: dict[str, Any], *, for_approvers: bool) -> StoredPreview:
    """Raises `Refused` for a call that must not run.

    The function runs in the run's language and time zone, as the tool does, whichever process calls it.
    """
    if tool.preview is None:
        return StoredPreview()
    # The same context before and after the approval, with instances of its own. What it emits or changes is dropped.
    ctx = ctx.branch(approved_by=None, idempotency_key="", atomic=True, notify=lambda: None)
    ctx.reload()
    if ctx.subject_gone:
        raise Refused(_("What this conversation is about no longer exists."), reason="invalid")
    language = ctx.run.language or settings.LANGUAGE_CODE
    try:
        # In a transaction, so that the function may use select_for_update().
        with translation.override(language), timezone.override(zone_or_none(ctx.run.time_zone)), transaction.atomic():
            preview = tool.preview(ctx, **tool.validate(arguments))
            if preview is None:
                return StoredPreview()
            if not isinstance(preview, Preview):
                raise TypeError(f"A preview function must return a Preview or None, not {type(preview)}.")
            # An approver need not read the requester's language.
            with translation.override(settings.LANGUAGE_CODE if for_approvers else language):
                return StoredPreview(_shown(preview), _digest(preview))
    except Refused:
        raise
    except ToolError as error:
        raise Refused(values.clean_text(str(error)), reason="invalid") from None
    except Exception as error:
        if is_transient(error):
            raise
        logger.exception("The preview of the tool %s failed.", tool.name)
        raise Refused(_("This call was refused, because its preview failed."), reason="invalid") from None


def if_changed(
    tool: Tool, ctx: Context, call: ToolCall, arguments: dict[str, Any], permission: str
) -> StoredPreview | None:
    """The preview as it is now, if that is not the one that the call's card has."""
    if call.attempt and call.guarantee == tool.guarantee == "idempotent":
        # The earlier attempt may have changed it, and this one only finishes that attempt's work.
        return None
    now = make(tool, ctx, arguments, for_approvers=bool(permission))
    return None if now.digest == call.preview_digest else now


def _digest(preview: Preview) -> str:
    """Without the URL, which may be signed with the time, and the order of rows, which a query may not fix."""
    with translation.override(None):
        rows = sorted(values.dumps([_text(cell, exact=True) for cell in row]) for row in preview.rows)
        return hashlib.sha256(values.dumps([_text(preview.title, exact=True), rows]).encode()).hexdigest()


def _shown(preview: Preview) -> dict[str, Any]:
    rows: list[list[str | None]] = []
    size = 0
    for label, before, after in preview.rows[:MAX_ROWS]:
        row = [_cut(_text(label) or "", LABEL_CHARS), *_cut_pair(_text(before), _text(after))]
        if (size := size + sum(len(cell or "") for cell in row)) > MAX_CHARS:
            break
        rows.append(row)
    url = values.clean_text(str(preview.url or ""))
    return {
        "title": _cut(_text(preview.title) or "", LABEL_CHARS),
        "rows": rows,
        "omitted": len(preview.rows) - len(rows),
        "url": safe_link(url) if len(url) <= URL_CHARS else "",
        "private": preview.private,
    }


def _text(value: Any, *, exact: bool = False) -> str | None:
    """With `exact`, it does not depend on the language, and a time keeps its seconds."""
    if value is None:
        return None
    if isinstance(value, list | tuple | set | frozenset | QuerySet):
        items = [_text(item, exact=exact) or "" for item in value]
        items = items if isinstance(value, list | tuple) else sorted(items)
        return values.dumps(items) if exact else ", ".join(items)
    if isinstance(value, dict):
        return values.dumps(values.clean_json(value))
    if not exact:
        if isinstance(value, bool):
            return _("Yes") if value else _("No")
        if isinstance(value, datetime) and timezone.is_aware(value):
            local = timezone.localtime(value)
            return f"{formats.localize(local)} {local.tzname()}"
        if isinstance(value, date):
            return str(formats.localize(value))
    return values.clean_text(str(value))


def _cut_pair(before: str | None, after: str | None) -> list[str | None]:
    """Of two long texts, keep the place where they begin to differ."""
    if before and after and before != after and max(len(before), len(after)) > VALUE_CHARS:
        shared = sum(1 for _pair in takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False)))
        if (start := shared - 100) > 0:
            before, after = f"…{before[start:]}", f"…{after[start:]}"
    return [text and _cut(text, VALUE_CHARS) for text in (before, after)]


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}… " + _("(cut; characters left out: %s)") % (len(text) - limit)

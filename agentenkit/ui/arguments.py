"""A call's arguments as an approver reads them: whole, with their defaults, and with invisible characters shown."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agentenkit.definitions.argument_defaults import Defaults, with_defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.ui import display

# Python calls these printable, but they draw nothing: joiners, fillers, variation selectors and the blank Braille cell.
BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


@dataclass(frozen=True)
class Row:
    label: SafeString
    value: SafeString
    # Text, as against a number or a structure, which is shown as JSON.
    is_text: bool = False
    note: str = ""


def rows_of(arguments: dict[str, Any], schema: Schema) -> list[Row]:
    defaults, found = Defaults(schema, arguments), []
    full = with_defaults(arguments, defaults.found)
    for name in schema.properties | full:
        value, is_given = full.get(name), name in arguments
        if name not in full:
            note = _("left to the tool")
        elif value is None:
            note = _("none") if is_given else _("none by default")
        elif value == "":
            note = _("empty") if is_given else _("empty by default")
        else:
            note = "" if is_given else _("default")
        text = "" if value is None else as_text(value)
        found.append(
            Row(mark_invisible(display.label(name)), mark_invisible(text), isinstance(value, str | bool), note)
        )
    if not defaults.complete:
        found.append(Row(mark_invisible("…"), mark_invisible(""), note=_("There are more defaults than can be shown.")))
    return found


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    return display.value(value, 0)


def mark_invisible(text: str) -> SafeString:
    """HTML in which each character that is invisible, or changes the direction of others, shows as its code point."""
    html = []
    for invisible, run in groupby(text, _is_invisible):
        if invisible:
            html.append(f'<mark class="ak-code-point" dir="ltr">{" ".join(f"U+{ord(c):04X}" for c in run)}</mark>')
        else:
            html.append(escape("".join(run)))
    return SafeString("".join(html))


def _is_invisible(character: str) -> bool:
    return character not in "\n\t" and (not character.isprintable() or BLANK.match(character) is not None)

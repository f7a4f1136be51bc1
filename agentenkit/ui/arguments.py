"""A call's arguments as an approver reads them: whole, with their defaults, and with nothing unseen."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agentenkit.ui import display
from agentenkit.ui.schemas import Defaults, Schema

# Python calls these printable, but they draw nothing: joiners, fillers, variation selectors and the blank Braille cell.
BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


@dataclass(frozen=True)
class Row:
    label: SafeString
    value: SafeString
    # Text, as against a number or a structure, which is shown as JSON.
    is_text: bool = False
    note: str = ""


def rows(arguments: dict[str, Any], schema: Schema) -> list[Row]:
    defaults, found = Defaults(), []
    full = defaults.add(schema, arguments)
    for name in schema.properties | full:
        label, value = revealed(display.label(name)), full.get(name, "")
        if name not in full:
            note = _("left to the tool")
        elif name not in arguments:
            note = _("empty by default") if value == "" else _("default")
        else:
            note = _("empty") if value == "" else ""
        found.append(Row(label, revealed(display.value(value, 0)), isinstance(value, str), note))
    if defaults.room < 0:
        found.append(Row(revealed("…"), revealed(""), note=_("There are more defaults than can be shown.")))
    return found


def revealed(text: str) -> SafeString:
    """HTML in which each character that is invisible, or changes the direction of others, shows as its code point."""
    html = []
    for unseen, run in groupby(text, _is_unseen):
        if unseen:
            html.append(f'<mark class="ak-code-point" dir="ltr">{" ".join(f"U+{ord(c):04X}" for c in run)}</mark>')
        else:
            html.append(escape("".join(run)))
    return SafeString("".join(html))


def _is_unseen(character: str) -> bool:
    return character not in "\n\t" and (not character.isprintable() or BLANK.match(character) is not None)

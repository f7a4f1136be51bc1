"""The copies of a piece of text, as an operator reads them."""

from dataclasses import dataclass

from django.utils.text import capfirst

from agentenkit.admin.base import ConsoleAdmin
from agentenkit.models import Message, ToolCall
from agentenkit.transitions.text_copies import Copy
from agentenkit.transitions.text_matching import Excerpt

EXCERPTS_PER_FIELD = 5


@dataclass(frozen=True)
class Place:
    row: str
    # Empty where the row has no page.
    url: str
    field: str
    excerpts: list[Excerpt]
    more: int


def places(console: ConsoleAdmin, copies: list[Copy]) -> list[Place]:
    # A message's text is stored twice, and shown once.
    in_parts = {copy.row.pk for copy in copies if isinstance(copy.row, Message) and copy.field == "parts"}
    return [_place(console, copy) for copy in copies if not (copy.field == "text" and copy.row.pk in in_parts)]


def _place(console: ConsoleAdmin, copy: Copy) -> Place:
    row, opts = copy.row, copy.row._meta
    name = row.get_role_display() if isinstance(row, Message) else row.name if isinstance(row, ToolCall) else ""
    field = next(field for field in opts.concrete_fields if field.name == copy.field)
    return Place(
        row=f"{capfirst(opts.verbose_name)} ({name})" if name else str(capfirst(opts.verbose_name)),
        url=console.url(f"{opts.model_name}_change", row.pk),
        field=str(field.verbose_name),
        excerpts=copy.excerpts[:EXCERPTS_PER_FIELD],
        more=max(len(copy.excerpts) - EXCERPTS_PER_FIELD, 0),
    )

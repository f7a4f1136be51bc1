"""A thread's entries as an operator reads them: as plain text, with what was superseded or private."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django.http import Http404, HttpRequest
from django.utils.translation import gettext as _

from agentenkit.admin import formatting
from agentenkit.admin.base import can_read
from agentenkit.errors import Refused
from agentenkit.models import Feedback, Message, Thread, ToolCall

if TYPE_CHECKING:
    from agentenkit.feed import Entry


@dataclass(frozen=True)
class Line:
    entry: "Entry"
    # For a tool entry, the message that made the call. None while it streams.
    message: Message | None
    speaker: str
    state: str
    contents: formatting.Facts
    # Everybody's ratings of it.
    feedback: list[Feedback] = field(default_factory=list)


def call_contents(call: ToolCall, *, whole: bool = False, with_preview: bool = True) -> formatting.Facts:
    return formatting.contents(
        (_("Preview"), formatting.preview_text(call.preview) if with_preview else ""),
        (_("Proposed arguments"), None if call.edited_arguments is None else call.proposed_arguments),
        (_("Arguments"), call.arguments),
        (_("Question"), call.wait.get("question")),
        (_("Progress"), (call.open and call.progress) or ""),
        (_("Result"), call.result),
        (_("Shown to the user"), call.display),
        (_("Sources"), call.sources),
        (_("File"), [file.name for file in call.file_parts]),
        (_("Error detail"), call.error_detail),
        whole=whole,
    )


def transcript(request: HttpRequest, thread: Thread, end: int | None = None) -> dict[str, Any]:
    """The entries before the URL's `before`, or else before `end`, or else the latest and any streaming text."""
    from agentenkit import feed

    if not can_read(request):
        return {}
    cursor = feed.Cursor.parse(request.GET.get("before"))
    if before := cursor.seq if cursor else end:
        page = feed.page_of(thread, before, superseded=True)
    else:
        try:
            page = feed.snapshot(request.user, thread.pk, operator=True).page
        except Refused:
            raise Http404 from None
    messages = Message.objects.defer("parts", "text", "provider").in_bulk(
        {entry.call.message_id for entry in page.entries if entry.call}
    )
    lines = [
        _line(entry, messages.get(entry.call.message_id) if entry.call else entry.message) for entry in page.entries
    ]
    answers = {line.entry.id: line for line in lines if line.message and line.message.rated}
    for given in thread.feedback.filter(message__in=[line.message for line in answers.values()]).order_by("updated_at"):
        if line := answers.get(str(given.message_id)):
            line.feedback.append(given)
    # A run's buttons are on its last line.
    last = {line.message.run_id: line.entry.id for line in lines if line.message and not line.entry.parent_id}
    ends = {entry for run, entry in last.items() if run}
    return {"thread": thread, "lines": lines, "run_ends": ends, "older": page.before, "paged": cursor is not None}


def _line(entry: "Entry", message: Message | None) -> Line:
    if call := entry.call:
        state = formatting.badge(call.status, call.get_status_display())
        return Line(entry, message, call.name, state, call_contents(call))
    if entry.parent_id and entry.role == Message.Role.USER:
        return Line(entry, message, _("Task"), "", [])
    speaker = entry.agent if entry.role == Message.Role.ASSISTANT else str(Message.Role(entry.role).label)
    if entry.role == Message.Role.OPERATOR and message and message.sender:
        speaker = f"{speaker} ({message.sender.get_username()})"
    return Line(entry, message, speaker, "", [])

"""Entries as HTML, the same in a page and on a socket."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.safestring import SafeString

from agentenkit.feed import Entry, Page, Pending, Status
from agentenkit.feed.entries import reasoning_id
from agentenkit.models import Message, ToolCall
from agentenkit.ui import citations, display
from agentenkit.ui.answers import answer_rows
from agentenkit.ui.cards import Card
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.previews import table_of

TOOL_NAME = re.compile(r"[\w-]+")


@dataclass
class Transcript:
    viewer: Viewer
    status: Status

    def page(self, page: Page) -> SafeString:
        nested: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in page.entries:
            nested[entry.parent_id].append(entry)
        answered = {reasoning_id(entry.id) for entry in page.entries if entry.kind == "text"}

        def nest(parent_id: str) -> SafeString:
            html = (self.entry(each, children=nest(each.id), folded=each.id in answered) for each in nested[parent_id])
            return SafeString("".join(html))

        older = page.before and self.viewer.render("entries/older", thread=self.status.thread, before=str(page.before))
        return SafeString((older or "") + nest(""))

    def entry(
        self, entry: Entry, *, body: str | None = None, children: str | None = None, folded: bool = False
    ) -> SafeString:
        """Without `children`, the page keeps those that a tool entry has."""
        thread = self.status.thread
        if entry.call:
            return self._tool(entry, entry.call, children)
        context = {"entry": entry, "message": entry.message, "thread": thread}
        if entry.role == Message.Role.SYSTEM or (entry.message and entry.message.redacted):
            return self.viewer.render("entries/note", **context)
        if entry.role == Message.Role.USER:
            own = entry.message is not None and entry.message.sender_id == self.viewer.user.pk
            return self.viewer.render("entries/user", editable=own and not entry.parent_id, **context)
        return self.viewer.render(
            "entries/reasoning" if entry.kind == "reasoning" else "entries/answer",
            body=SafeString(citations.render(entry.text, entry.sources, entry.id) if body is None else body),
            folded=folded or not entry.streaming,
            **context,
        )

    def _tool(self, entry: Entry, call: ToolCall, children: str | None) -> SafeString:
        waits = call.status == ToolCall.Status.WAITING
        pending = next((each for each in self.status.pending if waits and each.call.pk == call.pk), None)
        result = call.shown_result
        failed = entry.state == "error" and isinstance(result, dict)
        context = {"entry": entry, "call": call, "thread": self.status.thread, "pending": pending}
        card = self.viewer.render(
            *_card_templates(call),
            arguments=call.arguments,
            found=_sources(call, folded=True),
            result=result,
            error=result.get("error") if failed else None,
            **context,
        )
        return self.viewer.render(
            "entries/tool",
            card=card,
            waiting=self._waiting_card(pending) if pending else "",
            answer=answer_rows(call),
            preview=None if waits else table_of(call.shown_preview()),
            children=children,
            sources=_sources(call, folded=False),
            **context,
        )

    def _waiting_card(self, pending: Pending) -> SafeString:
        card = Card(pending.call, can_respond=pending.can_respond)
        return self.viewer.render("cards/waiting", pending=pending, call=pending.call, card=card)


def _sources(call: ToolCall, *, folded: bool) -> list[display.Source]:
    """Passages are for the answer to cite, so the card lists them only when it is opened."""
    if call.reason == ToolCall.Reason.SUBAGENT:
        return []
    return [
        # No model has read a final result, whose own text can only count its sources from 1.
        display.source(source, at if call.final else source.get("number", at))
        for at, source in enumerate(call.sources, 1)
        if folded == ("passage" in source and not call.final)
    ]


def _card_templates(call: ToolCall) -> Sequence[str]:
    # A call that failed before it began may have any name and any arguments, which no host's template expects.
    invalid = call.status == ToolCall.Status.FAILED and not call.attempt
    own = [] if invalid or not TOOL_NAME.fullmatch(call.name) else [f"tools/{call.name}"]
    return [*own, "entries/call"]

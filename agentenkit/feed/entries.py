"""Turns messages and tool calls into the entries that people see."""

import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from django.db.models import Min, QuerySet
from django.utils.translation import gettext as _

from agentenkit.definitions.context import User
from agentenkit.definitions.policy import policy
from agentenkit.models import Feedback, Message, Thread, ToolCall
from agentenkit.models.thread import owner_key
from agentenkit.parts import Call, Effect, File, Source, reasoning_of
from agentenkit.transitions import sources
from agentenkit.utils import lazy_imports

PAGE_MESSAGES = 40


@dataclass(slots=True)
class Entry:
    """A text entry has its message's id, and a tool entry its call's."""

    id: str
    kind: Literal["text", "reasoning", "tool"]
    role: str
    text: str
    agent: str
    run_id: str
    # The tool call whose subagent it belongs to.
    parent_id: str = ""
    # None for a tool entry, and while it streams.
    message: Message | None = None
    call: ToolCall | None = None
    # The name of the operator who wrote it, if they have one.
    author: str = ""
    # How the viewer has rated it.
    feedback: Feedback | None = None
    # While it streams, if `with_cited` has looked.
    cited: list[Source] = field(default_factory=list)

    @property
    def streaming(self) -> bool:
        return self.message is None and self.call is None

    @property
    def files(self) -> list[File]:
        if self.call:
            return [file for file in self.call.shown_files if file.attachment]
        shown = self.message.content if self.message and self.kind == "text" else []
        return [part for part in shown if isinstance(part, File)]

    @property
    def lost_files(self) -> list[str]:
        """A sentence for each file that a tool returned and that could not be kept."""
        lost = [file.name for file in self.call.shown_files if not file.attachment] if self.call else []
        return [_("The file “%s” is too large or could not be stored.") % name for name in lost]

    @property
    def sources(self) -> list[Source]:
        return self.message.sources if self.message and self.kind == "text" else self.cited

    @property
    def state(self) -> Literal["running", "done", "error"]:
        if self.streaming or (self.call and self.call.open):
            return "running"
        return "error" if self.call and self.call.status == ToolCall.Status.FAILED else "done"


@dataclass(slots=True)
class Page:
    """Oldest first. A subagent's entries come after the entry of its call."""

    entries: list[Entry]
    # Pass it to `page_of` for older entries. None if there are none.
    before: int | None


def reasoning_id(message_id: object) -> str:
    return f"{message_id}-reasoning"


def entries_of(message: Message) -> list[Entry]:
    """Its reasoning and its text, where it has them."""
    source = (message.agent, _id(message.run_id), _id(message.parent_call_id), message)
    entries = []
    if reasoning := reasoning_of(message.content):
        entries.append(Entry(reasoning_id(message.pk), "reasoning", message.role, reasoning, *source))
    text = _shown_text(message)
    if text or message.role == Message.Role.USER or message.ending:
        entries.append(Entry(str(message.pk), "text", message.role, text, *source, author=_author(message)))
    return entries


def entry_of(call: ToolCall, message: Message) -> Entry:
    parent = _id(message.parent_call_id)
    return Entry(str(call.pk), "tool", "assistant", "", call.agent, str(call.run_id), parent, call=call)


def with_feedback(entries: list[Entry], user: User) -> list[Entry]:
    """Give the entries this user's own ratings. It makes a query only if somebody has rated one of them."""
    rated = {each.message.pk: each for each in entries if each.kind == "text" and each.message and each.message.rated}
    for given in Feedback.objects.filter(rater=owner_key(user), message__in=rated) if rated else ():
        rated[given.message_id].feedback = given
    return entries


def with_cited(entry: Entry, thread: Thread) -> Entry:
    """Give an answer that streams the sources that it has cited so far."""
    if entry.kind == "text" and thread.source_count:
        is_json = bool(getattr(lazy_imports.agent_class(entry.agent), "output_model", None))
        entry.cited = sources.cited(thread, entry.parent_id or None, entry.text, is_json=is_json)
    return entry


def _author(message: Message) -> str:
    return policy().operator_name(message.sender) if message.role == Message.Role.OPERATOR and message.sender else ""


def _shown_text(message: Message) -> str:
    if message.redacted:
        return _("This message was removed by a moderator.")
    if effects := [part for part in message.content if isinstance(part, Effect)]:
        return _describe_effects(effects)
    return message.text


def _describe_effects(effects: list[Effect]) -> str:
    """Empty if the calls only looked something up or asked a question."""
    calls = ToolCall.objects.in_bulk([effect.call for effect in effects])
    labels: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
    for effect in effects:
        if (call := calls.get(uuid.UUID(effect.call))) and _changes_something(call):
            labels[effect.certain][call.label] += 1
    sentences = {
        True: _("This was already done, and stays done: %s."),
        False: _("This may already have been done: %s."),
    }
    return " ".join(
        sentences[certain] % ", ".join(f"{label} ({count}×)" if count > 1 else label for label, count in counts.items())  # noqa: RUF001
        for certain, counts in labels.items()
        if counts
    )


def _changes_something(call: ToolCall) -> bool:
    """A tool that is safe to repeat counts as a look-up, unless it needed an approval."""
    if call.reason in (ToolCall.Reason.APPROVAL, ToolCall.Reason.QUESTION):
        return call.reason == ToolCall.Reason.APPROVAL
    return call.guarantee != "idempotent"


def page_of(thread: Thread, before: int | None = None, *, user: User = None, superseded: bool = False) -> Page:
    """The last entries before a sequence number, with the `user`'s ratings. Only operators see `superseded` ones."""
    messages: QuerySet[Message] = Message.objects.filter(thread=thread, seq__lt=before or thread.seq + 1)
    if not superseded:
        messages = messages.filter(superseded=False)
    # A page begins at one of the thread's own messages, so that it holds the call of each subagent on it.
    own = messages.filter(parent_call=None).order_by("-seq").values_list("seq", flat=True)
    edge = list(own[PAGE_MESSAGES - 1 : PAGE_MESSAGES + 1])
    first = edge[0] if len(edge) == 2 else None
    entries = _entries_from(messages, first or 0)
    # An operator may have replied between a call and its subagent's messages.
    while first and (absent := {entry.parent_id for entry in entries} - {"", *(entry.id for entry in entries)}):
        earlier = messages.filter(calls__in=[uuid.UUID(key) for key in absent], seq__lt=first).aggregate(
            seq=Min("seq")
        )["seq"]
        if earlier is None:
            break
        first, entries = earlier, _entries_from(messages, earlier)
    return Page(with_feedback(entries, user) if user else entries, first)


def _entries_from(messages: QuerySet[Message], seq: int) -> list[Entry]:
    shown = list(messages.filter(seq__gte=seq).order_by("seq"))
    calls: defaultdict[uuid.UUID, list[ToolCall]] = defaultdict(list)
    calling = [message.pk for message in shown if any(isinstance(part, Call) for part in message.content)]
    for call in ToolCall.objects.filter(message__in=calling).order_by("position"):
        calls[call.message_id].append(call)
    entries: list[Entry] = []
    for message in shown:
        entries += entries_of(message)
        entries += [entry_of(call, message) for call in calls[message.pk]]
    return entries


def _id(value: object) -> str:
    return str(value or "")

"""The calls that wait for an approver, with the context that they are shown in place of the thread."""

import hashlib
import re
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.safestring import SafeString

from agentenkit import access, feed
from agentenkit.definitions.context import User
from agentenkit.models import Message, ToolCall
from agentenkit.models.thread import LARGE_FIELDS, load_subject
from agentenkit.ui import display
from agentenkit.ui.cards import Card
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.inbox_outcomes import Outcome

PAGE_CALLS = 20
# The policy checks one call at a time, so a page stops after this many, even if few were for the user.
MAX_CHECKED = 100
# An open page keeps the calls that it has shown, up to this many. Their ids must fit in a URL.
MAX_SHOWN = 40
REQUEST_CHARS = 2000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# A timestamp, and how many calls to skip at it. Not an id, since the next call may be another tenant's.
PAGE_CURSOR = re.compile(r"([0-9]{1,17})-([0-9]{1,9})")

CALL_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Item:
    """A row of the list: a call that `waits` for the user, or its outcome if they may see that."""

    id: uuid.UUID
    call: ToolCall | None = None
    waits: bool = False
    outcome: Outcome | None = None

    @classmethod
    def read(cls, user: User, call: ToolCall) -> "Item":
        if call.waits_for_person and _candidates(user).filter(pk=call.pk).exists() and access.can_respond(user, call):
            return cls(call.pk, call, waits=True)
        outcome = Outcome.of(call, user)
        return cls(call.pk, call if outcome else None, outcome=outcome)

    @property
    def version(self) -> object:
        return self.id, self.waits, self.call and (self.call.seq, self.call.thread.seq)

    def render(self, viewer: Viewer) -> SafeString:
        if self.call and self.waits:
            return _card(viewer, self.call)
        card = Card(self.outcome.call) if self.outcome and self.outcome.shows_arguments else None
        rows, preview = (card.rows, card.preview) if card else ([], None)
        requester = self.call and viewer.render("inbox/requester", call=self.call)
        context = {"call": self.call, "outcome": self.outcome, "rows": rows, "requester": requester}
        return viewer.render("inbox/outcome", id=self.id, preview=preview, **context)


@dataclass
class Inbox:
    """One page, oldest first."""

    calls: list[ToolCall] = field(default_factory=list)
    # Where the next page starts, if there may be one.
    next: str = ""

    @classmethod
    def read(cls, user: User, query: Mapping[str, Any], size: int = PAGE_CALLS) -> "Inbox":
        """`query` may have the page's `start`, or the one `call` to show."""
        inbox = cls()
        if not (user.is_authenticated and user.is_active):
            return inbox
        cursor = PAGE_CURSOR.fullmatch(query.get("start", ""))
        timestamp, offset = (int(cursor[1]), int(cursor[2])) if cursor else (0, 0)
        candidates = _candidates(user).filter(created_at__gte=_epoch() + timestamp * MICROSECOND)
        if query.get("call"):
            candidates = candidates.filter(pk=access.as_uuid(query["call"]))
        for checked, call in enumerate(candidates[offset : offset + MAX_CHECKED + 1]):
            if (created := (call.created_at - _epoch()) // MICROSECOND) != timestamp:
                timestamp, offset = created, 0
            if checked == MAX_CHECKED or len(inbox.calls) == size:
                inbox.next = f"{timestamp}-{offset}"
                break
            offset += 1
            if access.can_respond(user, call):
                inbox.calls.append(call)
        return inbox


@dataclass
class Listing:
    """What an open page lists. Rows keep their order and new calls go last, so that nothing moves under a pointer."""

    items: list[Item]
    next: str
    partial: bool

    @classmethod
    def read(cls, user: User, query: Mapping[str, Any], shown: str = "") -> "Listing":
        """`query` is as for `Inbox.read`, and `shown` is that of the page's last listing."""
        inbox = Inbox.read(user, query)
        waiting = {call.pk: Item(call.pk, call, waits=True) for call in inbox.calls}
        asked = [access.as_uuid(query["call"])] if query.get("call") else []
        ids = dict.fromkeys([*asked, *map(uuid.UUID, CALL_ID.findall(shown)[:MAX_SHOWN]), *waiting])
        others = _with_threads(ToolCall.objects.filter(pk__in=ids.keys() - waiting.keys()))
        found = waiting | {call.pk: Item.read(user, call) for call in others}
        # Past the limit, the oldest outcomes go.
        excess = [pk for pk in ids if pk not in waiting][: max(len(ids) - MAX_SHOWN, 0)]
        items = [found.get(pk, Item(pk)) for pk in ids if pk not in excess]
        return cls(items, inbox.next, bool(query.get("start") or asked))

    @property
    def shown(self) -> str:
        return ".".join(item.id.hex for item in self.items)

    @property
    def has_open_calls(self) -> bool:
        return any(item.outcome and item.outcome.call.open for item in self.items)

    @property
    def version(self) -> str:
        """Changes when its HTML would, and so each minute, for the time that calls have waited."""
        facts = [(item.version, time.time() // 60) for item in self.items]
        return hashlib.sha256(repr((facts, self.next)).encode()).hexdigest()[:16]

    def render(self, viewer: Viewer) -> SafeString:
        items, waiting = [item.render(viewer) for item in self.items], any(item.waits for item in self.items)
        return viewer.render("inbox/list", items=items, waiting=waiting, next=self.next, partial=self.partial)


def _epoch() -> datetime:
    return EPOCH if settings.USE_TZ else EPOCH.replace(tzinfo=None)


def _candidates(user: User) -> QuerySet[ToolCall]:
    return _with_threads(access.inbox_candidates(user).filter(expires_at__gt=timezone.now()))


def _with_threads(calls: QuerySet[ToolCall]) -> QuerySet[ToolCall]:
    return calls.select_related("thread__user", "run__user").defer(*(f"thread__{name}" for name in LARGE_FIELDS))


def _card(viewer: Viewer, call: ToolCall) -> SafeString:
    return viewer.render(
        "inbox/item",
        call=call,
        card=Card(call),
        in_inbox=True,
        pending=feed.pending_of(call, viewer.user),
        subject=load_subject(call.thread.subject),
        is_new=timezone.now() - call.created_at < timedelta(minutes=1),
        asked=_prompt_of(call),
    )


def _prompt_of(call: ToolCall) -> str:
    """The user's message that led to the call. An approver is shown nothing else of the thread."""
    messages = Message.objects.filter(thread=call.thread_id, role=Message.Role.USER, parent_call=None, superseded=False)
    message = messages.filter(seq__lt=call.seq).order_by("-seq").only("text", "redacted").first()
    return display.value(message.text, REQUEST_CHARS) if message and not message.redacted else ""

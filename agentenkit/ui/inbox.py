"""What waits for an approver: which calls, and what they need to know of each without reading its thread."""

import hashlib
import re
import time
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
from agentenkit.models.thread import BULKY, load_subject
from agentenkit.ui import display
from agentenkit.ui.cards import Card
from agentenkit.ui.fragments import Viewer

PAGE_CALLS = 20
# The policy is asked call by call, so a page stops here however few of them were the user's.
MAX_ASKED = 100
REQUEST_CHARS = 2000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# A moment, and how many calls of that moment came before. It names no call, since the next may be another tenant's.
PLACE = re.compile(r"([0-9]{1,17})-([0-9]{1,9})")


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
        place = PLACE.fullmatch(query.get("start", ""))
        moment, passed = (int(place[1]), int(place[2])) if place else (0, 0)
        candidates = _candidates(user).filter(created_at__gte=_epoch() + moment * MICROSECOND)
        if query.get("call"):
            candidates = candidates.filter(pk=access.as_uuid(query["call"]))
        for asked, call in enumerate(candidates[passed : passed + MAX_ASKED + 1]):
            if (created := (call.created_at - _epoch()) // MICROSECOND) != moment:
                moment, passed = created, 0
            if asked == MAX_ASKED or len(inbox.calls) == size:
                inbox.next = f"{moment}-{passed}"
                break
            passed += 1
            if access.can_respond(user, call):
                inbox.calls.append(call)
        return inbox

    @property
    def version(self) -> str:
        """Changes when its HTML would, and so each minute, for the time that calls have waited."""
        facts = [(call.pk, call.seq, call.thread.seq, time.time() // 60) for call in self.calls]
        return hashlib.sha256(repr((facts, self.next)).encode()).hexdigest()[:16]

    def render(self, viewer: Viewer, query: Mapping[str, Any]) -> SafeString:
        items = [_item(viewer, call) for call in self.calls]
        partial = bool(query.get("start") or query.get("call"))
        return viewer.render("inbox/list", items=items, next=self.next, partial=partial)


def _epoch() -> datetime:
    return EPOCH if settings.USE_TZ else EPOCH.replace(tzinfo=None)


def _candidates(user: User) -> QuerySet[ToolCall]:
    unread = [f"thread__{name}" for name in BULKY]
    open_calls = access.inbox_candidates(user).filter(expires_at__gt=timezone.now())
    return open_calls.select_related("thread__user").defer(*unread)


def _item(viewer: Viewer, call: ToolCall) -> SafeString:
    return viewer.render(
        "inbox/item",
        call=call,
        card=Card(call),
        pending=feed.pending_of(call, viewer.user),
        subject=load_subject(call.thread.subject),
        is_new=timezone.now() - call.created_at < timedelta(minutes=1),
        asked=_request_behind(call),
    )


def _request_behind(call: ToolCall) -> str:
    """The message that began its turn. An approver is shown nothing else of the thread."""
    said = Message.objects.filter(thread=call.thread_id, role=Message.Role.USER, parent_call=None, superseded=False)
    message = said.filter(seq__lt=call.seq).order_by("-seq").only("text", "redacted").first()
    return display.value(message.text, REQUEST_CHARS) if message and not message.redacted else ""

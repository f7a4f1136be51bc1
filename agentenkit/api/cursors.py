"""Where in a thread a client wants to read from."""

import re
import uuid
from dataclasses import replace

from django.http import HttpRequest
from django.utils.translation import gettext as _

from agentenkit import feed
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.feed import Cursor, Snapshot
from agentenkit.models import LedgerEntry, Message, Thread

# Every entry's id begins with that of its message or call.
ENTRY_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def resume_from(request: HttpRequest, thread: Thread) -> Cursor | None:
    """The header takes priority, since a browser that reconnects sends it along with its original query string."""
    if given := request.headers.get("Last-Event-ID") or request.GET.get("cursor") or request.GET.get("since"):
        cursor = Cursor.parse(given)
        return None if cursor and _may_be_from_deleted_thread(cursor, thread) else cursor
    seq = _seq_of(thread, request.GET.get("lastMessageId", ""))
    return Cursor(seq) if seq else None


def _may_be_from_deleted_thread(cursor: Cursor, thread: Thread) -> bool:
    """A plain number names no thread, and a deleted thread may have had the same id. The ledger records that."""
    is_plain_number = cursor.seq > 0 and not (cursor.stamp or cursor.stream)
    return is_plain_number and LedgerEntry.objects.filter(thread_id=thread.pk).exists()


def older_page(snapshot: Snapshot, before: str, user: User) -> tuple[Snapshot, int]:
    """The snapshot with the page before `before` (a sequence number or an entry's id), and that sequence number."""
    thread = snapshot.status.thread
    seq = cursor.seq if (cursor := Cursor.parse(before)) else _seq_of(thread, before)
    if not seq:
        raise Refused(_("“before” must be the value that the last page gave, or an entry's id."), reason="invalid")
    seq = min(seq, thread.seq + 1)
    return replace(snapshot, page=feed.page_of(thread, seq, user=user)), seq


def _seq_of(thread: Thread, entry_id: str) -> int | None:
    if not (match := ENTRY_ID.match(entry_id)):
        return None
    seqs = Message.objects.filter(thread=thread, superseded=False).values_list("seq", flat=True)
    pk = uuid.UUID(match[0])
    return seqs.filter(pk=pk).first() or seqs.filter(calls=pk).first()

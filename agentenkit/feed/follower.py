"""Turns a thread's events and streamed pieces into updates for one client, with no text lost or repeated."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from django.utils import timezone

from agentenkit import access
from agentenkit.bus import Piece
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.feed.cursor import Cursor, stamp_of
from agentenkit.feed.drafts import Draft
from agentenkit.feed.entries import Entry, entries_of, entry_of, page_of, with_cited, with_feedback
from agentenkit.feed.status import Status, status_of, still_running
from agentenkit.feed.updates import Delta, Gone, Happened, Snapshot, Update
from agentenkit.models import Event, Message, Step, Thread, ToolCall, queries
from agentenkit.models.thread import owner_key
from agentenkit.parts import streamed_reasoning_of

# Further behind than this, a snapshot is cheaper.
MAX_MISSED = 1000
# How long the session and the policy's answer are trusted: while a run works, and otherwise.
ACTIVE_TRUST_SECONDS, IDLE_TRUST_SECONDS = 5, 1
WORKING = ("queued", "no_worker", "thinking", "tool", "stopping")


class Follower:
    """Without a `cursor` it begins with a snapshot.

    `reload_user` loads the user again, for a connection that may outlive a logout. An `operator` needs the
    permission to read transcripts, and sees superseded messages too. With `expected`, the client has chosen an id for
    a thread that may not exist yet.
    With `just_sent`, a run was queued a moment ago, so `follow` saves a read by waiting for its first hint.
    """

    def __init__(
        self,
        user: User,
        thread_id: object,
        cursor: Cursor | None = None,
        *,
        reload_user: Callable[[], User] | None = None,
        operator: bool = False,
        expected: bool = False,
        just_sent: bool = False,
    ) -> None:
        self.user, self.reload_user, self.operator, self.expected = user, reload_user, operator, expected
        self.owner, self.just_sent = owner_key(user), just_sent
        self.thread_id = str(access.as_uuid(thread_id))
        self._authorized_at = time.monotonic()
        self._find: Callable[[], Thread | None] | None = None
        self.gone = False
        self.seq = self.resumed_at = cursor.seq if cursor else -1
        self.stamp = cursor.stamp if cursor else ""
        self.drafts: dict[str, Draft] = {}
        if cursor and cursor.stream:
            self.drafts[cursor.stream] = Draft(cursor.stream, "", "", "", sent=cursor.offset)
        self.status: Status | None = None

    @property
    def cursor(self) -> Cursor:
        for draft in self.drafts.values():
            if draft.sent and not draft.parent_id:
                return Cursor(self.seq, draft.id, draft.sent)
        return Cursor(max(self.seq, 0), stamp=self.stamp)

    @property
    def active(self) -> bool:
        """Whether a run is in progress that does not wait for a person or an event."""
        return bool(self.drafts) or (self.status is not None and self.status.phase in WORKING)

    @property
    def needs_reauth(self) -> bool:
        """Whether the next read checks the session again."""
        trusted = ACTIVE_TRUST_SECONDS if self.active else IDLE_TRUST_SECONDS
        return time.monotonic() - self._authorized_at > trusted

    @property
    def authorized(self) -> bool:
        """Whether access was checked and granted, with no `require_reauth` since."""
        return self.status is not None and not self.gone and self._authorized_at > -math.inf

    def require_reauth(self) -> None:
        self._authorized_at = -math.inf

    @property
    def has_gap(self) -> bool:
        return any(draft.after_gap for draft in self.drafts.values())

    def add_piece(self, piece: Piece) -> list[Update]:
        """Needs no query. A piece of a step that has ended, or that a frozen worker still streams, is dropped."""
        if draft := self.drafts.get(piece.step):
            draft.add(piece)
            return list(self._deltas(draft))
        return []

    @on_primary()
    def catch_up(self, *, repair: bool = True, min_run_age: float = 0) -> list[Update]:
        """Read the new events. With `repair`, also read the saved drafts, and check for a pause and a live worker.

        The repair is skipped for an active run that was sent less than `min_run_age` seconds ago.
        """
        if needs_reauth := self.needs_reauth:
            self.user, self._find = self.reload_user() if self.reload_user else self.user, None
        same_user = owner_key(self.user) == self.owner
        if same_user and self.expected and not access.thread_exists(self.thread_id):
            self.seq = max(self.seq, 0)
            return []
        if not (same_user and (thread := self._read_thread())):
            # Whether a thread exists is told only to someone who has seen it.
            deleted = self.status is not None and not access.thread_exists(self.thread_id)
            self.gone = True
            return [Gone(deleted)]
        if self.stamp not in ("", stamp := stamp_of(thread)):
            # The client's thread was deleted, and this one took its id.
            if self.status:
                self.gone = True
                return [Gone(deleted=True)]
            self.seq = -1
        self.stamp, self.expected = stamp, False
        if needs_reauth:
            self._authorized_at = time.monotonic()
        if self.status and not repair and thread.seq == self.seq:
            return []
        if min_run_age and thread.run and thread.run.active:
            repair = repair and (timezone.now() - thread.run.created_at).total_seconds() > min_run_age
        previous = self.status
        status = status_of(thread, self.user, thorough=repair or (previous is not None and previous.phase == "paused"))
        if not 0 <= self.seq <= thread.seq <= self.seq + MAX_MISSED:
            return self._skip_to_end(status)
        events, messages, calls = self._read_events(thread)
        if not repair and events and _is_failed_step(events[-1]):
            status = status_of(thread, self.user)
        if previous is None and self._has_foreign_draft(thread, events):
            return self._skip_to_end(status)
        saved = self._read_drafts(thread) if repair else {}
        # A query that fails must leave the follower as it was.
        before = self.seq, {key: replace(draft) for key, draft in self.drafts.items()}
        try:
            updates = list(self._replay(status, events, messages, calls))
            if any(draft.sent and key not in thread.live for key, draft in self.drafts.items()):
                updates.append(self._snapshot(status, thread.seq))
        except BaseException:
            self.seq, self.drafts = before
            raise
        self._sync_drafts(thread, saved)
        updates += [delta for draft in self.drafts.values() for delta in self._deltas(draft)]
        if events or previous is None or (previous.phase, previous.label) != (status.phase, status.label):
            updates.append(status)
        self.status = status
        return updates

    def _skip_to_end(self, status: Status) -> list[Update]:
        """A snapshot in place of the events that were missed, and the durable custom events, which it does not hold."""
        thread = status.thread
        missed = thread.events.filter(seq__gt=self.seq, seq__lte=thread.seq, type=Event.Type.CUSTOM).order_by("seq")
        customs = list(missed) if 0 <= self.seq < thread.seq else []
        latest = self._snapshot(status, thread.seq)
        self.status = status
        return [latest, *(Happened(event, [], status, latest.cursor) for event in customs)]

    def _has_foreign_draft(self, thread: Thread, missed: list[Event]) -> bool:
        """Whether the cursor names an answer that does not stream in this thread, and has not just ended in it."""
        ended = (event.data.get("step") or str(event.message_id) for event in missed)
        return bool({key for key, draft in self.drafts.items() if draft.sent}.difference(thread.live, ended))

    def _read_thread(self) -> Thread | None:
        if not self.operator:
            if not (self._find and self.active):
                self._find = access.thread_finder(self.user, self.thread_id)
            return self._find()
        allowed = access.can_read_transcript(self.user, access.as_uuid(self.thread_id))
        return Thread.objects.select_related("run").filter(pk=self.thread_id).first() if allowed else None

    def _read_events(self, thread: Thread) -> tuple[list[Event], dict[Any, Message], dict[Any, ToolCall]]:
        if thread.seq == self.seq:
            return [], {}, {}
        span = {"thread": thread.pk, "after": self.seq, "until": thread.seq}
        events = queries.events_between(**span)
        new_messages = queries.messages_between(**span) if any(each.message_id for each in events) else []
        changed_calls = queries.calls_between(**span) if any(each.call_id for each in events) else []
        messages, calls = {each.pk: each for each in new_messages}, {each.pk: each for each in changed_calls}
        if rated := {each.message_id for each in events if each.type == Event.Type.FEEDBACK} - messages.keys():
            messages |= Message.objects.in_bulk(rated)
        return events, messages, calls

    def _replay(
        self, status: Status, events: list[Event], messages: dict[Any, Message], calls: dict[Any, ToolCall]
    ) -> Iterator[Update]:
        for event in events:
            call = calls.get(event.call_id)
            message = call.message if call else messages.get(event.message_id)
            shown = message is not None and (self.operator or not message.superseded)
            draft = self.drafts.get(event.data.get("step") or str(event.message_id))
            needs_snapshot = event.type == Event.Type.HISTORY_CHANGED
            entries: list[Entry] = []
            if event.type == Event.Type.STEP_FINISHED:
                needs_snapshot = bool(draft and self.drafts.pop(draft.id).sent) or self._shown_before_cursor(event)
            elif call and message and shown:
                entries = [entry_of(call, message)]
            elif message and not call:
                needs_snapshot = bool(draft and draft.sent and (event.data.get("rewritten") or message.redacted))
                if shown and event.data.get("streamed") and not (needs_snapshot or message.redacted):
                    yield from self._remaining_deltas(message)
                self.drafts.pop(str(message.pk), None)
                entries = with_feedback(entries_of(message), self.user) if shown else []
            if needs_snapshot:
                state_follows = any(each.type == Event.Type.STATE_CHANGE and each.seq > event.seq for each in events)
                yield self._snapshot(still_running(status) if state_follows else status, event.seq)
            else:
                self.seq = event.seq
                if shown or not (event.call_id or event.message_id or event.type == Event.Type.REVIEWED):
                    yield Happened(event, entries, status, self.cursor)

    def _shown_before_cursor(self, event: Event) -> bool:
        """Whether the client may have part of this subagent's answer. Its cursor counts only the main answer."""
        begun = Step.objects.filter(pk=event.data["step"], seq__lte=self.resumed_at, run__root__isnull=False)
        return self.resumed_at > 0 and event.data["kind"] == Step.Kind.ANSWER and begun.exists()

    def _remaining_deltas(self, message: Message) -> Iterator[Delta]:
        key = str(message.pk)
        sent = self.drafts[key].sent if key in self.drafts else 0
        source = (str(message.run_id), message.agent, str(message.parent_call_id or ""))
        self.drafts[key] = Draft(key, *source, sent, streamed_reasoning_of(message.content), message.text)
        return self._deltas(self.drafts[key])

    def _deltas(self, draft: Draft) -> Iterator[Delta]:
        return (Delta(entry, text, self.cursor) for entry, text in draft.unsent())

    def _read_drafts(self, thread: Thread) -> dict[str, tuple[str, str]]:
        drafts = Step.objects.filter(pk__in=thread.live).values_list("pk", "draft_reasoning", "draft_text")
        return {str(pk): (reasoning, text) for pk, reasoning, text in drafts} if thread.live else {}

    def _sync_drafts(self, thread: Thread, saved: dict[str, tuple[str, str]]) -> None:
        known, self.drafts = self.drafts, {}
        for key, live in thread.live.items():
            draft = self.drafts[key] = known.get(key) or Draft(key, "", "", "")
            draft.run_id, draft.agent, draft.parent_id = live["run"], live["agent"], live["parent"]
            draft.restore(*saved.get(key, ("", "")))

    def _snapshot(self, status: Status, seq: int) -> Snapshot:
        """As of `seq`, so that the events after it still reach the client."""
        thread = status.thread
        page = page_of(thread, seq + 1, user=self.user, superseded=self.operator)
        if seq == thread.seq:
            self._sync_drafts(thread, self._read_drafts(thread))
        for draft in self.drafts.values():
            draft.sent = draft.length if seq == thread.seq else 0
            page.entries += [with_cited(entry, thread) for entry in draft.entries() if draft.sent]
        self.seq = seq
        return Snapshot(page, status, self.cursor)


def _is_failed_step(event: Event) -> bool:
    return event.type == Event.Type.STEP_FINISHED and event.data["status"] == Step.Status.FAILED


def snapshot(user: User, thread_id: object, *, operator: bool = False) -> Snapshot:
    """The thread as it is now, or `Refused` if this user may not see it."""
    (update,) = Follower(user, thread_id, operator=operator).catch_up()
    if not isinstance(update, Snapshot):
        raise access.not_found()
    return update

"""The feed's updates as the events of one AG-UI run, which lasts until ours ends or needs the client."""

from collections.abc import Iterator
from typing import Any

from ag_ui import core
from ag_ui.encoder import EventEncoder
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.agui.server import interrupts, messages
from agentenkit.agui.server.inputs import TAB
from agentenkit.api.sse import EventSource
from agentenkit.conf import MIB
from agentenkit.feed import Custom, Delta, Entry, Gone, Happened, Snapshot, Status, Update
from agentenkit.models import Event, Message, Run, Step, Thread, ToolCall
from agentenkit.utils import values

Out = Iterator[core.BaseEvent]

# Daphne buffers whatever a client does not read.
MAX_BYTES = 32 * MIB
encode = EventEncoder().encode


class Events(EventSource):
    """Renders the events after `seq`."""

    def __init__(self, given: core.RunAgentInput, run: Run, seq: int, files_url: str) -> None:
        self.files_url = files_url
        self.ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        self.run, self.seq = run, seq
        self.client_messages: list[core.Message] = given.messages
        self.sent = 0
        self.step = ""
        self.open_entry: Entry | None = None
        self.state: dict[str, Any] = {}
        # The ids of the entries and results that the client has, and of the calls that it got here with no result.
        self.delivered: set[str] = set()
        self.unanswered: set[str] = set()
        # The client sent no message and has all of the thread. During a hand-over it waits for the next entry.
        self.listening = seq > run.turn_seq

    def queries(self, update: Update) -> bool:
        return not self.sent

    def render(self, updates: list[Update]) -> str:
        # A snapshot may end the run, so the custom events that it passed over go first.
        if updates and isinstance(first := updates[0], Snapshot):
            updates = sorted(updates, key=lambda each: not (isinstance(each, Happened) and each.cursor == first.cursor))
        return super().render(updates)

    def events_of(self, update: Update) -> str:
        events = [*(() if self.sent else self._begin(update)), *self._events(update)]
        if self.sent > MAX_BYTES and not self.finished:
            events += self._error(_("This stream has reached its limit. Run again to follow on."), "too_large")
        text = "".join(map(encode, events))
        self.sent += len(text)
        return text

    def _begin(self, first: Update) -> Out:
        ours = {"agentenkit": {"threadId": str(self.run.thread_id), "runId": str(self.run.pk)}}
        yield core.RunStartedEvent(**self.ids, protocol_version=core.PROTOCOL_VERSION, metadata=ours)
        if not isinstance(first, Gone) and (thread := Thread.objects.filter(pk=self.run.thread_id).first()):
            self.listening &= thread.handed_over
            yield from self._sync_client(thread, self.seq)

    def _sync_client(self, thread: Thread, seq: int, *, always: bool = False) -> Out:
        stored = messages.stored_messages(thread, seq, self.client_messages, self.files_url)
        if not always and (kept := messages.before_first_misplaced(self.client_messages, stored)) is not None:
            # A client keeps its own order for the messages that it has, so first it must drop those that are misplaced.
            yield core.MessagesSnapshotEvent(messages=kept)
            always = True
        if always or not messages.are_equal(self.client_messages, stored):
            self.listening = False
            yield core.MessagesSnapshotEvent(messages=stored)
        calls = [call for each in stored if isinstance(each, core.AssistantMessage) for call in each.tool_calls or ()]
        results = [each.tool_call_id for each in stored if isinstance(each, core.ToolMessage)]
        self.delivered = {*(call.id for call in calls), *map(messages.result_id, results)}
        # Only what the client made itself can matter again.
        self.client_messages = [each for each in self.client_messages if each.role in ("user", "tool")]
        yield from self._state(thread)

    def _state(self, thread: Thread) -> Out:
        if not values.same(thread.shared_state, self.state):
            self.state = thread.shared_state
            yield core.StateSnapshotEvent(snapshot=self.state)

    def _events(self, update: Update) -> Out:
        match update:
            case Delta() if messages.is_sent(update.entry):
                yield from self._write(update.entry, update.text)
            case Happened() if update.event.type != Event.Type.FEEDBACK:
                yield from self._happened(update.event, update.entries, update.status.thread)
            case Snapshot():
                yield from self._close()
                yield from self._sync_client(update.status.thread, update.cursor.seq, always=True)
                for entry in update.page.entries:
                    if entry.streaming and messages.is_sent(entry):
                        yield from self._write(entry, entry.text)
                if update.cursor.seq == update.status.thread.seq:
                    # It may have ended among the events that the snapshot stands for.
                    self.run = Run.objects.filter(pk=self.run.pk).first() or self.run
                    yield from self._status(update.status)
            case Status():
                yield from self._status(update)
            case Custom():
                yield core.CustomEvent(name=update.name, value=update.value)
            case Gone():
                yield from self._error(access.not_found().message, "not_found")

    def _happened(self, event: Event, entries: list[Entry], thread: Thread) -> Out:
        facts, ours = event.data, event.run_id == self.run.pk
        if self.listening and not (self.run.active or thread.handed_over) and thread.run:
            # It was handed back, and this run answers what is unanswered.
            self.run = thread.run
        self.listening &= not entries
        for entry in filter(messages.is_sent, entries):
            if entry.call:
                yield from self._call(entry, entry.call, ended=event.type == Event.Type.TOOL_CALL_RESULT)
            elif entry.text and entry.id not in self.delivered and entry.role != Message.Role.USER:
                yield from self._write(entry, entry.text)
            if self.open_entry and self.open_entry.id == entry.id:
                # Unlike the draft, it has its sources.
                self.open_entry = entry
                if note := messages.cut_off_note(entry):
                    yield from self._write(entry, note)
        if event.type == Event.Type.SHARED_STATE:
            yield from self._state(thread)
        elif event.type == Event.Type.CUSTOM:
            yield core.CustomEvent(name=facts["name"], value=facts["value"])
        elif event.type == Event.Type.MESSAGE_APPENDED and not any(entry.parent_id for entry in entries):
            yield from self._close() if ours else self._close_entry()
        elif ours and event.type in (Event.Type.STEP_STARTED, Event.Type.STEP_FINISHED):
            # An embedding happens within another step, which must stay open.
            if facts["kind"] == Step.Kind.EMBEDDING:
                return
            yield from self._close()
            if event.type == Event.Type.STEP_STARTED:
                self.step = facts["agent"] if facts["kind"] == Step.Kind.ANSWER else facts["kind"]
                yield core.StepStartedEvent(step_name=self.step)
        elif ours and event.type == Event.Type.STATE_CHANGE:
            yield from self._end(facts["state"], facts.get("error", ""), facts.get("errorCode", ""))

    def _write(self, entry: Entry, text: str) -> Out:
        reasoning = entry.kind == "reasoning"
        if not (self.open_entry and self.open_entry.id == entry.id):
            yield from self._close_entry()
            self.open_entry = entry
            self.delivered.add(entry.id)
            if reasoning:
                yield core.ReasoningStartEvent(message_id=entry.id)
                yield core.ReasoningMessageStartEvent(message_id=entry.id)
            else:
                note = entry.role == Message.Role.SYSTEM
                yield core.TextMessageStartEvent(
                    message_id=entry.id, role="system" if note else "assistant", name=entry.author or None
                )
        content = core.ReasoningMessageContentEvent if reasoning else core.TextMessageContentEvent
        yield content(message_id=entry.id, delta=text)

    def _close_entry(self) -> Out:
        entry, self.open_entry = self.open_entry, None
        if entry and entry.kind == "reasoning":
            yield core.ReasoningMessageEndEvent(message_id=entry.id)
            yield core.ReasoningEndEvent(message_id=entry.id)
        elif entry:
            yield core.TextMessageEndEvent(message_id=entry.id, metadata=messages.metadata(entry))

    def _close(self) -> Out:
        yield from self._close_entry()
        if self.step:
            yield core.StepFinishedEvent(step_name=self.step)
            self.step = ""

    def _call(self, entry: Entry, call: ToolCall, *, ended: bool) -> Out:
        key, result = str(call.pk), messages.result_id(str(call.pk))
        if key not in self.delivered:
            self.delivered.add(key)
            self.unanswered.add(key)
            parent = str(call.message_id)
            yield core.ToolCallStartEvent(tool_call_id=key, tool_call_name=call.name, parent_message_id=parent)
            yield core.ToolCallArgsEvent(tool_call_id=key, delta=values.dumps(call.arguments))
            yield core.ToolCallEndEvent(tool_call_id=key)
        if ended and result not in self.delivered:
            self.delivered.add(result)
            self.unanswered.discard(key)
            yield core.ToolCallResultEvent(
                message_id=result, tool_call_id=key, content=messages.result_content(entry, self.files_url)
            )

    def _status(self, status: Status) -> Out:
        if self.listening and status.thread.handed_over:
            return
        latest = status.thread.run
        run = latest if latest and latest == self.run else self.run
        # Calls are read after the thread, so they may be ahead of the events that were sent.
        if run.status == Run.Status.WAITING and all(each.call.seq <= status.thread.seq for each in status.pending):
            yield from self._pause(status)
        else:
            yield from self._end(run.status, run.error, run.error_code)

    def _pause(self, status: Status) -> Out:
        """A wait for an event, or for another page, asks nothing of the client, so the stream stays open."""
        if cards := [each for each in status.pending if each.call.waits_for_person]:
            asked = [interrupts.interrupt(each, names_call=str(each.call.pk) in self.delivered) for each in cards]
            yield from self._finish(core.RunFinishedInterruptOutcome(interrupts=asked))
        elif calls := [str(each.call.pk) for each in status.pending if each.call.wait.get("offered_by") == TAB]:
            # The protocol takes the list only if it leaves out no call that is unanswered.
            named = calls if self.unanswered <= set(calls) else None
            yield from self._finish(core.RunFinishedSuccessOutcome(pending_tool_call_ids=named))

    def _end(self, state: str, error: str, code: str) -> Out:
        if state == Run.Status.COMPLETED:
            yield from self._finish(core.RunFinishedSuccessOutcome())
        elif state == Run.Status.CANCELLED:
            yield from self._finish(core.RunFinishedCancelledOutcome())
        elif state == Run.Status.FAILED:
            yield from self._error(error, code)

    def _finish(self, outcome: core.RunFinishedOutcome) -> Out:
        self.finished = True
        yield from self._close()
        yield core.RunFinishedEvent(**self.ids, outcome=outcome)

    def _error(self, message: str, code: str) -> Out:
        self.finished = True
        yield core.RunErrorEvent(message=message, code=code)

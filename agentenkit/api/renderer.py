"""Renders the feed's updates as events. An update makes at most one, so a client can resume from any event's id."""

import json
from datetime import datetime

from agentenkit.api import serializers
from agentenkit.api.serializers import Json
from agentenkit.api.sse import EventSource
from agentenkit.feed import Cursor, Custom, Delta, Happened, Snapshot, Status, Update
from agentenkit.models import Event, Message, Run

# Keys of `Event.data` that have another name in the API.
RENAMED = {"agent": "agentId", "step": "stepId"}
INTERNAL = ("written", "renamed")
TIMES = ("startedAt", "endedAt")
IN_PROGRESS = (Run.Status.QUEUED, Run.Status.RUNNING)
# Daphne buffers whatever a client does not read, so end a response at this size. The client then reconnects.
MAX_BYTES = 4 * 1024 * 1024


class ThreadRenderer(EventSource):
    def __init__(self, cursor: Cursor, files_url: str) -> None:
        self.cursor = cursor
        self.files_url = files_url
        self.status: Json = {}
        self.sent = 0

    def render(self, updates: list[Update]) -> str:
        events = super().render(updates)
        self.finished = self.sent > MAX_BYTES
        return events

    def events_of(self, update: Update) -> str:
        # Do not stop between events that share a snapshot's cursor: after reconnecting, the client would skip the rest.
        if self.sent > MAX_BYTES and not (isinstance(update, Happened) and update.cursor == self.cursor):
            self.finished = True
            return ""
        if isinstance(update, Delta | Happened | Snapshot):
            self.cursor = update.cursor
        event = self._event(update)
        return self.encode(*event) if event else ""

    def encode(self, type: str, payload: Json) -> str:
        data = json.dumps({"type": type, "payload": payload}, separators=(",", ":"))
        self.sent += len(data)
        return f"id: {self.cursor}\ndata: {data}\n\n"

    def _event(self, update: Update) -> tuple[str, Json] | None:
        match update:
            case Delta():
                return _delta(update)
            case Happened():
                return self._happened(update)
            case Snapshot():
                self.status = serializers.status(update.status, self.files_url)
                return "SNAPSHOT", serializers.history(update, self.files_url)
            case Status():
                earlier, self.status = self.status, serializers.status(update, self.files_url)
                return None if self.status == earlier else ("STATUS", self.status)
            case Custom():
                return "CUSTOM", {"name": update.name, "value": update.value}
        return "THREAD_DELETED" if update.deleted else "ACCESS_LOST", {}

    def _happened(self, update: Happened) -> tuple[str, Json]:
        event, thread = update.event, update.status.thread
        payload: Json = {"runId": str(event.run_id)} if event.run_id else {}
        if event.type == Event.Type.MESSAGE_APPENDED:
            return self._message(update, payload)
        payload |= {RENAMED.get(name, name): value for name, value in event.data.items() if name not in INTERNAL}
        payload |= {key: serializers.utc_iso(datetime.fromisoformat(payload[key])) for key in TIMES if key in payload}
        if event.type == Event.Type.SHARED_STATE:
            payload["sharedState"] = thread.shared_state
        elif event.type == Event.Type.FEEDBACK:
            payload |= {"entryId": str(event.message_id), **serializers.feedback(update.feedback)}
        elif event.type == Event.Type.THREAD_UPDATED:
            payload["thread"] = serializers.thread(thread)
        elif event.type == Event.Type.STATE_CHANGE and "parentToolCallId" in payload:
            return "SUBAGENT_STATE", payload
        elif event.call_id:
            payload |= self._call(update)
        return event.type, payload

    def _call(self, update: Happened) -> Json:
        (entry,) = update.entries
        assert entry.call
        payload: Json = {"toolCallId": entry.id, "toolName": entry.call.name}
        if update.event.type == Event.Type.TOOL_CALL_RESULT:
            payload |= {"state": entry.state, "result": entry.call.shown_result}
        if entry.parent_id:
            payload["parentToolCallId"] = entry.parent_id
        return payload | {"entry": serializers.entry(entry, self.files_url)}

    def _message(self, update: Happened, payload: Json) -> tuple[str, Json]:
        entries = [serializers.entry(entry, self.files_url) for entry in update.entries]
        payload |= {"messageId": str(update.event.message_id), "entries": entries}
        # An answer that only calls tools has no entries of its own.
        if not (update.entries and (message := update.entries[-1].message)):
            return "STEP_FINISHED", {"runId": payload["runId"], "stepId": payload["messageId"], "status": "done"}
        text = "".join(entry.text for entry in update.entries if entry.kind == "text")
        payload |= {"role": message.role, "text": text}
        if message.parent_call_id:
            return "SUBAGENT_MESSAGE", payload | {"parentToolCallId": str(message.parent_call_id)}
        if message.role == Message.Role.ASSISTANT and text and not update.event.data.get("streamed"):
            return "TEXT_RESULT", payload
        return "MESSAGE_APPENDED", payload | {"clientMessageId": message.client_message_id or None}


class RunRenderer(ThreadRenderer):
    """The response to a send. It ends when the run ends or waits, or is queued behind one that waits."""

    def __init__(self, run: Run, cursor: Cursor, files_url: str) -> None:
        super().__init__(cursor, files_url)
        self.run = run

    def render(self, updates: list[Update]) -> str:
        ids = {"threadId": str(self.run.thread_id), "runId": str(self.run.pk)}
        events = ("" if self.sent else self.encode("ACCEPTED", ids)) + super().render(updates)
        for update in updates:
            if isinstance(status := update.status if isinstance(update, Snapshot) else update, Status):
                latest = status.thread.run
                in_progress = latest is not None and latest.status in IN_PROGRESS
                self.finished |= not (in_progress and (latest == self.run or self._may_be_queued(status)))
        return events

    def _may_be_queued(self, status: Status) -> bool:
        # The queue is read after the thread. If it has changed in between, the next status tells.
        changed = len(status.queued) != status.thread.queued_messages
        return changed or any(entry.run_id == str(self.run.pk) for entry in status.queued)


def _delta(delta: Delta) -> tuple[str, Json]:
    entry = delta.entry
    payload = {"text": delta.text, "entryId": entry.id, "offset": delta.offset, "runId": entry.run_id}
    if entry.parent_id:
        return "SUBAGENT_DELTA", payload | {"kind": entry.kind, "parentToolCallId": entry.parent_id}
    return "TEXT_DELTA" if entry.kind == "text" else "REASONING_DELTA", payload

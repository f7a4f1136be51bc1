"""Turns a follower's updates into the fragments that bring one page up to date."""

from typing import Any

from agentenkit.feed import Custom, Delta, Entry, Follower, Gone, Happened, Snapshot, Status, Update
from agentenkit.feed.entries import entry_of, reasoning_id
from agentenkit.models import Event
from agentenkit.ui import fragments, ratings
from agentenkit.ui.entries import Transcript
from agentenkit.ui.fragments import Viewer, swap
from agentenkit.ui.status_regions import StatusRegions
from agentenkit.ui.streaming_entry import StreamingEntry


class PageRenderer:
    """A `feed.streaming.Renderer`."""

    def __init__(self, follower: Follower, usage_token: str = "") -> None:
        self.follower = follower
        self.regions = StatusRegions(usage_token)
        self.streaming: dict[str, StreamingEntry] = {}

    def queries(self, update: Update) -> bool:
        """An entry's first delta renders a template, which may query, and a new citation is looked up."""
        if not isinstance(update, Delta):
            return False
        return not (stream := self.streaming.get(update.entry.id)) or stream.may_cite_more(update.entry)

    def render(self, updates: list[Update]) -> str:
        match updates:
            case [Delta(entry)]:
                html = self._delta(entry)
            case [*_, Gone(deleted)]:
                return fragments.event("THREAD_DELETED" if deleted else "ACCESS_LOST")
            case _:
                html = self._batch(updates)
        return html + fragments.data(cursor=self.follower.cursor)

    def _batch(self, updates: list[Update]) -> str:
        # An event's entries are as they are now, so each is rendered once, and its deltas not at all.
        stored = {entry.id for update in updates if isinstance(update, Happened) for entry in update.entries}
        last = {update.entry.id: update for update in updates if isinstance(update, Delta)}
        rendered: set[str] = set()
        html = []
        for update in updates:
            match update:
                case Delta() if update.entry.id not in stored and last[update.entry.id] is update:
                    html.append(self._delta(update.entry))
                case Happened():
                    html.append(self._happened(update, [each for each in update.entries if each.id not in rendered]))
                    rendered.update(entry.id for entry in update.entries)
                case Snapshot():
                    html.append(self._snapshot(update))
                    rendered.clear()
                case Status() if swaps := self._status(update):
                    html.append(fragments.event("STATUS", swaps, phase=update.phase))
                case Custom():
                    html.append(fragments.event(Event.Type.CUSTOM, name=update.name, value=update.value))
        return "".join(html)

    @property
    def viewer(self) -> Viewer:
        return Viewer(self.follower.user)

    def _delta(self, entry: Entry) -> str:
        earlier = self.streaming.get(entry.id)
        if earlier and not earlier.cites_more(entry):
            return "".join(swap("stream", f"#ak-{entry.id}", html, mark=mark) for mark, html in earlier.grow(entry))
        # The whole entry, since its list of sources changes too.
        assert self.follower.status is not None
        stream = self.streaming[entry.id] = StreamingEntry(entry, self.follower.status.thread)
        (whole,) = stream.grow(entry)
        html = _upsert(entry, Transcript(self.viewer, self.follower.status).entry(entry, body=whole.html))
        if entry.kind == "text" and not earlier:
            html += swap("collapse", f"#ak-{reasoning_id(entry.id)}")
        return fragments.event("TEXT_DELTA", html, entryId=entry.id)

    def _happened(self, update: Happened, entries: list[Entry]) -> str:
        event, transcript = update.event, Transcript(self.viewer, update.status)
        if event.type == Event.Type.FEEDBACK:
            # Not the whole entry, which a page that has not loaded it would add at its end.
            html = ratings.fragment(self.viewer, event.thread_id, event.message_id, update.feedback)
            return fragments.event(event.type, html, **_event_fields(update))
        swaps = [_upsert(entry, transcript.entry(entry)) for entry in entries]
        if event.type == Event.Type.THREAD_UPDATED:
            # Locking or unlocking the thread changes what its cards offer. A newer card comes with its own event.
            calls = [each.call for each in update.status.pending if each.call.seq < event.seq]
            cards = [entry_of(call, call.message) for call in calls if call.waits_for_person]
            swaps += [_upsert(entry, transcript.entry(entry)) for entry in cards]
        ended = [entry.id for entry in entries]
        if event.type == Event.Type.STEP_FINISHED:
            # Remove a subagent's abandoned draft, which may have streamed on an earlier connection.
            ended = [event.data["step"], reasoning_id(event.data["step"])]
            swaps += [swap("delete", f"#ak-{key}") for key in ended]
        for key in ended:
            self.streaming.pop(key, None)
        return fragments.event(event.type, "".join(swaps), **(event.data | _event_fields(update)))

    def _snapshot(self, snapshot: Snapshot) -> str:
        self.streaming.clear()
        log = fragments.region("log", Transcript(self.viewer, snapshot.status).page(snapshot.page))
        return fragments.event("SNAPSHOT", log + self._status(snapshot.status))

    def _status(self, status: Status) -> str:
        return "".join(fragments.region(*each) for each in self.regions.render(self.viewer, status).items())


def _upsert(entry: Entry, html: str) -> str:
    return swap("upsert", f"#ak-{entry.parent_id}-children" if entry.parent_id else "[data-ak=log]", html)


def _event_fields(update: Happened) -> dict[str, Any]:
    event = update.event
    fields: dict[str, Any] = {"seq": event.seq, "runId": str(event.run_id or "")}
    for entry in update.entries:
        fields["entryId"] = entry.id
        if entry.call:
            fields |= {"toolCallId": entry.id, "toolName": entry.call.name}
        elif entry.message:
            fields |= {"role": entry.role, "clientMessageId": entry.message.client_message_id}
    return fields

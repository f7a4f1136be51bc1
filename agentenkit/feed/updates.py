"""What a follower returns. Applied in order, they keep a client's copy equal to the thread."""

from dataclasses import dataclass
from typing import Any

from agentenkit.feed.cursor import Cursor
from agentenkit.feed.entries import Entry, Page
from agentenkit.feed.status import Status
from agentenkit.models import Event, Feedback


@dataclass(slots=True)
class Snapshot:
    """Replaces all that the client has. Its last entries may still be streaming."""

    page: Page
    status: Status
    cursor: Cursor


@dataclass(slots=True)
class Delta:
    """More of an entry: `entry.text` is all of it so far, and ends with `text`.

    A subagent's may repeat after a reconnection, since a cursor covers only the root run's answer, so check `offset`.
    """

    entry: Entry
    text: str
    cursor: Cursor

    @property
    def offset(self) -> int:
        return len(self.entry.text) - len(self.text)


@dataclass(slots=True)
class Happened:
    """An event, with the entries that it added or changed, as they are now, and the status after its batch.

    MESSAGE_APPENDED adds text and reasoning entries or replaces the streamed ones. The first TOOL_CALL of a call
    adds its entry. Before a message with `streamed` in its event's data, all of its text has come as deltas.
    """

    event: Event
    entries: list[Entry]
    status: Status
    cursor: Cursor

    @property
    def feedback(self) -> Feedback | None:
        """The viewer's rating of the answer that a FEEDBACK event is about."""
        return self.entries[-1].feedback if self.entries else None


@dataclass(slots=True)
class Custom:
    """A live-only custom event. A durable one is a `Happened`."""

    name: str
    value: Any


@dataclass(slots=True)
class Gone:
    """The last update: the thread was `deleted`, or else the viewer logged out or lost access."""

    deleted: bool


# A `Status` ends each batch of events, and comes alone when only the phase changed.
Update = Snapshot | Delta | Happened | Status | Custom | Gone

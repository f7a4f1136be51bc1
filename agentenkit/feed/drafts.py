"""A follower's copy of an answer that streams, put together from pieces and saved drafts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from agentenkit.bus import Piece
from agentenkit.feed.entries import Entry, reasoning_id

MAX_EARLY = 200


@dataclass(slots=True)
class Draft:
    id: str
    run_id: str
    agent: str
    parent_id: str
    # How much the client has. After a reconnection that may be more than is known here.
    sent: int = 0
    reasoning: str = ""
    text: str = ""
    # Pieces beyond a gap, kept until a saved draft closes it.
    early: list[Piece] = field(default_factory=list)

    @property
    def known(self) -> int:
        return len(self.reasoning) + len(self.text)

    def hear(self, piece: Piece) -> None:
        skip = self.known - piece.offset
        if skip < 0:
            self.early = [*self.early[-MAX_EARLY:], piece]
        elif piece.kind == "text":
            self.text += piece.text[skip:]
        else:
            self.reasoning += piece.text[skip:]

    def restore(self, reasoning: str, text: str) -> None:
        if len(reasoning) + len(text) > self.known:
            self.reasoning, self.text = reasoning, text
        early, self.early = self.early, []
        for piece in early:
            self.hear(piece)

    def entries(self) -> list[Entry]:
        about, entries = (self.agent, self.run_id, self.parent_id), []
        if self.reasoning:
            entries.append(Entry(reasoning_id(self.id), "reasoning", "assistant", self.reasoning, *about))
        if self.text:
            entries.append(Entry(self.id, "text", "assistant", self.text, *about))
        return entries

    def unsent(self) -> Iterator[tuple[Entry, str]]:
        """Each entry that grew, with its new text. `sent` moves along."""
        end = 0
        for entry in self.entries():
            end += len(entry.text)
            if end > self.sent:
                new, self.sent = entry.text[self.sent - end :], end
                yield entry, new

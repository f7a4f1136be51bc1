"""A follower's copy of an answer that streams, put together from pieces and saved drafts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from agentenkit.bus import Piece
from agentenkit.feed.entries import Entry, reasoning_id

MAX_AFTER_GAP = 200


@dataclass(slots=True)
class Draft:
    id: str
    run_id: str
    agent: str
    parent_id: str
    # How much the client has. After a reconnection that may be more than `length`.
    sent: int = 0
    reasoning: str = ""
    text: str = ""
    # Pieces that came after a lost one, kept until the missing text arrives.
    after_gap: list[Piece] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.reasoning) + len(self.text)

    def add(self, piece: Piece) -> None:
        skip = self.length - piece.offset
        if skip < 0:
            self.after_gap = [*self.after_gap[-MAX_AFTER_GAP:], piece]
            return
        if piece.kind == "text":
            self.text += piece.text[skip:]
        else:
            self.reasoning += piece.text[skip:]
        self.after_gap = [each for each in self.after_gap if each.offset + len(each.text) > self.length]

    def restore(self, reasoning: str, text: str) -> None:
        if len(reasoning) + len(text) > self.length:
            self.reasoning, self.text = reasoning, text
        pieces, self.after_gap = self.after_gap, []
        for piece in pieces:
            self.add(piece)

    def entries(self) -> list[Entry]:
        source, entries = (self.agent, self.run_id, self.parent_id), []
        if self.reasoning:
            entries.append(Entry(reasoning_id(self.id), "reasoning", "assistant", self.reasoning, *source))
        if self.text:
            entries.append(Entry(self.id, "text", "assistant", self.text, *source))
        return entries

    def unsent(self) -> Iterator[tuple[Entry, str]]:
        """Each entry that grew, with its new text. It advances `sent`."""
        end = 0
        for entry in self.entries():
            end += len(entry.text)
            if end > self.sent:
                new, self.sent = entry.text[self.sent - end :], end
                yield entry, new

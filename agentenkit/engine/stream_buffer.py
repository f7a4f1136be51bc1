import threading
from typing import Literal

from agentenkit import bus
from agentenkit.models import Step
from agentenkit.transitions.steps import DraftUpdate


class Stream:
    """What one model call has said so far. The event loop writes it, and other threads read."""

    def __init__(self, step: Step, *, shown: bool) -> None:
        self.step, self.shown = step, shown
        self._about = str(step.run.thread_id), str(step.pk), step.seq
        self._said: dict[str, list[str]] = {"reasoning": [], "text": []}
        # How much of the reasoning and of the text.
        self._published = self._saved = (0, 0)
        self._lock = threading.Lock()
        self._closed = self._announced = False

    @property
    def reasoning(self) -> str:
        return self._joined("reasoning")

    @property
    def text(self) -> str:
        return self._joined("text")

    def _joined(self, kind: str) -> str:
        with self._lock:
            pieces = self._said[kind]
            pieces[:] = ["".join(pieces)] if pieces else []
            return pieces[0] if pieces else ""

    def hear(self, kind: Literal["text", "reasoning"], piece: str) -> None:
        with self._lock:
            # Reasoning that comes after the answer has begun is shown only with the finished message.
            if self._closed or not piece or (kind == "reasoning" and self._said["text"]):
                return
            first = not self._said[kind]
            self._said[kind].append(piece)
        if self.shown and (first or not self._announced):
            self._announced = True
            bus.publisher().add_source(self._unpublished, now=first and not self.step.run.root_id)

    def close(self) -> None:
        """Nothing more is shown, so what is stored next is all that anyone saw."""
        with self._lock:
            self._closed = True

    def _unpublished(self) -> list[bus.Piece]:
        new = self._since(self._published)
        self._published, self._announced = _ends(new), False
        pieces = [
            bus.Piece(*self._about, "reasoning", new.reasoning_at, new.reasoning),
            bus.Piece(*self._about, "text", self._published[0] + new.text_at, new.text),
        ]
        return [piece for piece in pieces if piece.text]

    def unsaved(self) -> DraftUpdate | None:
        new = self._since(self._saved)
        return new if new.reasoning or new.text else None

    def saved(self, addition: DraftUpdate) -> None:
        self._saved = _ends(addition)

    def _since(self, at: tuple[int, int]) -> DraftUpdate:
        # The text first: once there is any, the reasoning is whole.
        text = self.text[at[1] :]
        return DraftUpdate(self.step.pk, at[0], self.reasoning[at[0] :], at[1], text)


def _ends(addition: DraftUpdate) -> tuple[int, int]:
    return addition.reasoning_at + len(addition.reasoning), addition.text_at + len(addition.text)

import threading
from typing import Literal

from agentenkit import bus
from agentenkit.models import Step
from agentenkit.transitions.steps import Addition


class Stream:
    """What one model call has said so far. The event loop writes it, and other threads read."""

    def __init__(self, step: Step, *, shown: bool) -> None:
        self.step, self.shown = step, shown
        self.reasoning = self.text = ""
        self._about = str(step.run.thread_id), str(step.pk), step.seq
        self._saved = (0, 0)
        self._lock = threading.Lock()
        self._closed = False

    def hear(self, kind: Literal["text", "reasoning"], piece: str) -> None:
        with self._lock:
            # Reasoning that comes after the answer has begun is shown only with the finished message.
            if self._closed or not piece or (kind == "reasoning" and self.text):
                return
            offset = len(self.reasoning) + len(self.text)
            if kind == "text":
                first, self.text = not self.text, self.text + piece
            else:
                first, self.reasoning = not self.reasoning, self.reasoning + piece
        if self.shown:
            bus.publisher().add(bus.Piece(*self._about, kind, offset, piece), now=first)

    def close(self) -> None:
        """Nothing more is shown, so what is stored next is all that anyone saw."""
        with self._lock:
            self._closed = True

    def unsaved(self) -> Addition | None:
        reasoning_at, text_at = self._saved
        with self._lock:
            reasoning, text = self.reasoning[reasoning_at:], self.text[text_at:]
        return Addition(self.step.pk, reasoning_at, reasoning, text_at, text) if reasoning or text else None

    def saved(self, addition: Addition) -> None:
        self._saved = addition.reasoning_at + len(addition.reasoning), addition.text_at + len(addition.text)

import threading
from collections.abc import Iterator
from typing import Literal

from agentenkit import bus
from agentenkit.models import Step
from agentenkit.transitions.steps import DraftUpdate


class Stream:
    """The text of one model call so far. The event loop writes it, and other threads read."""

    def __init__(self, step: Step, *, shown: bool) -> None:
        self.step, self.shown = step, shown
        self._thread_id, self._step_id = str(step.run.thread_id), str(step.pk)
        self._chunks: dict[str, list[str]] = {"reasoning": [], "text": []}
        # The offset that each topic has been sent up to.
        self._sent = {self._thread_id: 0}
        # The lengths of the reasoning and of the text in the saved draft.
        self._saved = (0, 0)
        self._lock = threading.Lock()
        self._closed = self._scheduled = False

    @property
    def reasoning(self) -> str:
        return self._joined("reasoning")

    @property
    def text(self) -> str:
        return self._joined("text")

    def _joined(self, kind: str) -> str:
        with self._lock:
            chunks = self._chunks[kind]
            chunks[:] = ["".join(chunks)] if chunks else []
            return chunks[0] if chunks else ""

    def append(self, kind: Literal["text", "reasoning"], chunk: str) -> None:
        with self._lock:
            # Reasoning that comes after the answer has begun is shown only with the finished message.
            if self._closed or not chunk or (kind == "reasoning" and self._chunks["text"]):
                return
            first = not self._chunks[kind]
            self._chunks[kind].append(chunk)
        if self.shown and self._sent and (first or not self._scheduled):
            self._scheduled = True
            bus.publisher().add_source(self, now=first and not self.step.run.root_id)

    def close(self) -> None:
        """Ignore any further text, so that the stored message has all that was shown."""
        with self._lock:
            self._closed = True

    def add_receiver(self, request: bus.TextRequest) -> None:
        # A request before the first piece needs no answer: its sender will get that piece, and ask again.
        if request.step == self._step_id and self.shown and self._thread_id not in self._sent:
            self._sent[request.address] = min(request.offset, self._sent.get(request.address, request.offset))
            # At once for a client that still waits for the first word.
            bus.publisher().add_source(self, now=request.offset == 0)

    def take_unsent(self) -> Iterator[tuple[str, bus.Piece]]:
        self._scheduled = False
        reasoning, text = self.reasoning, self.text
        about, end = (self._thread_id, self._step_id, self.step.seq), len(reasoning) + len(text)
        for topic, sent in self._sent.items():
            if sent < len(reasoning):
                yield topic, bus.Piece(*about, "reasoning", sent, reasoning[sent:])
            if (start := max(sent, len(reasoning))) < end:
                yield topic, bus.Piece(*about, "text", start, text[start - len(reasoning) :])
        if end:
            # The thread's topic gets only the first piece.
            self._sent = {topic: end for topic in self._sent if topic != self._thread_id}

    def unsaved(self) -> DraftUpdate | None:
        reasoning_at, text_at = self._saved
        # Read the text first: once there is any, the reasoning is complete.
        text = self.text[text_at:]
        reasoning = self.reasoning[reasoning_at:]
        return DraftUpdate(self.step.pk, reasoning_at, reasoning, text_at, text) if reasoning or text else None

    def saved(self, update: DraftUpdate) -> None:
        self._saved = update.reasoning_at + len(update.reasoning), update.text_at + len(update.text)

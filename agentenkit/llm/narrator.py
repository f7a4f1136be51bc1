"""Tells the listener each piece of a reply once, whether it comes from the SDK or from the shortcut past it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from agentenkit.llm.types import Listener
from agentenkit.parts import Call, Reasoning, Text, reasoning_of, text_of
from agentenkit.values import clean_text

Kind = Literal["text", "reasoning"]
KINDS: list[tuple[Kind, type[Text | Reasoning], Callable[[Iterable[object]], str]]] = [
    ("text", Text, text_of),
    ("reasoning", Reasoning, reasoning_of),
]


class Narrator:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._kind: Kind = "text"
        self._told: dict[Kind, list[str]] = {"text": [], "reasoning": []}
        self._reasoning_part: int | None = None
        # How many characters the listener has heard that the SDK has yet to report.
        self._ahead = 0
        # What the SDK has reported since the shortcut last emptied this.
        self.echo: list[str] = []

    def report(self, part: int, kind: Kind, text: str) -> None:
        """The SDK has read `text`, which belongs to the part at that index."""
        known = min(self._ahead, len(text))
        self._ahead -= known
        if not (text := text[known:]):
            return
        self._kind = kind
        self.echo.append(text)
        if kind == "reasoning":
            if self._reasoning_part not in (None, part):
                text = "\n\n" + text
            self._reasoning_part = part
        self._tell(text)

    def run_ahead(self, text: str) -> None:
        """`text` continues the part that the SDK reported last, and the SDK will report it later."""
        self._ahead += len(text)
        self._tell(text)

    def as_told(self, parts: list[Text | Reasoning | Call]) -> list[Text | Reasoning | Call]:
        """Parts that streamed in turns do not add up to what was heard. Then the first takes the text of all."""
        parts = list(parts)
        for kind, part_type, whole in KINDS:
            if (told := "".join(self._told[kind])) != whole(parts):
                for index, part in enumerate(parts):
                    if isinstance(part, part_type) and part.text:
                        parts[index], told = replace(part, text=told), ""
        return parts

    def _tell(self, text: str) -> None:
        self._told[self._kind].append(text)
        self._listener(self._kind, clean_text(text))

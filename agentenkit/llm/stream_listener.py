"""Tells the listener each piece of a reply once, whether it comes from the SDK or from the shortcut past it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from agentenkit.llm.types import Listener, Spoken
from agentenkit.parts import Call, Reasoning, Text, reasoning_of, text_of
from agentenkit.utils.values import clean_text

KINDS: list[tuple[Spoken, type[Text | Reasoning], Callable[[Iterable[object]], str]]] = [
    ("text", Text, text_of),
    ("reasoning", Reasoning, reasoning_of),
]


class StreamListener:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._kind: Spoken = "text"
        self._told: dict[Spoken, list[str]] = {"text": [], "reasoning": []}
        self._reasoning_part: int | None = None
        # How many characters the listener has heard that the SDK has yet to report.
        self._ahead = 0
        # The same for tool calls' arguments, and the parts that are calls.
        self._arguments_ahead = 0
        self._calls: set[int] = set()
        # What the SDK has reported since the shortcut last emptied this.
        self.echo: list[str] = []

    def report(self, part: int, kind: Spoken, text: str) -> None:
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

    def report_call(self, part: int, name: str, arguments: str) -> None:
        """The SDK has begun a call, or states again one that it had begun."""
        if part not in self._calls:
            self._calls.add(part)
            self._listener("arguments", name)
            self.report_arguments(arguments)

    def report_arguments(self, text: str) -> None:
        known = min(self._arguments_ahead, len(text))
        self._arguments_ahead -= known
        self._listener("arguments", text[known:])

    def count_ahead(self, text: str) -> None:
        """`text` is shown to nobody, and the SDK has yet to see it."""
        self._arguments_ahead += len(text)
        self._listener("arguments", text)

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

"""What a message is made of, and its stored form."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

# Stored with each message. Increase it, and write a migration, when a part's fields change.
FORMAT = 1


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    # Data that must be sent back to the provider unchanged, such as ids and signatures. Only llm/ reads it.
    provider: dict[str, Any] = field(default_factory=dict)
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    provider: dict[str, Any] = field(default_factory=dict)
    type: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call as the model made it: the id is the provider's, and the arguments may not be JSON."""

    id: str
    name: str
    arguments: str
    provider: dict[str, Any] = field(default_factory=dict)
    type: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class File:
    """An `Attachment` row, or a URL that is handed to the provider and never fetched."""

    name: str
    media_type: str
    attachment: str = ""
    url: str = ""
    type: Literal["file"] = "file"

    @property
    def key(self) -> str:
        """Identifies the file, and holds nothing of its content."""
        return self.attachment or uuid.uuid5(uuid.NAMESPACE_URL, self.url).hex


@dataclass(frozen=True, slots=True)
class Effect:
    """A tool call that ran, or may have run, and that an edit then removed from the conversation."""

    call: str
    name: str
    arguments: str
    certain: bool
    type: Literal["effect"] = "effect"


@dataclass(frozen=True, slots=True)
class Source:
    """What an answer cites."""

    number: int
    title: str
    # A web address, a path on the site, or empty.
    url: str = ""
    passage: str = ""
    # Where it is cited: for each place, the number of characters of the answer's text that come before.
    positions: list[int] = field(default_factory=list)
    type: Literal["source"] = "source"


@dataclass(frozen=True, slots=True)
class Takeover:
    """Marks a note that tells the user who is answering. The model is not sent it."""

    # "requested", "joined", "returned" or "expired".
    event: str
    type: Literal["takeover"] = "takeover"


Part = Text | Reasoning | Call | File | Effect | Takeover | Source

_stored: TypeAdapter[list[Part]] = TypeAdapter(list[Annotated[Part, Field(discriminator="type")]])


def load(stored: list[dict[str, Any]]) -> list[Part]:
    return _stored.validate_python(stored)


def dump(parts: Iterable[Part]) -> list[dict[str, Any]]:
    return [{name: getattr(part, name) for name in part.__slots__} for part in parts]


def text_of(parts: Iterable[object]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Text))


def reasoning_of(parts: Iterable[object]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Reasoning) and part.text)


def streamed_reasoning_of(parts: Sequence[object]) -> str:
    """The reasoning before the first text. Only that is streamed, so that one offset can cover it and the text."""
    return reasoning_of(takewhile(lambda part: not (isinstance(part, Text) and part.text), parts))

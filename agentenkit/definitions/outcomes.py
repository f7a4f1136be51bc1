"""What a tool may return in place of a plain value."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from django.forms import BaseForm

A_DAY = timedelta(hours=24)


@dataclass(frozen=True)
class ToolResult:
    """`content` reaches only the model and operators. People see `display`, and `sources` as citations."""

    content: Any
    _: KW_ONLY
    display: Any = None
    # Each has a "title", a "url", or both.
    sources: Sequence[Mapping[str, str]] = ()


@dataclass(frozen=True)
class Ask:
    """Wait for a person's answer, which becomes the tool's result: free text, one of `choices`, or a form's data."""

    question: str
    _: KW_ONLY
    choices: Sequence[str] = ()
    form: "type[BaseForm] | None" = None
    initial: Mapping[str, Any] | None = None
    # A permission: ask someone else who has it, in place of the thread's user.
    to: str = ""
    timeout: timedelta = A_DAY

    def __post_init__(self) -> None:
        if self.form and self.choices:
            raise TypeError("Ask takes choices or a form, not both.")
        if self.form and self.form.__qualname__ != self.form.__name__:
            raise TypeError("Ask's form must be defined at the top of a module: the answer may come after a restart.")


@dataclass(frozen=True)
class Wait:
    """Wait for `send_event(name, key=key)`, whose data becomes the tool's result."""

    name: str
    _: KW_ONLY
    key: object = ""
    timeout: timedelta = A_DAY


@dataclass(frozen=True)
class Delegate:
    """Start a subagent as a child run, whose answer becomes the tool's result."""

    agent: str
    task: str


@dataclass(frozen=True)
class InBrowser:
    """Wait for a page to run the call. `details` are kept with the wait."""

    details: Mapping[str, Any]
    timeout: timedelta

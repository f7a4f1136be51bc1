"""What a tool may return in place of a plain value."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from django.core.files.base import ContentFile, File

from agentenkit.conf import config
from agentenkit.files.reading import bytes_of

if TYPE_CHECKING:
    from django.forms import BaseForm

DEFAULT_WAIT = timedelta(hours=24)
MAX_WAIT = timedelta(days=3660)

Source = Mapping[str, str] | str


def is_permission(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\w+\.[^.]+", value) is not None


def is_timeout(value: object) -> bool:
    return isinstance(value, timedelta) and value <= MAX_WAIT


def _check_timeout(wait: "Ask | Wait | HandOver") -> None:
    if not is_timeout(wait.timeout):
        raise TypeError(f"{type(wait).__name__}'s timeout must be a timedelta of up to ten years.")


def _kept_open(file: "File[Any]") -> "File[Any]":
    """Copy an open file, since a `with` block may close or delete it as the tool returns."""
    if not isinstance(file, File):
        raise TypeError(
            f"ToolResult's files must be Django Files, such as ContentFile(data, name=…), not {type(file)}."
        )
    if file.closed or isinstance(file, ContentFile):
        return file
    return ContentFile(bytes_of(file, config().max_upload_bytes + 1), name=file.name)


class ToolResult:
    """`content` reaches only the model and operators. People see `display`. `files` go to both.

    A source is a URL, or a dict with any of "title", "url" and "passage". The model gets them numbered, to cite.
    With `final`, the run ends without another model call. Its answer is `display`, or without that `content`.
    An MCP client is in a person's hands, so it gets `display`, unless `serve_mcp` gives it `content`.
    """

    # Not a dataclass: nested in another result, a dataclass would be serialised, which would expose `content`.
    def __init__(
        self,
        content: Any = "",
        *,
        display: Any = None,
        sources: Iterable[Source] | Source = (),
        files: "Iterable[File[Any]] | File[Any]" = (),
        final: bool = False,
        serve_mcp: bool = False,
    ) -> None:
        self.content, self.display, self.final = content, display, bool(final)
        self.files = [_kept_open(file) for file in ([files] if isinstance(files, File | str | bytes) else files)]
        # Files and a final answer need a ToolResult, so without a `display` it was not chosen to hide anything.
        self.serve_mcp = bool(serve_mcp or (display is None and (final or self.files)))
        self.sources: list[Source] = [sources] if isinstance(sources, str | Mapping) else list(sources)

    def __str__(self) -> str:
        return "[A ToolResult must be returned on its own, not inside another value.]"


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
    timeout: timedelta = DEFAULT_WAIT

    def __post_init__(self) -> None:
        _check_timeout(self)
        if isinstance(self.choices, Iterator):
            object.__setattr__(self, "choices", list(self.choices))
        if self.to and not is_permission(self.to):
            raise TypeError(f'Ask(to={self.to!r}) needs a permission, written as "app.codename".')
        if isinstance(self.choices, str) or any(isinstance(choice, tuple | list) for choice in self.choices):
            raise TypeError("Ask's choices must be a list of texts. For values with labels, give it a form.")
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
    # The scope that the event is sent in, if not the thread's. With "", any tenant waits for an event of the site.
    scope: str | None = None
    timeout: timedelta = DEFAULT_WAIT

    def __post_init__(self) -> None:
        _check_timeout(self)


@dataclass(frozen=True)
class HandOver:
    """End the run, and queue the thread for a person. Only operators see `reason`."""

    reason: str = ""
    _: KW_ONLY
    # How long to wait for an operator, if not HAND_OVER_SECONDS.
    timeout: timedelta | None = None

    def __post_init__(self) -> None:
        if self.timeout is not None:
            _check_timeout(self)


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

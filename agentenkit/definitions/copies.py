"""Lets another app's copies of a conversation follow its deletion, redaction, text removal, export and erasure."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from django.db.models import Model, QuerySet

from agentenkit.definitions.context import User

if TYPE_CHECKING:
    from agentenkit.models import Message, Thread


class Copies:
    """Rows that were made from threads. The methods that take a thread or a message run while the thread is locked."""

    # Their key in a user's export.
    name: str
    # Shown before an operator confirms a redaction or an erasure.
    notice: Any = ""

    def of_thread(self, thread: "Thread") -> QuerySet[Any]:
        """Deleted with the thread, unless it is pruned."""
        raise NotImplementedError

    def of_message(self, message: "Message") -> QuerySet[Any]:
        """Deleted when the message is redacted."""
        return self.of_thread(message.thread)

    def of_user(self, user: User, operator: User) -> QuerySet[Any]:
        """Deleted when the user is erased. With an operator, only those that the operator may see."""
        raise NotImplementedError

    def export(self, user: User, operator: User) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def scrub(self, thread: "Thread", clean: Callable[[Any], Any]) -> Iterable[tuple[Model, str, Any]]:
        """Yield each row, a field's name, and its value after `clean`, one at a time. It must not write."""
        raise NotImplementedError

    def redacted(self, thread: "Thread") -> None:
        """Called when a message is redacted or the thread is deleted, for rows that stay and only lose content."""

    def text_removed(self, thread: "Thread") -> None:
        """Called after the values from `scrub` were stored."""


registered: dict[str, Copies] = {}


def register_copies(copies: Copies) -> None:
    registered[copies.name] = copies

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from django.contrib.auth.models import AnonymousUser
from django.utils.translation import gettext as _

from agentenkit import bus
from agentenkit.context.state import StateOutdated, dump_state, upgraded, valid_state
from agentenkit.db.querysets import copy_row
from agentenkit.definitions.context import TurnResult, User
from agentenkit.errors import Refused
from agentenkit.models import Run, Thread, queries
from agentenkit.models.thread import load_subject
from agentenkit.utils import values

PROGRESS_CHARS = 500


@dataclass(eq=False)
class Context:
    """The `RunContext` passed to user code. It collects that code's changes for the engine to commit."""

    user: User
    # The engine's own rows. User code gets copies, since calling refresh_from_db() on these would hide a takeover.
    _thread: Thread
    _run: Run
    subject: Any
    state: Any = None
    approved_by: User = None
    idempotency_key: str = ""
    agents_run: list[str] = field(default_factory=list)
    last_result: TurnResult | None = None

    # The state as last read or committed.
    stored_state: dict[str, Any] = field(default_factory=dict)
    # Events that wait for a commit: (name, value, durable).
    emitted: deque[tuple[str, Any, bool]] = field(default_factory=deque)
    # An atomic tool's non-durable events are held too, so that a page is never told about an uncommitted write.
    atomic: bool = False
    progress_text: str = ""
    notify: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, run: Run, thread: Thread, requester: User = None) -> Self:
        ctx = cls(requester or load_requester(run), thread, run, load_subject(thread.subject))
        ctx.read_state()
        return ctx

    @classmethod
    def after(cls, run: Run, thread: Thread) -> Self:
        """For a run that has ended. It has no state if the stored one is outdated."""
        ctx = cls(load_requester(run), thread, run, load_subject(thread.subject))
        with suppress(StateOutdated):
            ctx.read_state()
        return ctx

    @cached_property
    def thread(self) -> Thread:
        return copy_row(self._thread)

    @cached_property
    def run(self) -> Run:
        return copy_row(self._run)

    def set_rows(self, run: Run, thread: Thread) -> None:
        """They are copied when they are first used, which in most steps is never."""
        self._run, self._thread = run, thread
        for copied in ("run", "thread"):
            vars(self).pop(copied, None)

    def branch(self, **fields: Any) -> Self:
        """A context for one attempt at a tool call, whose changes count only if it succeeds."""
        ctx = replace(self, emitted=deque(), **fields)
        ctx.read_state()
        return ctx

    def reload(self, *, lock: bool = False) -> None:
        """Reload the user and the subject. Attempts cannot share instances, since a rollback does not reset them."""
        # The user's row is not locked, or one slow tool would block all of their chats and logins.
        self.user = load_requester(self._run)
        self.subject = load_subject(self._thread.subject, lock=lock)

    @property
    def subject_gone(self) -> bool:
        return bool(self._thread.subject) and self.subject is None

    @property
    def overrides(self) -> dict[str, Any]:
        return dict(self._run.overrides)

    @property
    def turn_count(self) -> int:
        return len(self.agents_run)

    def emit(self, name: str, value: Any = None, *, durable: bool = False) -> None:
        name, value = clean_event(name, value)
        if durable or self.atomic:
            self.emitted.append((name, value, durable))
            self.notify()
        else:
            bus.post(bus.Live(str(self._thread.pk), name, values.dumps(value)))

    def progress(self, text: str) -> None:
        self.progress_text = values.clean_text(str(text)[:PROGRESS_CHARS])
        self.notify()

    def read_state(self) -> None:
        agent = self._run.definition
        if agent and agent.state_model:
            stored = self._run.state if self._run.root_id else self._thread.state
            self.state = valid_state(agent.state_model, upgraded(agent, stored))
            self.stored_state = dump_state(self.state)

    def state_changes(self) -> dict[str, Any]:
        """The fields that user code changed, validated. Raises `Refused`."""
        agent = self._run.definition
        if not (agent and agent.state_model) or values.same(dumped := dump_state(self.state), self.stored_state):
            return {}
        state = dump_state(valid_state(agent.state_model, dumped))
        return {key: value for key, value in state.items() if not values.same(self.stored_state.get(key, ...), value)}


def load_requester(run: Run) -> User:
    """Load the user from the database, so that no permissions are cached."""
    if run.user_id is not None:
        return queries.user.first(pk=run.user_id)
    return AnonymousUser() if run.account.startswith("address:") else None


def clean_event(name: str, value: Any) -> tuple[str, Any]:
    if not 0 < len(name) <= 200:
        raise Refused(_("An event's name must have 1 to 200 characters."), reason="invalid")
    return values.clean_text(name), values.bounded_json(value, _("The event's value"))

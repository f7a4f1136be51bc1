"""The in-memory state of a run while a worker holds its lease."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from django.conf import settings
from django.db import connection
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from agentenkit import bus, db
from agentenkit.context import lineage, tool_checks
from agentenkit.context.run_context import Context
from agentenkit.context.state import StateOutdated, upgraded
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent, registry
from agentenkit.engine import observers
from agentenkit.engine.exceptions import Failure, Interrupted, SubjectGone
from agentenkit.engine.history import History
from agentenkit.engine.lease_renewer import draining
from agentenkit.models import Pause, Run, queries
from agentenkit.telemetry import logs
from agentenkit.transitions import leases, threads
from agentenkit.transitions.change import Change
from agentenkit.transitions.leases import Lease
from agentenkit.utils import values
from agentenkit.utils.time_zones import zone_or_none

logger = logging.getLogger(__name__)

T = TypeVar("T")

PAUSES_SECONDS = 1
KEEP_CONNECTION_SECONDS = 0.01


def get_agent(name: str) -> Agent:
    if name not in registry:
        raise _unknown_agent(name)
    return registry[name]()


def _unknown_agent(name: str) -> Failure:
    return Failure("unknown_agent", _("The assistant “%s” no longer exists on this site.") % name)


@contextmanager
def running(run: Run) -> Iterator[None]:
    """Set up a Python thread for a run: activate its language and time zone, tag the logs, and use no replica."""
    with (
        translation.override(run.language or settings.LANGUAGE_CODE),
        timezone.override(zone_or_none(run.time_zone)),
        logs.about(run.pk, run.root_id),
        on_primary(),
    ):
        yield


def single_threaded() -> bool:
    """Whether other threads cannot see our rows, as in a TestCase's transaction or an in-memory database."""
    return connection.in_atomic_block or bool(getattr(connection, "is_in_memory_db", bool)())


class Execution:
    def __init__(self, lease: Lease, *, release_on_shutdown: bool) -> None:
        self.lease, self.run = lease, lease.run
        # False for `Agent.run()`, whose caller is waiting, so the run cannot be passed to another worker.
        self._release_on_shutdown = release_on_shutdown
        self.single_threaded = single_threaded()
        self._transactions = db.TransactionGuard()
        self.agent = get_agent(self.run.agent)
        self._upgrade_state()
        self.ctx = Context.of(self.run, lease.thread, lease.requester)
        if self.ctx.subject_gone:
            raise SubjectGone
        try:
            self.ancestors = lineage.ancestors(self.run, lease.thread)
        except KeyError as error:
            raise _unknown_agent(error.args[0]) from None
        # The run's agent, then any nested networks, and last the agent whose turn it is.
        self.agents = [self.agent]
        self.history = History(self.run, lease.thread)
        # The previous step's instructions and tools. A step stores them only if they have changed.
        self.last_sent: object = None
        # The `Message.context` of the answer that is being asked for.
        self.sent_context: dict[str, str] = {}
        self._pauses: set[tuple[str, str]] = set()
        self._pauses_read = -float("inf")
        if self.run.epoch > 1 or self.run.background or self.run.had_access:
            with self.around_step():
                tool_checks.check_requester(self.run, lease.thread, self.ctx.user)
        else:
            tool_checks.check_active(self.ctx.user)

    def _upgrade_state(self) -> None:
        """Store the upgraded state whole, since steps write only the fields that they change."""
        stored = self.run.state if self.run.root_id else self.lease.thread.state
        try:
            state = upgraded(type(self.agent), stored)
        except StateOutdated as error:
            logger.error("%s", error.detail)
            raise Failure(error.reason, error.message, error.detail) from error
        if state is not stored:
            self.lease.write(partial(threads.replace_state, run=self.run, state=state))

    def refresh(self) -> None:
        """Reload the history if someone else has changed the thread."""
        if self.lease.stale:
            self.lease.stale = False
            try:
                self.history = History(self.run, self.lease.thread)
            except BaseException:
                self.lease.stale = True
                raise
        # This also discards state changes that hooks made in a step that was never committed.
        self.update_context()

    def lineage(self, ctx: Context | None = None) -> list[tuple[Agent, Context]]:
        return self.ancestors + [(agent, ctx or self.ctx) for agent in self.agents]

    @contextmanager
    def around_step(self, ctx: Context | None = None) -> Iterator[None]:
        with lineage.around_step(self.lineage(ctx)), db.TransactionGuard():
            yield

    def reload(self) -> None:
        """Reload the user and the subject. If the subject was deleted, keep the old instance."""
        subject = self.ctx.subject
        self.ctx.reload()
        if self.ctx.subject_gone:
            self.ctx.subject = subject

    def check_requester(self) -> None:
        """Check before a tool runs that the user is still active, since the previous call may have taken minutes."""
        self.reload()
        tool_checks.check_active(self.ctx.user)

    def is_paused(self, kind: Pause.Kind, name: str) -> bool:
        # A change is often tried while its agent is paused.
        if not self.run.trial and time.monotonic() - self._pauses_read > PAUSES_SECONDS:
            self._pauses, self._pauses_read = set(queries.pauses()), time.monotonic()
        return (kind, name) in self._pauses

    @property
    def draining(self) -> bool:
        return self._release_on_shutdown and bool(draining)

    def check(self) -> None:
        if self.lease.interrupted or self.draining:
            raise Interrupted

    def wait(self, seconds: float | None) -> None:
        """Block until `lease.wakeup` is set or the time is up, without holding a database connection."""
        wakeup = self.lease.wakeup
        # Keep the connection briefly: returning it and getting another takes longer than a fast tool.
        if not wakeup.wait(KEEP_CONNECTION_SECONDS):
            if not self.single_threaded:
                db.close_connections()
            wakeup.wait(seconds and max(seconds - KEEP_CONNECTION_SECONDS, 0))
        wakeup.clear()

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            self.wait(left)

    def commit(self, transition: Callable[[Change], T], ctx: Context | None = None) -> T:
        """Commit a transition, together with the events that user code has emitted."""
        self._transactions.check()
        ctx = ctx or self.ctx
        emitted = [ctx.emitted.popleft() for _each in range(len(ctx.emitted))]

        def whole(change: Change) -> T:
            write_events(change, self.run, emitted)
            return transition(change)

        result = self.lease.write(whole)
        self.ctx.set_rows(self.run, self.lease.thread)
        self.call_on_event()
        return result

    def commit_step(self, transition: Callable[[Change], T]) -> T:
        """Commit the transition that finishes a step, together with its hooks' changes to the state."""
        changes = self.ctx.state_changes()

        def whole(change: Change) -> T:
            leases.record_progress(change, self.run, changes)
            return transition(change)

        result = self.commit(whole)
        if changes:
            self.ctx.read_state()
        return result

    def update_context(self) -> None:
        self.ctx.set_rows(self.run, self.lease.thread)
        self.ctx.read_state()

    def call_on_event(self) -> None:
        pending = self.lease.pending_events
        events = [pending.pop(0) for _each in range(len(pending))]
        for agent in () if self.run.trial else self.agents:
            for event in events if agent.overrides("on_event") else ():
                with observers.logging_errors(agent, "on_event"):
                    agent.on_event(self.ctx, event)


def write_events(change: Change, run: Run, emitted: Sequence[tuple[str, object, bool]]) -> None:
    for name, value, durable in emitted:
        if durable:
            threads.emit(change, name, value, run)
        else:
            change.post(bus.Live(str(run.thread_id), name, values.dumps(value)))

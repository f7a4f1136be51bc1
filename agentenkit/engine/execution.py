"""What a worker has in hand while it holds a run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from django.conf import settings
from django.db import connection
from django.utils import translation
from django.utils.translation import gettext as _

from agentenkit import bus, db
from agentenkit.context import lineage, tool_checks
from agentenkit.context.run_context import Context
from agentenkit.db.querysets import copy_row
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

T = TypeVar("T")

PAUSES_SECONDS = 1
BRIEF_SECONDS = 0.01


def agent_named(name: str) -> Agent:
    if name not in registry:
        raise _unknown_agent(name)
    return registry[name]()


def _unknown_agent(name: str) -> Failure:
    return Failure("unknown_agent", _("The assistant “%s” no longer exists on this site.") % name)


@contextmanager
def running(run: Run) -> Iterator[None]:
    """On each thread that works for a run: its requester's language, its id for the logs, and no replica."""
    with translation.override(run.language or settings.LANGUAGE_CODE), logs.about(run.pk, run.root_id), on_primary():
        yield


def single_threaded() -> bool:
    """Whether other threads cannot share our rows: in a test case's transaction, or an in-memory database."""
    return connection.in_atomic_block or bool(getattr(connection, "is_in_memory_db", bool)())


class Execution:
    def __init__(self, lease: Lease, *, drains: bool) -> None:
        self.lease, self.run = lease, lease.run
        # `Agent.run()` has a caller who waits, and nobody to hand over to.
        self._drains = drains
        self.single_threaded = single_threaded()
        self._transactions = db.TransactionGuard()
        self.agent = agent_named(self.run.agent)
        self.ctx = Context.of(copy_row(self.run), copy_row(lease.thread), lease.requester)
        if self.ctx.subject_gone:
            raise SubjectGone
        try:
            self.above = lineage.above(self.run, lease.thread)
        except KeyError as error:
            raise _unknown_agent(error.args[0]) from None
        # The run's agent, the networks below it, and last the agent whose turn it is.
        self.agents = [self.agent]
        self.history = History(self.run, lease.thread)
        # The instructions and tools of the last step, which the next records only if they differ.
        self.last_sent: object = None
        self._pauses: set[tuple[str, str]] = set()
        self._pauses_read = -float("inf")
        if self.run.epoch > 1 or self.run.background:
            with self.around_step():
                tool_checks.check_requester(self.run, lease.thread, self.ctx.user)
        else:
            tool_checks.check_active(self.ctx.user)

    def refresh(self) -> None:
        """Read again what someone else has changed."""
        if self.lease.stale:
            self.lease.stale = False
            try:
                self.history = History(self.run, self.lease.thread)
            except BaseException:
                self.lease.stale = True
                raise
        # Also drops what hooks did to the state in a step that was never committed.
        self._follow_thread()

    def lineage(self, ctx: Context | None = None) -> list[tuple[Agent, Context]]:
        return self.above + [(agent, ctx or self.ctx) for agent in self.agents]

    @contextmanager
    def around_step(self, ctx: Context | None = None) -> Iterator[None]:
        with lineage.around_step(self.lineage(ctx)), db.TransactionGuard():
            yield

    def reload(self) -> None:
        """Give the hooks the user and the subject as they are now, or a deleted subject as it last was."""
        subject = self.ctx.subject
        self.ctx.reload()
        if self.ctx.subject_gone:
            self.ctx.subject = subject

    def check_requester(self) -> None:
        """Before tools run. The model may have taken minutes, and the tool before this one too."""
        self.reload()
        tool_checks.check_active(self.ctx.user)

    def is_paused(self, kind: Pause.Kind, name: str) -> bool:
        if time.monotonic() - self._pauses_read > PAUSES_SECONDS:
            self._pauses, self._pauses_read = set(queries.pauses()), time.monotonic()
        return (kind, name) in self._pauses

    @property
    def draining(self) -> bool:
        return self._drains and bool(draining)

    def check(self) -> None:
        if self.lease.interrupted or self.draining:
            raise Interrupted

    def wait(self, seconds: float | None) -> None:
        """Until something needs attention, holding no connection."""
        attention = self.lease.attention
        # Giving a connection back and taking another costs more than a quick tool does.
        if not attention.wait(BRIEF_SECONDS):
            if not self.single_threaded:
                db.close_connections()
            attention.wait(seconds and max(seconds - BRIEF_SECONDS, 0))
        attention.clear()

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            self.wait(left)

    def commit(self, transition: Callable[[Change], T], ctx: Context | None = None) -> T:
        """Make a transition, with the events that user code has emitted."""
        self._transactions.check()
        ctx = ctx or self.ctx
        emitted = [ctx.emitted.popleft() for _each in range(len(ctx.emitted))]

        def whole(change: Change) -> T:
            write_events(change, self.run, emitted)
            return transition(change)

        result = self.lease.write(whole)
        self._show_rows()
        self.observe()
        return result

    def commit_step(self, transition: Callable[[Change], T]) -> T:
        """Make the transition that gains a step, with what its hooks did to the state."""
        changes = self.ctx.state_changes()

        def whole(change: Change) -> T:
            leases.reset_crashes(change, self.run)
            threads.write_state(change, self.run, changes)
            return transition(change)

        result = self.commit(whole)
        if changes:
            self.ctx.read_state()
        return result

    def tool_committed(self) -> None:
        self._follow_thread()
        self.observe()

    def _follow_thread(self) -> None:
        self._show_rows()
        self.ctx.read_state()

    def _show_rows(self) -> None:
        # Copies: user code that refreshed the lease's own rows would move the fence.
        self.ctx.run, self.ctx.thread = copy_row(self.run), copy_row(self.lease.thread)

    def observe(self) -> None:
        events = self.lease.unobserved
        observers.tell(self.agents, self.ctx, [events.pop(0) for _each in range(len(events))])


def write_events(change: Change, run: Run, emitted: Sequence[tuple[str, object, bool]]) -> None:
    for name, value, durable in emitted:
        if durable:
            threads.emit(change, name, value, run)
        else:
            change.post(bus.Live(str(run.thread_id), name, values.dumps(value)))

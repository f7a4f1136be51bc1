"""Completes a run in one transaction with its agent's `on_output`."""

import logging
import threading
import time
import traceback
import uuid
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from itertools import count

from django.db import transaction
from django.utils.translation import gettext as _

from agentenkit import db
from agentenkit.context import tool_checks
from agentenkit.context.run_context import Context
from agentenkit.db.limits import Borrower, tool_connections
from agentenkit.engine import fault_points
from agentenkit.engine.atomic import guard_subject, open_transaction
from agentenkit.engine.exceptions import Failure, Interrupted, SubjectGone
from agentenkit.engine.execution import Execution, running, write_events
from agentenkit.engine.tool_attempts import Abandoned, abandoned
from agentenkit.engine.tool_calls import DATABASE_RETRIES
from agentenkit.errors import Refused
from agentenkit.llm import backoff
from agentenkit.transitions import endings, leases
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.transitions.leases import LeaseLost
from agentenkit.utils.background import start_thread

logger = logging.getLogger(__name__)

# Seconds that the hook may take.
TIMEOUT = 60


def complete_with_output(execution: Execution, text: str) -> None:
    for attempt in count(1):
        try:
            _Attempt(execution, text).run()
            break
        except (Failure, Refused):
            raise
        except Exception as error:
            if not db.is_transient(error) or attempt > DATABASE_RETRIES:
                logger.error("%s.on_output failed.", type(execution.agent).__name__, exc_info=error)
                detail = "".join(traceback.format_exception(error))
                raise Failure("on_output", _("The answer could not be saved."), detail) from None
        execution.sleep(backoff(attempt))
        # Wait here while the database is away, so that an outage does not use up the attempts.
        db.retry_on_db_error(execution.reload)
    fault_points.point("output_committed", execution.run)
    execution.update_context()
    execution.call_on_event()


class _Attempt:
    def __init__(self, execution: Execution, text: str) -> None:
        self.execution, self.text = execution, text
        self.change: Change | None = None
        # Taken by whichever happens first: the hook returns, or the engine stops waiting for it.
        self._winner = threading.Lock()

    def run(self) -> None:
        try:
            if self.execution.single_threaded:
                self._save()
            else:
                self._save_with_timeout()
        except Exception as error:
            # The connection may have dropped after the commit, or an `on_commit` callback may have raised.
            if not (self.change and db.retry_on_db_error(_was_committed, self.change)):
                if self.change:
                    self.change.undo()
                raise
            logger.warning("The run was completed, in spite of an error.", exc_info=error)
            self.change.announce()
        if self.change is None:
            raise LeaseLost
        self.execution.lease.committed(self.change)

    def _save_with_timeout(self) -> None:
        """On a thread of its own, since Python cannot interrupt a hook that hangs."""
        execution, result = self.execution, Future[None]()
        borrower = Borrower(execution.run.groups, expires=time.monotonic() + TIMEOUT)

        def save() -> None:
            try:
                with running(execution.run), tool_connections().applied(borrower):
                    self._save()
                result.set_result(None)
            except BaseException as error:
                result.set_exception(error)
            finally:
                abandoned().discard(self)
                execution.lease.wakeup.set()
                db.close_connections()

        # The context has the trace, and says whether `Agent.run()` goes on with a subagent's parent itself.
        start_thread("on-output", partial(copy_context().run, save))
        while not result.done():
            if (left := borrower.deadline - time.monotonic()) <= 0 and self._winner.acquire(blocking=False):
                abandoned().add(self)
                if result.done():
                    abandoned().discard(self)
                raise TimeoutError(f"on_output did not return within {TIMEOUT} seconds.")
            execution.wait(max(left, 0.1))
        result.result()

    def _save(self) -> None:
        try:
            self._transact(fence_first=False)
        except LeaseLost:
            # The hook may have ended its own run by deleting its thread or user. Otherwise this fails again.
            self._transact(fence_first=True)

    def _transact(self, *, fence_first: bool) -> None:
        """Normally the lease is checked after the hook returns, so that the thread is locked only briefly."""
        execution, run = self.execution, self.execution.run
        # The key is the same for a retry of the run, which continues its turn.
        ctx = execution.ctx.branch(atomic=True, idempotency_key=str(uuid.uuid5(run.thread_id, str(run.turn_seq))))
        returned = False
        fault_points.point("output_starting", run)
        with execution.around_step(ctx), transaction.atomic():
            if fence_first:
                with execution.lease.lock_thread():
                    pass
            self._call_hook(ctx)
            # A second call follows a first that has already won.
            if not (fence_first or self._winner.acquire(blocking=False)):
                raise Abandoned
            state_changes = ctx.state_changes()
            fault_points.point("output_returned", run)
            with suppress(LeaseLost) if fence_first else nullcontext(), execution.lease.lock_thread() as change:
                if run.stop_requested:
                    raise Interrupted
                self.change = change
                leases.record_progress(change, run, state_changes)
                write_events(change, run, [*execution.ctx.emitted, *ctx.emitted])
                endings.complete(change, run, self.text)
            returned = True
        if not returned:
            raise RuntimeError("An around_step swallowed the exception of on_output.")

    def _call_hook(self, ctx: Context) -> None:
        open_transaction(TIMEOUT)
        ctx.reload(lock=True)
        if ctx.subject_gone:
            raise SubjectGone
        tool_checks.check_active(ctx.user)
        agent = self.execution.agent
        output = agent.output_model.model_validate_json(self.text) if agent.output_model else self.text
        try:
            with guard_subject(ctx), db.TransactionGuard():
                agent.on_output(ctx, output)
        except SystemExit as error:
            raise RuntimeError("on_output raised SystemExit.") from error


def _was_committed(change: Change) -> bool:
    with suppress(Refused), lock_thread(change.thread.pk):
        return change.committed()
    return False

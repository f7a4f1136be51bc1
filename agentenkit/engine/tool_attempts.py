"""One attempt at a tool call. It runs on its own thread, since Python cannot interrupt a tool that times out."""

import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Literal

from django.db import Error, transaction
from django.db.models import Q
from django.utils.translation import gettext as _

from agentenkit import db
from agentenkit.context import previews
from agentenkit.context.approval_review import load_approver
from agentenkit.context.run_context import Context
from agentenkit.db.limits import Borrower, tool_connections
from agentenkit.definitions.context import User
from agentenkit.definitions.tools import Tool
from agentenkit.engine import fault_points, tool_outcomes
from agentenkit.engine.atomic import guard_subject, open_transaction
from agentenkit.engine.execution import Execution, running
from agentenkit.engine.tool_files import ToolFiles
from agentenkit.engine.tool_outcomes import Outcome
from agentenkit.errors import Refused, ToolError
from agentenkit.models import ToolCall
from agentenkit.telemetry import tracing
from agentenkit.transitions import runs
from agentenkit.transitions.change import lock_thread
from agentenkit.transitions.leases import LeaseLost
from agentenkit.utils.background import per_process, start_thread

Status = ToolCall.Status

# The attempts whose threads are still running although the engine has stopped waiting for them.
abandoned: Callable[[], set[object]] = per_process(set)


class Abandoned(BaseException):
    """Rolls back an atomic tool after the engine has stopped waiting for it."""


class Attempt:
    def __init__(
        self,
        execution: Execution,
        tool: Tool,
        call: ToolCall,
        arguments: dict[str, Any],
        delay: float,
        others: list["Attempt"],
    ) -> None:
        self.execution, self.tool, self.call, self.arguments = execution, tool, call, arguments
        self.number, self.delay, self.atomic = call.attempt, delay, tool.guarantee == "atomic"
        self.ctx = self._new_context(load_approver(call))
        # Tools that run side by side get one instance, or the `save()` of each would undo the others'.
        # Look before reading the user, since one of them may save and finish in between.
        sharing = [other for other in others if other.shares_user and not other.done]
        self._reload()
        if sharing and self.shares_user:
            self.ctx.user = sharing[0].ctx.user
        self.borrower = Borrower(execution.run.groups, expires=time.monotonic() + delay + tool.timeout)
        self.files = ToolFiles(execution.lease.thread)
        self.reported = ""
        self.done: bool = False
        self.outcome: Outcome | None = None
        # An atomic tool's outcome was committed in the tool's own transaction.
        self.committed = False
        # An atomic tool hit a transient database error, which does not count against its `retries`.
        self.database_failed = False
        # LeaseLost or a simulated crash, which the engine's thread re-raises.
        self.fatal: BaseException | None = None
        # Set once, by whichever happens first: the tool finishes, or the engine stops waiting for it.
        self._winner: Literal["tool", "engine"] | None = None
        self._lock = threading.Lock()
        # Set by a simulated crash, after which the tool's result is never written.
        self.crashed = False
        self._traceparent = tracing.traceparent()

    @property
    def deadline(self) -> float:
        """Time spent waiting for a turn at the database does not count."""
        return self.borrower.deadline

    def _new_context(self, approver: User) -> Context:
        ctx, notify = self.execution.ctx, self.execution.lease.wakeup.set
        return ctx.branch(approved_by=approver, idempotency_key=str(self.call.pk), atomic=self.atomic, notify=notify)

    def _reload(self) -> None:
        """An atomic tool's user and subject are read inside its transaction."""
        if self.tool.takes_context and not self.atomic:
            self.ctx.reload()

    @property
    def shares_user(self) -> bool:
        """A browser or MCP tool runs beside tools that take turns, so its instance would pass from one to the next."""
        return self.tool.takes_context and not (self.atomic or self.delay or self.tool.source)

    def start(self) -> None:
        if self.atomic:
            self.execution.lease.atomic_attempts.add(self)
        if self.execution.single_threaded:
            self._run()
            self._finish()
        else:
            start_thread("tool", self._run_on_thread)

    def abandon(self) -> bool:
        """Stop waiting for the tool. Return False if it has already finished."""
        with self._lock:
            if self._winner is None:
                self._winner = "engine"
                abandoned().add(self)
            return self._winner == "engine"

    def _finishes_in_time(self) -> bool:
        with self._lock:
            self._winner = self._winner or "tool"
            abandoned().discard(self)
            return self._winner == "tool"

    def _run_on_thread(self) -> None:
        try:
            with running(self.execution.run):
                with tool_connections().applied(self.borrower):
                    self._run()
                self._finish()
        finally:
            db.close_connections()

    def _run(self) -> None:
        try:
            if self.delay:
                time.sleep(self.delay)
                db.retry_on_db_error(self._reload)
            fault_points.point("tool_starting", self.execution.run)
            with self._span(), self.execution.around_step(self.ctx):
                if self.atomic:
                    self._run_atomic()
                else:
                    self.outcome = self._invoke()
            if self.outcome is None:
                raise RuntimeError("An around_step swallowed the tool's exception.")
        except Abandoned:
            pass
        except Exception as error:
            if self.borrower.was_disconnected:
                self.outcome = self.outcome or tool_outcomes.from_timeout(self.tool.timeout)
            else:
                self.database_failed = self.atomic and db.is_transient(error)
                self.outcome = self.outcome or tool_outcomes.from_error(error, self.call)
        except BaseException as error:
            self.fatal = error
        finally:
            self.execution.lease.atomic_attempts.discard(self)

    def _finish(self) -> None:
        if self._finishes_in_time():
            self.done = True
            self.execution.lease.wakeup.set()
        else:
            self.save_late_result()

    @contextmanager
    def _span(self) -> Iterator[None]:
        attributes = {"tool.name": self.tool.name, "tool.call.id": str(self.call.pk), "tool.type": "function"}
        with tracing.span("execute_tool", self.tool.name, attributes, parent=self._traceparent) as span:
            tracing.add_content(span, "tool.call.arguments", self.arguments)
            yield
            tracing.add_content(span, "tool.call.result", self.outcome and self.outcome.result)

    def _invoke(self) -> Outcome:
        if self._winner == "engine":
            raise Abandoned
        if self.tool.takes_context and self.ctx.subject_gone:
            raise ToolError(_("What this conversation is about no longer exists."))
        try:
            with db.TransactionGuard():
                value = self.tool.invoke(self.ctx, self.arguments)
        except (SystemExit, CancelledError) as error:
            raise RuntimeError(f"The tool raised {type(error).__name__}.") from error
        fault_points.point("tool_returned", self.execution.run)
        return tool_outcomes.from_return(value, self.call, self.ctx, self.files)

    def _run_atomic(self) -> None:
        try:
            self._transact(fence_first=False)
        except LeaseLost:
            # The tool may have ended its own run by deleting its thread or user. Otherwise the lease check fails again.
            self.ctx = self._new_context(self.ctx.approved_by)
            self._transact(fence_first=True)

    def _transact(self, *, fence_first: bool) -> None:
        """Normally the lease is checked after the tool returns, so that the thread is locked only briefly."""
        lease, change = self.execution.lease, None
        try:
            with transaction.atomic():
                if fence_first:
                    with lease.lock_thread():
                        pass
                open_transaction(self.tool.timeout)
                if self.tool.takes_context or self.tool.preview:
                    self.ctx.reload(lock=True)
                with guard_subject(self.ctx):
                    outcome = self._wait_if_preview_changed() or self._invoke()
                with suppress(LeaseLost) if fence_first else nullcontext(), lease.lock_thread() as change:
                    outcome.write(change, self.call, self.ctx)
                if not self._finishes_in_time():
                    raise Abandoned
        except BaseException:
            if change:
                change.undo()
            raise
        if change is None:
            raise LeaseLost
        lease.committed(change)
        self.outcome, self.committed = outcome, True

    def _wait_if_preview_changed(self) -> Outcome | None:
        """Compare inside the tool's transaction, so that rows which the preview locks cannot change before it runs."""
        call = self.call
        preview = call.was_previewed and previews.if_changed(self.tool, self.ctx, call, self.arguments, call.permission)
        if not preview:
            return None
        wait = {"reason": call.reason, "timeout": call.approval_timeout, "decided_by": None}
        return Outcome(Status.WAITING, fields=wait | preview.fields(changed=True))

    def save_late_result(self) -> None:
        """Save the result of a plain tool that finished after it was abandoned, even if the lease has been lost."""
        if self.outcome and not self.outcome.unknown and self.tool.guarantee == "plain" and not self.crashed:
            with suppress(Refused, Error):
                db.retry_on_db_error(self._write_late_result, self.outcome)
        self.files.delete_unsaved()

    def _write_late_result(self, outcome: Outcome) -> None:
        attempt = ToolCall.objects.filter(pk=self.call.pk, attempt=self.number, message__redacted=False)
        interrupted = Q(status=Status.WAITING, reason=ToolCall.Reason.INTERRUPTED)
        with lock_thread(self.call.thread_id) as change:
            if call := attempt.filter(Q(status__in=[Status.RUNNING, Status.READY]) | interrupted).first():
                outcome.write(change, call, self.ctx)
                runs.resume_if_answered(change, call.run_id)

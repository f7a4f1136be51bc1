"""Runs one message's tool calls concurrently, and commits each result as it arrives."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from django.utils.translation import gettext as _

from agentenkit.context import approval_review, tool_checks
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.tools import Tool
from agentenkit.engine import fault_points, replay, tool_outcomes
from agentenkit.engine.exceptions import Failure, Interrupted
from agentenkit.engine.execution import Execution
from agentenkit.engine.tool_attempts import Attempt
from agentenkit.engine.tool_outcomes import Outcome
from agentenkit.errors import Refused
from agentenkit.llm import backoff
from agentenkit.models import Pause, ToolCall
from agentenkit.transitions import calls
from agentenkit.transitions.change import Change

P = ParamSpec("P")
CallWrite = Callable[Concatenate[Change, ToolCall, P], None]
Status = ToolCall.Status
RUNNABLE = (Status.READY, Status.RUNNING)

# How many times an atomic tool is retried after a transient database error.
DATABASE_RETRIES = 5
PROGRESS_SECONDS = 0.2


def must_run_serially(execution: Execution, one: Tool, other: Tool) -> bool:
    """Whether both tools may write through `ctx`, in which case each must see the other's writes."""
    if not (one.takes_context and other.takes_context):
        return False
    if execution.agent.state_model is not None:
        return True
    # Browser and MCP tools receive `ctx`, but never save the user or the subject.
    are_local = not (one.source or other.source)
    return are_local and (bool(execution.lease.thread.subject) or "atomic" in (one.guarantee, other.guarantee))


def check_may_run(execution: Execution, tool: Tool) -> None:
    if execution.is_paused(Pause.Kind.TOOL, tool.name):
        raise Refused(_("This tool is paused."), reason="paused")
    tool_checks.check_permission(tool, execution.ctx)


class ToolRound:
    def __init__(self, execution: Execution, tools: dict[str, Tool], tool_calls: list[ToolCall]) -> None:
        self.execution, self.tools = execution, tools
        self.todo = [call for call in tool_calls if call.status in RUNNABLE]
        self.attempts: list[Attempt] = []
        self.failures: Counter[tuple[ToolCall, bool]] = Counter()
        self.reported_at = 0.0

    def run(self) -> None:
        """Run until every call has a result or is waiting. During shutdown, only finish the calls already started."""
        try:
            self._start_pending()
            while self.attempts:
                if not any(attempt.done for attempt in self.attempts):
                    self.execution.wait(self._wait_timeout())
                for attempt in list(self.attempts):
                    self._poll(attempt)
                if self.execution.lease.interrupted:
                    raise Interrupted
                self._start_pending()
        except fault_points.Crash:
            for attempt in self.attempts:
                attempt.crashed = True
            raise
        finally:
            for attempt in self.attempts:
                if not attempt.abandon():
                    attempt.save_late_result()

    def _wait_timeout(self) -> float:
        if any(self._has_unsaved_progress(attempt) for attempt in self.attempts):
            return max(self.reported_at + PROGRESS_SECONDS - time.monotonic(), 0)
        return max(min(attempt.deadline for attempt in self.attempts) - time.monotonic(), 0.01)

    def _start_pending(self) -> None:
        # The tools of calls that wait for their turn, which later calls must not overtake.
        passed: list[Tool] = []
        for call in list(self.todo):
            tool = self.execution.agents[-1].get_tool_for(self.execution.ctx, call.asked) or self.tools.get(call.name)
            if call.status == Status.READY and (self.execution.draining or self.execution.lease.interrupted):
                continue
            earlier = [*(each.tool for each in self.attempts), *passed]
            if tool and any(must_run_serially(self.execution, tool, each) for each in earlier):
                passed.append(tool)
                continue
            self.todo.remove(call)
            if tool and self.execution.run.trial and not replay.runs_live(self.execution, tool):
                # A deploy has changed the tool since the call was planned.
                self._commit_if_runnable(calls.refuse, call, _("This tool is no longer available."))
            elif tool and tool.source == call.source:
                self._begin(tool, call, recheck=call.status == Status.READY)
            elif call.source:
                self._commit_if_runnable(calls.refuse, call, _("This tool is no longer available."))
            else:
                raise Failure("unknown_tool", _("The tool “%s” no longer exists on this site.") % call.name)

    def _begin(self, tool: Tool, call: ToolCall, *, recheck: bool, delay: float = 0) -> None:
        """`recheck` is false only for a call that was just checked and stored as running. Others may be days old."""
        arguments = self._recheck_and_start(tool, call) if recheck else call.arguments
        if arguments is not None:
            attempt = retry_on_db_error(Attempt, self.execution, tool, call, arguments, delay, self.attempts)
            self.attempts.append(attempt)
            attempt.start()

    def _recheck_and_start(self, tool: Tool, call: ToolCall) -> dict[str, Any] | None:
        """Check permission and approval again. Mark the call running and return its arguments, or return None."""
        retry_on_db_error(self.execution.check_requester)
        try:
            with self.execution.around_step():
                retry_on_db_error(check_may_run, self.execution, tool)
                review = retry_on_db_error(approval_review.review, tool, self.execution.ctx, call)
                approved = retry_on_db_error(approval_review.is_approved, call, review)
                preview = retry_on_db_error(approval_review.changed_preview, tool, self.execution.ctx, call, review)
        except Refused as refusal:
            self._commit_if_runnable(calls.refuse, call, refusal.message)
            return None
        if approved and not preview:
            return review.arguments if self._commit_if_runnable(self._start, call, tool) else None
        fields = preview.fields(changed=call.was_previewed) if preview else {}
        permission = review.permission if review.needs_approval else call.permission
        self._commit_if_runnable(calls.reopen_approval, call, permission=permission, defaults=review.defaults, **fields)
        return None

    def _start(self, change: Change, call: ToolCall, tool: Tool) -> None:
        if self.execution.run.stop_requested:
            raise Interrupted
        calls.start(change, call, tool.guarantee)

    def _poll(self, attempt: Attempt) -> None:
        if attempt.fatal:
            raise attempt.fatal
        if attempt.done and attempt.outcome:
            if not attempt.committed:
                self._handle_outcome(attempt, attempt.outcome)
            attempt.files.delete_unsaved()
        elif time.monotonic() >= attempt.deadline and attempt.abandon():
            self._handle_outcome(attempt, tool_outcomes.from_timeout(attempt.tool.timeout))
        else:
            self._save_progress(attempt)
            return
        self.attempts.remove(attempt)
        if attempt.tool.takes_context:
            retry_on_db_error(self.execution.reload)
        self.execution.update_context()
        self.execution.call_on_event()
        fault_points.point("tool_committed", self.execution.run)

    def _handle_outcome(self, attempt: Attempt, outcome: Outcome) -> None:
        call, tool = attempt.call, attempt.tool
        self.failures[call, attempt.database_failed] += 1
        failed = self.failures[call, attempt.database_failed]
        if outcome.unknown and tool.guarantee == "plain" and not self.execution.run.trial:
            self._commit_if_runnable(calls.interrupt, call)
        elif outcome.retryable and failed <= (DATABASE_RETRIES if attempt.database_failed else tool.retries):
            self._begin(tool, call, recheck=True, delay=backoff(failed))
        else:
            self._commit_if_runnable(outcome.write, call, attempt.ctx)

    def _has_unsaved_progress(self, attempt: Attempt) -> bool:
        ctx = attempt.ctx
        return not attempt.done and (ctx.progress_text != attempt.reported or bool(ctx.emitted and not ctx.atomic))

    def _save_progress(self, attempt: Attempt) -> None:
        if self._has_unsaved_progress(attempt) and time.monotonic() >= self.reported_at + PROGRESS_SECONDS:
            call, ctx = attempt.call, attempt.ctx
            attempt.reported, self.reported_at = ctx.progress_text, time.monotonic()

            def report(change: Change) -> None:
                if call.status == Status.RUNNING and call.progress != attempt.reported:
                    calls.update(change, call, progress=attempt.reported)

            self.execution.commit(report, None if ctx.atomic else ctx)

    def _commit_if_runnable(self, write: CallWrite[P], call: ToolCall, /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Skip it if a late result, or an atomic commit that only seemed to fail, has already finished the call."""

        def guarded(change: Change) -> bool:
            if self.execution.lease.stale:
                call.refresh_from_db(fields=["status", "attempt"])
            if runnable := call.status in RUNNABLE:
                write(change, call, *args, **kwargs)
            return runnable

        return self.execution.commit(guarded)

"""Runs one message's tool calls side by side, and commits each result as it comes."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from django.utils.translation import gettext as _

from agentenkit.context import approvals, tool_checks
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.tools import Tool
from agentenkit.engine import fault_points, tool_outcomes
from agentenkit.engine.exceptions import Failure, Interrupted
from agentenkit.engine.execution import Execution
from agentenkit.engine.model_calls import backoff
from agentenkit.engine.tool_attempts import Attempt
from agentenkit.engine.tool_outcomes import Outcome
from agentenkit.errors import Refused
from agentenkit.models import Pause, ToolCall
from agentenkit.transitions import calls
from agentenkit.transitions.change import Change

Status = ToolCall.Status

# How often an atomic tool is begun again because the database failed under it.
DATABASE_RETRIES = 5
PROGRESS_SECONDS = 0.2


def take_turns(execution: Execution, one: Tool, other: Tool) -> bool:
    """Whether both may write through `ctx`, so that each must see what the other wrote."""
    if not (one.takes_context and other.takes_context):
        return False
    if execution.agent.state_model is not None:
        return True
    # A page's or an MCP server's tool is given `ctx`, but never saves the user or the subject.
    are_local = not (one.source or other.source)
    return are_local and (bool(execution.lease.thread.subject) or "atomic" in (one.guarantee, other.guarantee))


def check_may_run(execution: Execution, tool: Tool) -> None:
    if execution.is_paused(Pause.Kind.TOOL, tool.name):
        raise Refused(_("This tool is paused."), reason="paused")
    tool_checks.check_permission(tool, execution.ctx)


class ToolRound:
    def __init__(self, execution: Execution, tools: dict[str, Tool], open_calls: list[ToolCall]) -> None:
        self.execution, self.tools = execution, tools
        self.todo = [call for call in open_calls if call.status != Status.WAITING]
        self.attempts: list[Attempt] = []
        self.failures: Counter[tuple[ToolCall, bool]] = Counter()
        self.reported_at = 0.0

    def run(self) -> None:
        """Until each call has a result or waits. A draining worker finishes those that have begun."""
        try:
            self._launch()
            while self.attempts:
                if not any(attempt.done for attempt in self.attempts):
                    self.execution.wait(self._pause())
                for attempt in list(self.attempts):
                    self._attend(attempt)
                if self.execution.lease.interrupted:
                    raise Interrupted
                self._launch()
        except fault_points.Crash:
            for attempt in self.attempts:
                attempt.die()
            raise
        finally:
            for attempt in self.attempts:
                if not attempt.abandon():
                    attempt.settle_late()

    def _pause(self) -> float:
        if any(self._has_news(attempt) for attempt in self.attempts):
            return max(self.reported_at + PROGRESS_SECONDS - time.monotonic(), 0)
        return max(min(attempt.deadline for attempt in self.attempts) - time.monotonic(), 0.01)

    def _launch(self) -> None:
        for call in list(self.todo):
            tool = self.execution.agents[-1].get_tool_for(self.execution.ctx, call.asked) or self.tools.get(call.name)
            if call.status == Status.READY and (self.execution.draining or self.execution.lease.interrupted):
                continue
            if tool and any(take_turns(self.execution, tool, each.tool) for each in self.attempts):
                continue
            self.todo.remove(call)
            if tool and tool.source == call.source:
                self._begin(tool, call, again=call.status == Status.READY)
            elif call.source:
                self._if_still(call, partial(calls.refuse, call=call, message=_("This tool is no longer available.")))
            else:
                raise Failure("unknown_tool", _("The tool “%s” no longer exists on this site.") % call.name)

    def _begin(self, tool: Tool, call: ToolCall, *, again: bool, delay: float = 0) -> None:
        """A call that was stored as running was checked a moment ago. Any other may have waited for days."""
        arguments = self._start_again(tool, call) if again else call.arguments
        if arguments is not None:
            attempt = retry_on_db_error(partial(Attempt, self.execution, tool, call, arguments, delay=delay))
            self.attempts.append(attempt)
            attempt.start()

    def _start_again(self, tool: Tool, call: ToolCall) -> dict[str, Any] | None:
        """Put the call through the rules in force. Gives the arguments to run it with, or None if it may not run."""
        retry_on_db_error(self.execution.check_requester)
        try:
            with self.execution.around_step():
                retry_on_db_error(partial(check_may_run, self.execution, tool))
                review = retry_on_db_error(partial(approvals.review, tool, self.execution.ctx, call))
                approved = retry_on_db_error(partial(approvals.is_approved, call, review))
        except Refused as refusal:
            self._if_still(call, partial(calls.refuse, call=call, message=refusal.message))
            return None
        if approved:
            return review.arguments if self._if_still(call, partial(self._start, tool, call)) else None
        self._if_still(
            call, partial(calls.ask_again, call=call, permission=review.permission, defaults=review.defaults)
        )
        return None

    def _start(self, tool: Tool, call: ToolCall, change: Change) -> None:
        if self.execution.run.stop_requested:
            raise Interrupted
        calls.start(change, call, tool.guarantee)

    def _attend(self, attempt: Attempt) -> None:
        if attempt.fatal:
            raise attempt.fatal
        if attempt.done and attempt.outcome:
            if not attempt.committed:
                self._conclude(attempt, attempt.outcome)
        elif time.monotonic() >= attempt.deadline and attempt.abandon():
            self._conclude(attempt, tool_outcomes.of_timeout(attempt.tool.timeout))
        else:
            self._report(attempt)
            return
        self.attempts.remove(attempt)
        if attempt.tool.takes_context:
            retry_on_db_error(self.execution.reload)
        self.execution.tool_committed()
        fault_points.point("tool_committed", self.execution.run)

    def _conclude(self, attempt: Attempt, outcome: Outcome) -> None:
        call, tool = attempt.call, attempt.tool
        self.failures[call, attempt.database_failed] += 1
        failed = self.failures[call, attempt.database_failed]
        if outcome.unknown and tool.guarantee == "plain":
            self._if_still(call, partial(calls.interrupt, call=call))
        elif outcome.retryable and failed <= (DATABASE_RETRIES if attempt.database_failed else tool.retries):
            self._begin(tool, call, again=True, delay=backoff(failed))
        else:
            self._if_still(call, partial(outcome.write, call=call, ctx=attempt.ctx))

    def _has_news(self, attempt: Attempt) -> bool:
        ctx = attempt.ctx
        return not attempt.done and (ctx.progress_text != attempt.reported or bool(ctx.emitted and not ctx.atomic))

    def _report(self, attempt: Attempt) -> None:
        if self._has_news(attempt) and time.monotonic() >= self.reported_at + PROGRESS_SECONDS:
            call, ctx = attempt.call, attempt.ctx
            attempt.reported, self.reported_at = ctx.progress_text, time.monotonic()

            def report(change: Change) -> None:
                if call.status == Status.RUNNING and call.progress != attempt.reported:
                    calls.report(change, call, attempt.reported)

            self.execution.commit(report, None if ctx.atomic else ctx)

    def _if_still(self, call: ToolCall, transition: Callable[[Change], object]) -> bool:
        """Unless the call was settled meanwhile: by a late result, or by an atomic commit that seemed to fail."""

        def guarded(change: Change) -> bool:
            if self.execution.lease.stale:
                call.refresh_from_db(fields=["status", "attempt"])
            if still := call.status in (Status.READY, Status.RUNNING):
                transition(change)
            return still

        return self.execution.commit(guarded)

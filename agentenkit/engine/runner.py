"""The agent loop, which also runs networks and subagents."""

import logging
import traceback
import uuid
from collections.abc import Collection
from contextlib import nullcontext, suppress
from functools import partial

from django.utils.translation import gettext as _

from agentenkit import db
from agentenkit.context.available_tools import available_tools
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.agents import Agent, Network
from agentenkit.definitions.tools import Tool
from agentenkit.engine import agent_step, completion, fault_points, final_answer, final_results, overrides
from agentenkit.engine.exceptions import Failure, Held, Interrupted, SubjectGone
from agentenkit.engine.execution import Execution, running, single_threaded
from agentenkit.engine.history import is_empty, marked_text
from agentenkit.engine.lease_renewer import lease_renewer
from agentenkit.engine.routing import NetworkPosition
from agentenkit.engine.tool_calls import ToolRound
from agentenkit.errors import Refused
from agentenkit.llm.types import PAUSED
from agentenkit.models import Event, Message, Pause, Run, Step, ToolCall
from agentenkit.telemetry import tracing
from agentenkit.transitions import deliveries, endings, hand_overs, holds, leases, threads
from agentenkit.transitions.change import Change
from agentenkit.transitions.leases import Lease, LeaseLost

logger = logging.getLogger(__name__)

# A sweeper releases the run when the pause ends, so this is only a safety net.
PAUSE_SECONDS = 24 * 3600
EXTERNAL_WAITS = (ToolCall.Reason.QUESTION, ToolCall.Reason.EVENT, ToolCall.Reason.BROWSER)


def advance(
    thread_id: uuid.UUID,
    run_id: uuid.UUID,
    *,
    allow_crash_prone: bool = True,
    release_on_shutdown: bool = True,
    hold_for: Collection[Run.Hold] = tuple(Run.Hold),
) -> None:
    """Execute a queued run until it ends, is suspended, or this worker loses its lease."""
    lease = leases.acquire(
        thread_id, run_id, lease_renewer().name, allow_crash_prone=allow_crash_prone, first_fields=overrides.choose
    )
    if lease is None:
        return
    run = lease.run
    lease.holds = hold_for if run.background else ()
    attributes = {"agent.name": run.agent, "conversation.id": str(thread_id)}
    with (
        nullcontext() if single_threaded() else lease_renewer().renewing(lease),
        running(run),
        tracing.span("invoke_agent", run.agent, attributes, parent=run.traceparent) as span,
        suppress(LeaseLost),
    ):
        span.set_attribute("agentenkit.run.id", str(run_id))
        try:
            fault_points.point("claimed", run)
            if lease.error:
                raise lease.error
            runner = retry_on_db_error(Runner, lease, release_on_shutdown)
            while run.worker:
                retry_on_db_error(runner.next)
        except Interrupted:
            lease.write(partial(leases.release_to_queue, run=run))
        except Held as held:
            lease.write(partial(holds.hold, run=run, hold=held.hold))
        except Exception as error:
            if isinstance(error, SubjectGone) and retry_on_db_error(_only_answer_missing, run):
                lease.write(partial(_complete_with_note, run, error.message))
            else:
                _fail(lease, error)
                tracing.fail(span, run.error_code)


def _only_answer_missing(run: Run) -> bool:
    """Whether the last step's tools all finished and one of them ran, which presumably deleted the subject."""
    last = run.messages.filter(role=Message.Role.ASSISTANT).order_by("seq").last()
    needs_answer = run.definition.output_model or run.definition.overrides("on_output")
    calls = list(last.calls.all()) if last and not needs_answer else []
    ran = any(call.status == ToolCall.Status.DONE and call.reason not in EXTERNAL_WAITS for call in calls)
    return ran and not any(call.open for call in calls)


def _complete_with_note(run: Run, text: str, change: Change) -> None:
    note = threads.append_note(change, run, text)
    if not run.root_id:
        deliveries.add(change, message_id=note.pk)
    endings.complete(change, run, text)


def _fail(lease: Lease, error: Exception) -> None:
    run = lease.run
    if isinstance(error, Failure):
        failure = error
    elif isinstance(error, Refused):
        failure = Failure(error.reason, error.message)
    else:
        logger.error("The run failed.", exc_info=error)
        failure = Failure("error", _("Something went wrong on our side."), "".join(traceback.format_exception(error)))

    def fail(change: Change) -> None:
        if isinstance(error, Refused):
            change.record(Event.Type.RUN_REFUSED, run=run, reason=failure.code, error=failure.message)
        endings.fail(change, run, failure.code, failure.message, failure.detail)

    if run.worker:
        db.close_connections()
        lease.write(fail)


class Runner:
    def __init__(self, lease: Lease, release_on_shutdown: bool) -> None:
        self.execution = Execution(lease, release_on_shutdown=release_on_shutdown)
        self.run = run = lease.run
        self.position = NetworkPosition(self.execution)
        answers = Step.objects.filter(run=run, kind=Step.Kind.ANSWER, status=Step.Status.DONE)
        self.steps = answers.count() if run.epoch > 1 else 0

    def next(self) -> None:
        """Take the next action, which is determined by the stored messages, calls and steps."""
        execution, position = self.execution, self.position
        execution.check()
        execution.refresh()
        if execution.lease.thread.handed_over:
            self._end_for_person()
            return
        turn = execution.history.since(position.since)
        last = turn[-1] if turn and turn[-1].role == Message.Role.ASSISTANT else None
        calls = execution.history.calls[last.pk] if last else []
        agent = position.agent
        # If the previous run got an empty reply, its retry calls the model again.
        retries_empty = last and last.run_id != self.run.pk and is_empty(last.content)
        unanswered = not last or PAUSED in last.provider or (retries_empty and not (agent and agent.allow_empty))
        if open_calls := [call for call in calls if call.open]:
            self._continue_calls(open_calls)
        elif self.run.direct:
            execution.commit_step(partial(endings.complete, run=self.run, text=""))
        elif final_results.is_answered(execution, turn):
            position.end()
            self._complete()
        elif agent and (calls or unanswered):
            if not final_results.answer(execution, calls):
                self._answer(agent, turn)
        elif agent and last and (problem := final_answer.validation_error(agent.output_model, last)):
            final_answer.request_correction(execution, turn, problem)
        elif position.frames:
            self._check_available(position.frames[-1].network)
            position.route()
        else:
            self._complete()

    def _end_for_person(self) -> None:
        """Run the last step's calls that need nobody's answer, which are left after a crash, and then end."""
        execution = self.execution
        last = execution.history.last_answer(self.position.since)
        calls = execution.history.calls[last.pk] if last else []
        if due := [call for call in calls if call.status == ToolCall.Status.READY and not call.reason]:
            self._continue_calls(due)
        else:
            execution.commit_step(partial(hand_overs.end_run, run=self.run))

    def _answer(self, agent: Agent, turn: list[Message]) -> None:
        execution, run = self.execution, self.run
        agent_steps = sum(message.run_id == run.pk and message.role == Message.Role.ASSISTANT for message in turn)
        for taken, limit in [(self.steps, run.max_steps), (agent_steps, agent.max_steps)]:
            if taken >= limit:
                raise Failure("max_steps", _("The assistant reached its limit of %s steps.") % limit)
        self._check_available(agent)
        more_to_do = self.position.frames or agent.output_model or agent.overrides("on_output")
        can_complete = not (more_to_do or final_answer.wants_title(execution))
        # Empty structured output fails validation later. A network's member may end its turn with only a tool call.
        hands_over = bool(self.position.frames) and any(execution.history.calls[message.pk] for message in turn)
        allow_empty = bool(agent.allow_empty or agent.output_model or hands_over)
        tools = agent_step.answer(execution, can_complete_run=can_complete, allow_empty=allow_empty)
        self.steps += 1
        # Calls that need no approval run now, while the others wait.
        self._run_calls(tools, execution.history.calls[execution.history.messages[-1].pk])

    def _hold_if_paused(self, tools: Collection[str] = ()) -> None:
        """A background run waits for its agent, for those around it, and for the tools that it is about to run."""
        if Run.Hold.PAUSED in self.execution.lease.holds:
            needed = [(Pause.Kind.AGENT, agent.name) for agent, _ctx in self.execution.lineage()]
            for pause in needed + [(Pause.Kind.TOOL, name) for name in tools]:
                self._hold_if_all_paused([pause])

    def _hold_if_all_paused(self, pauses: list[tuple[Pause.Kind, str]]) -> None:
        if pauses and all(self.execution.is_paused(*pause) for pause in pauses):
            raise Held(holds.Hold(Run.Hold.PAUSED, PAUSE_SECONDS, [holds.key_of(*pause) for pause in pauses]))

    def _check_available(self, agent: Agent) -> None:
        execution = self.execution
        if self.run.trial and not agent.runs_in_trials:
            raise Failure("not_in_trials", _("The assistant “%s” cannot be tried without effects.") % agent.name)
        self._hold_if_paused()
        if isinstance(agent, Network) and self.position.frames and not self.position.agent and execution.lease.holds:
            self._hold_if_all_paused([(Pause.Kind.AGENT, member.name) for member in agent.agents])
        if any(execution.is_paused(Pause.Kind.AGENT, each.name) for each in execution.agents):
            raise Failure("paused", _("This assistant is paused. Please try again later."))
        if agent.overrides("is_enabled"):
            with execution.around_step():
                if not agent.is_enabled(execution.ctx):
                    raise Failure("disabled", _("This assistant is not available right now."))

    def _continue_calls(self, open_calls: list[ToolCall]) -> None:
        execution = self.execution
        runnable = [call for call in open_calls if call.status != ToolCall.Status.WAITING]
        any_waiting = len(runnable) < len(open_calls)
        # An approved call runs only when no other call is waiting. A call that needed no approval runs now.
        if due := [call for call in runnable if not (any_waiting and call.reason)]:
            # A held run has no open card or running call, since nothing would handle its deadline or its result.
            if all(call.status == ToolCall.Status.READY for call in open_calls):
                self._hold_if_paused([call.name for call in due])
            with execution.around_step():
                tools = available_tools(execution.agents[-1], execution.ctx)
            self._run_calls(tools, due)
        else:
            fault_points.point("parking", self.run)
            if not execution.commit(partial(leases.suspend, run=self.run)):
                execution.lease.stale = True

    def _run_calls(self, tools: dict[str, Tool], calls: list[ToolCall]) -> None:
        try:
            ToolRound(self.execution, tools, calls).run()
        except Exception as error:
            # Release the run. The next lease then recovers running calls from the database, and repeats none.
            if db.is_transient(error):
                raise Interrupted from error
            raise

    def _complete(self) -> None:
        execution = self.execution
        last = execution.history.last_answer(self.run.turn_seq)
        if final_answer.validation_error(execution.agent.output_model, last):
            # The last agent's answer does not match the network's `output_model`, so the network itself answers.
            self.position.agent = execution.agent
            return
        if final_answer.wants_title(execution):
            final_answer.write_title(execution)
        text = marked_text(last) if last else ""
        text = final_answer.strip_code_fence(text) if execution.agent.output_model else text
        if execution.agent.overrides("on_output") and not self.run.trial:
            self._hold_if_paused()
            completion.complete_with_output(execution, text)
        else:
            execution.commit_step(partial(endings.complete, run=self.run, text=text))

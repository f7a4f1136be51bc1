"""The agent loop. There is no other: networks and subagents run on it too."""

import logging
import traceback
import uuid
from contextlib import nullcontext, suppress
from functools import partial

from django.utils.translation import gettext as _

from agentenkit import db
from agentenkit.context.toolbox import toolbox
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.tools import Tool
from agentenkit.engine import agent_step, fault_points, final_answer
from agentenkit.engine.exceptions import Failure, Interrupted, SubjectGone
from agentenkit.engine.execution import Execution, running, single_threaded
from agentenkit.engine.history import is_empty, marked_text
from agentenkit.engine.lease_renewer import lease_renewer
from agentenkit.engine.routing import NetworkPosition
from agentenkit.engine.tool_calls import ToolRound
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Pause, Run, Step, ToolCall
from agentenkit.parts import Text
from agentenkit.telemetry import tracing
from agentenkit.transitions import endings, leases, threads
from agentenkit.transitions.change import Change
from agentenkit.transitions.leases import Lease, LeaseLost

logger = logging.getLogger(__name__)

WAITS_FOR_OTHERS = (ToolCall.Reason.QUESTION, ToolCall.Reason.EVENT, ToolCall.Reason.BROWSER)


def advance(thread_id: uuid.UUID, run_id: uuid.UUID, *, suspects: bool = True, drains: bool = True) -> None:
    """Work on a queued run until it ends, waits, or is no longer ours."""
    lease = leases.acquire(thread_id, run_id, lease_renewer().name, suspects=suspects)
    if lease is None:
        return
    run = lease.run
    about = {"agent.name": run.agent, "conversation.id": str(thread_id)}
    with (
        nullcontext() if single_threaded() else lease_renewer().renewing(lease),
        running(run),
        tracing.span("invoke_agent", run.agent, about, parent=run.traceparent) as span,
        suppress(LeaseLost),
    ):
        span.set_attribute("agentenkit.run.id", str(run_id))
        try:
            fault_points.point("claimed", run)
            runner = retry_on_db_error(partial(Runner, lease, drains))
            while run.worker:
                retry_on_db_error(runner.next)
        except Interrupted:
            lease.write(partial(leases.release_to_queue, run=run))
        except Exception as error:
            if isinstance(error, SubjectGone) and retry_on_db_error(partial(_has_done_its_work, run)):
                lease.write(partial(_complete_with_note, run, error.message))
            else:
                _fail(lease, error)
                tracing.fail(span, run.error_code)


def _has_done_its_work(run: Run) -> bool:
    """Whether only the answer is missing, after tools that ran. One of them will have deleted the subject."""
    last = run.messages.filter(role=Message.Role.ASSISTANT).order_by("seq").last()
    calls = list(last.calls.all()) if last and not run.definition.output_model else []
    ran = any(call.status == ToolCall.Status.DONE and call.reason not in WAITS_FOR_OTHERS for call in calls)
    return ran and not any(call.open for call in calls)


def _complete_with_note(run: Run, text: str, change: Change) -> None:
    note = Message.of([Text(text)], role=Message.Role.SYSTEM, run=run, parent_call_id=run.parent_call_id)
    threads.append(change, note)
    endings.complete(change, run, text)


def _fail(lease: Lease, error: Exception) -> None:
    run = lease.run
    if isinstance(error, Failure):
        code, message, detail = error.code, error.message, error.detail
    elif isinstance(error, Refused):
        code, message, detail = error.reason, error.message, ""
    else:
        logger.error("The run failed.", exc_info=error)
        code, message, detail = (
            "error",
            _("Something went wrong on our side."),
            "".join(traceback.format_exception(error)),
        )

    def fail(change: Change) -> None:
        if isinstance(error, Refused):
            change.record(Event.Type.RUN_REFUSED, run=run, reason=code, error=message)
        endings.fail(change, run, code, message, detail)

    if run.worker:
        db.close_connections()
        lease.write(fail)


class Runner:
    def __init__(self, lease: Lease, drains: bool) -> None:
        self.execution = Execution(lease, drains=drains)
        self.run = run = lease.run
        self.position = NetworkPosition(self.execution)
        answers = Step.objects.filter(run=run, kind=Step.Kind.ANSWER, status=Step.Status.DONE)
        self.steps = answers.count() if run.epoch > 1 else 0

    def next(self) -> None:
        """Do the one thing that the rows say comes next."""
        execution, position = self.execution, self.position
        execution.check()
        execution.refresh()
        turn = execution.history.since(position.since)
        last = turn[-1] if turn and turn[-1].role == Message.Role.ASSISTANT else None
        calls = execution.history.calls[last.pk] if last else []
        agent = position.agent
        # A retry asks again where the run before it got an empty reply.
        unanswered = not last or (last.run_id != self.run.pk and is_empty(last.content))
        if open_calls := [call for call in calls if call.open]:
            self._go_on_with(open_calls)
        elif agent and (calls or unanswered):
            self._answer(agent, turn)
        elif agent and last and (problem := final_answer.problem_with(agent.output_model, last)):
            final_answer.ask_again(execution, turn, problem)
        elif position.frames:
            self._check_available(position.frames[-1].network)
            position.route()
        else:
            self._complete()

    def _answer(self, agent: Agent, turn: list[Message]) -> None:
        execution, run = self.execution, self.run
        own = sum(message.run_id == run.pk and message.role == Message.Role.ASSISTANT for message in turn)
        for taken, limit in [(self.steps, run.max_steps), (own, agent.max_steps)]:
            if taken >= limit:
                raise Failure("max_steps", _("The assistant reached its limit of %s steps.") % limit)
        self._check_available(agent)
        simple = not (self.position.frames or agent.output_model or final_answer.wants_title(execution))
        # Empty output is corrected like any invalid one, and a network's member may hand over with a tool alone.
        hands_over = bool(self.position.frames) and any(execution.history.calls[message.pk] for message in turn)
        may_be_empty = bool(agent.allow_empty or agent.output_model or hands_over)
        tools = agent_step.answer(execution, may_complete=simple, may_be_empty=may_be_empty)
        self.steps += 1
        # Calls that need no approval run now, while the others wait.
        self._run_calls(
            tools, [call for call in execution.history.calls[execution.history.messages[-1].pk] if call.open]
        )

    def _check_available(self, agent: Agent) -> None:
        execution = self.execution
        if any(execution.is_paused(Pause.Kind.AGENT, each.name) for each in execution.agents):
            raise Failure("paused", _("This assistant is paused. Please try again later."))
        if agent.overrides("is_enabled"):
            with execution.around_step():
                if not agent.is_enabled(execution.ctx):
                    raise Failure("disabled", _("This assistant is not available right now."))

    def _go_on_with(self, open_calls: list[ToolCall]) -> None:
        execution = self.execution
        waits = any(call.status == ToolCall.Status.WAITING for call in open_calls)
        # While anything waits, an approved call waits with it. One that needed no approval goes on.
        if due := [
            call for call in open_calls if call.status != ToolCall.Status.WAITING and not (waits and call.reason)
        ]:
            with execution.around_step():
                tools = toolbox(execution.agents[-1], execution.ctx)
            self._run_calls(tools, due)
        else:
            fault_points.point("parking", self.run)
            if not execution.commit(partial(leases.park, run=self.run)):
                execution.lease.stale = True

    def _run_calls(self, tools: dict[str, Tool], calls: list[ToolCall]) -> None:
        try:
            ToolRound(self.execution, tools, calls).run()
        except Exception as error:
            # Calls in flight must be put right by whoever takes the run, never begun again from memory.
            if db.is_transient(error):
                raise Interrupted from error
            raise

    def _complete(self) -> None:
        execution = self.execution
        answers = [each for each in execution.history.since(self.run.turn_seq) if each.role == Message.Role.ASSISTANT]
        last = answers[-1] if answers else None
        if final_answer.problem_with(execution.agent.output_model, last):
            # A network whose last agent did not answer in its form takes a turn of its own.
            self.position.agent = execution.agent
            return
        if final_answer.wants_title(execution):
            final_answer.write_title(execution)
        text = marked_text(last) if last else ""
        text = final_answer.json_in(text) if execution.agent.output_model else text
        execution.commit_step(partial(endings.complete, run=self.run, text=text))

"""Turns a call that the model made into a `ToolCall` row."""

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit.context import previews, tool_checks
from agentenkit.db import retry_on_db_error
from agentenkit.definitions.argument_defaults import Defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.engine import replay
from agentenkit.engine.execution import Execution
from agentenkit.engine.tool_calls import check_may_run
from agentenkit.errors import Refused
from agentenkit.llm.types import Reply
from agentenkit.models import Message, ToolCall
from agentenkit.parts import Call
from agentenkit.transitions import calls
from agentenkit.utils import values

Status, Reason = ToolCall.Status, ToolCall.Reason
MAX_CALLS = 128


def plan_calls(execution: Execution, tools: dict[str, Tool], message: Message, reply: Reply) -> list[ToolCall]:
    parts = [part for part in message.content if isinstance(part, Call)]
    planned: list[ToolCall] = []
    for part in parts[:MAX_CALLS]:
        planned.append(retry_on_db_error(_plan_call, execution, tools, part, planned))
    if len(parts) > MAX_CALLS:
        counts = {"made": sum(isinstance(part, Call) for part in reply.parts), "limit": MAX_CALLS}
        error = _(
            "This reply has %(made)s calls, and only the first %(limit)s were taken. "
            "This call and those after it were not run. Make them again if they are needed."
        )
        planned.append(_refuse(_new_call(execution, parts[MAX_CALLS], MAX_CALLS), error % counts))
    return planned


def _plan_call(execution: Execution, tools: dict[str, Tool], asked: Call, planned: list[ToolCall]) -> ToolCall:
    """Decide whether a call runs, waits for approval, or fails with an error for the model."""
    position = len(planned)
    if position == 0:
        execution.check_requester()
    tool = execution.agents[-1].get_tool_for(execution.ctx, asked) or tools.get(asked.name)
    call, now = _new_call(execution, asked, position, tool), timezone.now()
    try:
        call.proposed_arguments = tool_checks.clean_arguments(values.loads(asked.arguments.strip() or "{}"))
        if tool is None:
            raise Refused(_("There is no tool of that name. These exist: %s.") % ", ".join(tools))
        if replayed := execution.run.trial and not replay.runs_live(execution, tool):
            tool = replay.without_rules(execution, tool)
        check_may_run(execution, tool)
        needed = tool_checks.required_approval(tool, execution.ctx, call.proposed_arguments)
        if needed:
            preview = previews.make(tool, execution.ctx, call.proposed_arguments, for_approvers=needed is not True)
            call.preview, call.preview_digest = preview.shown, preview.digest
    except Refused as refusal:
        return _refuse(call, refusal.message)
    call.defaults = Defaults(Schema.of(tool.schema), call.proposed_arguments).found
    if execution.run.trial:
        call.replay = ToolCall.Replay.LIVE
    if replayed:
        replay.answer(execution, tool, call, planned)
    elif needed:
        call.status, call.reason, call.expires_at = Status.WAITING, Reason.APPROVAL, now + call.approval_timeout
        call.permission = "" if needed is True else needed
    elif position == 0 or not tool.takes_context:
        # Other calls stay READY, since they may have to run one at a time.
        call.status, call.attempt, call.started_at = Status.RUNNING, 1, now
    return call


def _new_call(execution: Execution, asked: Call, position: int, tool: Tool | None = None) -> ToolCall:
    thread, run, agent = execution.lease.thread, execution.run, execution.agents[-1].name
    return calls.new(tool, thread=thread, run=run, agent=agent, position=position, name=asked.name[:100])


def _refuse(call: ToolCall, error: str) -> ToolCall:
    call.status, call.result, call.ended_at = Status.FAILED, {"error": error}, timezone.now()
    return call

"""Turns a call that the model made into a `ToolCall` row."""

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit.context import tool_checks
from agentenkit.definitions.defaults import Defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tool_results import DEFAULT_WAIT
from agentenkit.definitions.tools import Tool
from agentenkit.engine.execution import Execution
from agentenkit.engine.tool_calls import check_may_run
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.parts import Call
from agentenkit.utils import values

Status = ToolCall.Status


def plan_call(execution: Execution, tools: dict[str, Tool], asked: Call, position: int) -> ToolCall:
    """Decide what becomes of a call: it runs, waits for approval, or fails with an error that the model can act on."""
    if position == 0:
        execution.check_requester()
    tool = execution.agents[-1].get_tool_for(execution.ctx, asked) or tools.get(asked.name)
    call = ToolCall(
        thread=execution.lease.thread,
        run=execution.run,
        position=position,
        agent=execution.agents[-1].name,
        name=asked.name[:100],
        patience=tool.approval_timeout if tool else DEFAULT_WAIT,
    )
    now = timezone.now()
    try:
        call.proposed_arguments = tool_checks.as_arguments(values.loads(asked.arguments.strip() or "{}"))
        if tool is None:
            raise Refused(_("There is no tool of that name. These exist: %s.") % ", ".join(tools))
        call.source, call.guarantee = tool.source, tool.guarantee
        check_may_run(execution, tool)
        needed = tool_checks.approval_for(tool, execution.ctx, call.proposed_arguments)
    except Refused as refusal:
        call.status, call.result, call.ended_at = Status.FAILED, {"error": refusal.message}, now
        return call
    call.defaults = Defaults(Schema.of(tool.schema), call.proposed_arguments).found
    if needed:
        call.status, call.reason, call.expires_at = Status.WAITING, ToolCall.Reason.APPROVAL, now + call.patience
        call.permission = "" if needed is True else needed
    elif position == 0 or not tool.takes_context:
        # Any other may have to wait for its turn.
        call.status, call.attempt, call.started_at = Status.RUNNING, 1, now
    return call

"""Turns a call that the model made into a `ToolCall` row."""

from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import values
from agentenkit.context import vetting
from agentenkit.definitions.defaults import Defaults
from agentenkit.definitions.outcomes import A_DAY
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.engine.claim import Claim
from agentenkit.engine.tool_calls import check_may_run, runs_in_order
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.parts import Call

Status = ToolCall.Status


def plan_call(claim: Claim, tools: dict[str, Tool], asked: Call, position: int) -> ToolCall:
    """Decide what becomes of a call: it runs, waits for approval, or fails with an error that the model can act on."""
    if position == 0:
        claim.check_requester()
    tool = claim.agents[-1].get_tool_for(claim.ctx, asked) or tools.get(asked.name)
    call = ToolCall(
        thread=claim.lease.thread,
        run=claim.run,
        position=position,
        agent=claim.agents[-1].name,
        name=asked.name[:100],
        patience=tool.approval_timeout if tool else A_DAY,
    )
    now = timezone.now()
    try:
        call.proposed_arguments = vetting.as_arguments(values.loads(asked.arguments.strip() or "{}"))
        if tool is None:
            raise Refused(_("There is no tool of that name. These exist: %s.") % ", ".join(tools))
        call.source, call.guarantee = tool.source, tool.guarantee
        check_may_run(claim, tool)
        needed = vetting.approval_for(tool, claim.ctx, call.proposed_arguments)
    except Refused as refusal:
        call.status, call.result, call.ended_at = Status.FAILED, {"error": refusal.message}, now
        return call
    call.defaults = Defaults(Schema.of(tool.schema), call.proposed_arguments).found
    if needed:
        call.status, call.reason, call.expires_at = Status.WAITING, ToolCall.Reason.APPROVAL, now + call.patience
        call.permission = "" if needed is True else needed
    elif position == 0 or not runs_in_order(claim, tool):
        call.status, call.attempt, call.started_at = Status.RUNNING, 1, now
    return call

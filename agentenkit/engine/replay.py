"""Answers a trial's tool calls from its recording. They are finished as they are planned, so no tool is started."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.utils import timezone

from agentenkit.context.available_tools import subagent_of
from agentenkit.context.state import dump_state, valid_state
from agentenkit.definitions.argument_defaults import Defaults, with_defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.engine.citations import stored_sources
from agentenkit.engine.execution import Execution
from agentenkit.models import ToolCall, queries
from agentenkit.transitions import calls, hand_overs
from agentenkit.utils import values

Replay, Status = ToolCall.Replay, ToolCall.Status


def runs_live(execution: Execution, tool: Tool) -> bool:
    """Nobody approves anything in a trial, so a tool that may need approval never runs in one."""
    if subagent := subagent_of(tool):
        return subagent.runs_in_trials
    setup = execution.lease.thread.trial_setup
    named = [*setup["live_tools"], *(name for agent, _ctx in execution.lineage() for name in agent.live_tools)]
    return setup["allow_live"] and tool.name in named and not tool.approval


def without_rules(execution: Execution, tool: Tool) -> Tool:
    """An approval rule reads the data of today, not of the recording. A permission needs a user to ask it of."""
    return replace(tool, approval=False, permission=tool.permission if execution.run.user_id is not None else "")


def answer(execution: Execution, tool: Tool, call: ToolCall, planned: list[ToolCall]) -> None:
    """`planned` are the calls before it in its message. Equal calls get their recorded results in order."""
    ((recording,),) = queries.recording(pk=call.thread_id)
    known = [each for each in recording or () if each.get("name") == call.name]
    known = [each for each in known if each.get("agent", "") in ("", call.agent)]
    found = [each for each in known if _same_arguments(tool, each.get("arguments"), call.arguments)]
    if for_any := not found:
        found = [each for each in known if each.get("arguments") is None]
    if len(found) > 1:
        earlier = [*ToolCall.objects.filter(thread=call.thread_id, name=call.name), *planned]
        earlier = [each for each in earlier if each.name == call.name and each.replay == Replay.RECORDED]
        done = sum(for_any or _same_arguments(tool, each.arguments, call.arguments) for each in earlier)
        found = found[done:] or found[-1:]
    call.started_at = call.ended_at = timezone.now()
    if not found:
        call.replay, call.status, call.result = Replay.UNRECORDED, Status.FAILED, calls.UNRECORDED
        return
    call.replay = Replay.RECORDED
    set_result(call, found[0])
    ctx, model = execution.ctx, execution.agent.state_model
    if model and (changes := found[0].get("state")):
        ctx.state = valid_state(model, dump_state(ctx.state) | changes)


def set_result(call: ToolCall, recorded: dict[str, Any]) -> None:
    status, result = recorded.get("status", "done"), recorded.get("result")
    if status == "failed":
        call.status = Status.FAILED
        call.result = result if isinstance(result, dict) else {"error": result or "The tool failed."}
    elif status == "rejected":
        call.status, call.result = Status.DENIED, result or calls.REJECTED
    elif result == hand_overs.RESULT:
        # The run that handed over ended there, without an answer.
        call.status, call.result, call.final, call.private, call.display = Status.DONE, result, True, True, ""
    else:
        call.status, call.result, call.final = Status.DONE, result, bool(recorded.get("final"))
        call.display = recorded.get("display")
        call.private, call.sources = call.display is not None, stored_sources(recorded.get("sources", []))


def _same_arguments(tool: Tool, recorded: dict[str, Any] | None, given: dict[str, Any]) -> bool:
    """As the tool would get them: a default that is written out, or "7" for 7, makes no difference."""
    if recorded is None:
        return False
    schema = Schema.of(tool.schema)
    one, other = (with_defaults(each, Defaults(schema, each).found) for each in (recorded, given))
    if values.same(one, other):
        return True
    # The recorded arguments may no longer be valid.
    with suppress(Exception):
        return bool(tool.parameters and tool.validate(one) == tool.validate(other))
    return False

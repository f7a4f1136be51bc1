"""Converts a tool's return value or exception to the outcome that is stored on its call."""

import logging
import traceback
from dataclasses import dataclass, field, replace
from typing import Any

from django.utils.translation import gettext as _

from agentenkit.conf import config
from agentenkit.context.run_context import Context
from agentenkit.context.state import merge_state
from agentenkit.definitions.agents import registry
from agentenkit.definitions.tool_results import Ask, Delegate, HandOver, InBrowser, ToolResult, Wait
from agentenkit.engine import result_values
from agentenkit.engine.citations import stored_sources
from agentenkit.engine.execution import write_events
from agentenkit.engine.tool_files import ToolFiles
from agentenkit.errors import OutcomeUnknown, Refused, ToolError
from agentenkit.models import Attachment, Message, Run, ToolCall
from agentenkit.parts import Text, dump
from agentenkit.telemetry import tracing
from agentenkit.transitions import calls, hand_overs, leases, runs, sent_events, sources
from agentenkit.transitions.change import Change
from agentenkit.utils import values

logger = logging.getLogger(__name__)

Status, Reason = ToolCall.Status, ToolCall.Reason


@dataclass(frozen=True)
class Outcome:
    """Built and validated on the tool's thread, so that writing it cannot fail while the thread's row is locked."""

    status: ToolCall.Status
    result: Any = None
    # Other fields to set on the call. For a wait, the arguments of `calls.wait`.
    fields: dict[str, Any] = field(default_factory=dict)
    child: tuple[Run, str] | None = None
    hand_over: HandOver | None = None
    attachments: list[Attachment] = field(default_factory=list)
    state_changes: dict[str, Any] = field(default_factory=dict)
    # An unexpected error, to which the tool's `retries` applies.
    retryable: bool = False
    # The tool may or may not have had its side effect.
    unknown: bool = False

    def write(self, change: Change, call: ToolCall, ctx: Context) -> None:
        leases.record_progress(change, call.run, self.state_changes)
        if not (ctx.atomic and self.status == Status.FAILED):
            write_events(change, call.run, list(ctx.emitted))
        if self.hand_over:
            hand_overs.begin_from_call(change, call, self.hand_over.reason, self.hand_over.timeout)
            return
        if self.status != Status.WAITING:
            for attachment in self.attachments:
                change.add(attachment)
            found = self.fields.get("sources")
            fields = self.fields | {"sources": sources.numbered(change, found)} if found else self.fields
            calls.finish(change, call, self.status, self.result, **fields)
            return
        if self.child and _has_too_many_subagents(call.run):
            error = _(
                "This request has used all of its %s subagents, so this one was not started. "
                "Do the rest yourself, or answer with what you have."
            )
            calls.finish(change, call, Status.FAILED, {"error": error % config().max_subagents})
            return
        calls.wait(change, call, **self.fields)
        if call.reason == Reason.EVENT:
            change.signal(sent_events.wait_began, call=call)
        if self.child:
            run, task = self.child
            runs.queue(change, run, Message.of([Text(task)], role=Message.Role.USER))


def _has_too_many_subagents(run: Run) -> bool:
    """Call it with the thread locked, since the subagents of one run start theirs at the same time."""
    return Run.objects.filter(thread=run.thread_id, root=run.root_id or run.pk).count() >= config().max_subagents


def from_return(value: Any, call: ToolCall, ctx: Context, files: ToolFiles) -> Outcome:
    """Raises `Refused` if the tool left the state invalid."""
    if call.replay and isinstance(value, HandOver | Ask | Wait | InBrowser):
        # Nobody is asked anything in a trial.
        return Outcome(Status.FAILED, calls.UNRECORDED, fields={"replay": ToolCall.Replay.UNRECORDED})
    if isinstance(value, HandOver):
        # A lazy reason is evaluated here, before the thread is locked.
        return Outcome(
            Status.DONE, hand_over=replace(value, reason=str(value.reason)), state_changes=ctx.state_changes()
        )
    if isinstance(value, ToolResult):
        return _from_result(value, call, ctx, files)
    if not isinstance(value, Delegate | Ask | Wait | InBrowser):
        # First, since the code of a generator runs only now.
        result = _storable(value, call)
        return Outcome(Status.DONE, result, state_changes=ctx.state_changes())
    changes = ctx.state_changes()
    fields: dict[str, Any]
    if isinstance(value, Delegate):
        run = _child(value, call, ctx.run)
        fields = {"reason": Reason.SUBAGENT, "timeout": None, "wait": {"run": str(run.pk)}}
        return Outcome(Status.WAITING, fields=fields, child=(run, value.task), state_changes=changes)
    return Outcome(Status.WAITING, fields=_wait(value, ctx) | {"timeout": value.timeout}, state_changes=changes)


def _from_result(result: ToolResult, call: ToolCall, ctx: Context, files: ToolFiles) -> Outcome:
    content = _storable(result.content, call)
    display = content if result.display is result.content else _storable(result.display, call)
    fields = {"private": True, "display": display, "sources": stored_sources(result.sources), "final": result.final}
    fields["served"] = result.serve_mcp
    changes = ctx.state_changes()
    parts, rows = files.store(result.files, call.name)
    return Outcome(
        Status.DONE, content, fields=fields | {"files": dump(parts)}, attachments=rows, state_changes=changes
    )


def from_error(error: Exception, call: ToolCall) -> Outcome:
    if isinstance(error, ToolError | Refused):
        return Outcome(Status.FAILED, {"error": _storable(str(error), call)})
    if isinstance(error, OutcomeUnknown):
        return Outcome(Status.FAILED, {"error": _("The tool gave no answer.")}, retryable=True, unknown=True)
    logger.error("The tool %s failed.", call.name, exc_info=error)
    detail = values.clean_text("".join(traceback.format_exception(error))[-20_000:])
    return Outcome(Status.FAILED, {"error": _("The tool failed.")}, fields={"error_detail": detail}, retryable=True)


def from_timeout(seconds: float) -> Outcome:
    message = _("The tool did not finish within %s seconds.") % f"{seconds:g}"
    return Outcome(Status.FAILED, {"error": message}, retryable=True, unknown=True)


def _storable(value: Any, call: ToolCall) -> Any:
    """The tool has already run, so a result that cannot be stored must not fail the call."""
    value = result_values.as_json(value, call.name)
    try:
        encoded = (value if isinstance(value, str) else values.dumps(value)).encode()
    except Exception:
        logger.exception("A tool's result cannot be stored.")
        return "[The tool ran, but its result is not JSON, or is nested too deeply.]"
    if len(encoded) <= (limit := config().max_result_bytes):
        return value
    kept = encoded[:limit].decode(errors="ignore")
    return f"[Cut: only the first {limit} of {len(encoded)} bytes were kept.]\n{kept}"


def _wait(value: Ask | Wait | InBrowser, ctx: Context) -> dict[str, Any]:
    if isinstance(value, InBrowser):
        return {"reason": Reason.BROWSER, "wait": dict(value.details)}
    if isinstance(value, Wait):
        scope = str(ctx.thread.scope if value.scope is None else value.scope)
        wait = values.clean_json({"name": value.name, "scope": scope})
        key = sent_events.key_to_wait_for(value.name, value.key, scope)
        return {"reason": Reason.EVENT, "wait": wait, "event_key": key}
    asked = {
        "question": value.question,
        "choices": [str(choice) for choice in value.choices],
        "form": value.form and f"{value.form.__module__}.{value.form.__name__}",
        "initial": value.initial and dict(value.initial),
    }
    return {"reason": Reason.QUESTION, "wait": values.bounded_json(asked, _("The question")), "permission": value.to}


def _child(delegate: Delegate, call: ToolCall, parent: Run) -> Run:
    agent = registry[delegate.agent]
    return Run(
        thread_id=parent.thread_id,
        user_id=parent.user_id,
        account=parent.account,
        scope=parent.scope,
        agent=agent.name,
        root_id=parent.root_id or parent.pk,
        parent_call=call,
        depth=parent.depth + 1,
        background=parent.background,
        had_access=parent.had_access,
        trial=parent.trial,
        queue=agent.queue or parent.queue,
        max_steps=agent.max_steps,
        language=parent.language,
        time_zone=parent.time_zone,
        traceparent=tracing.traceparent(),
        extra=parent.extra,
        overrides=parent.overrides,
        versions=parent.versions,
        state=merge_state(agent, {}),
    )

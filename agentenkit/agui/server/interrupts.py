"""A card as an AG-UI interrupt, and a resume entry as its answer."""

from typing import Any

from ag_ui import core

from agentenkit import access, actions
from agentenkit.api.parsers import parse
from agentenkit.api.schemas import Input
from agentenkit.api.serializers import pending_input
from agentenkit.definitions.context import User
from agentenkit.feed import Pending
from agentenkit.models import Thread, ToolCall
from agentenkit.models.tool_call import HUMAN_WAIT_REASONS

APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class Approval(Input):
    approved: bool
    edited_args: dict[str, Any] | None = None
    reason: str | None = None


def interrupt_id(call: ToolCall) -> str:
    """With the call's version, so that an answer holds only for the arguments that were shown."""
    return f"{call.pk}:{call.seq}"


def interrupt(pending: Pending, *, names_call: bool) -> core.Interrupt:
    call, facts = pending.call, pending_input(pending)
    if not pending.can_respond:
        reason, schema = "agentenkit:someone_else", None
    elif call.reason == ToolCall.Reason.QUESTION:
        reason, schema = "input_required", facts["schema"]
    else:
        reason, schema = "tool_call", APPROVAL_SCHEMA
    # A client that does not know our metadata still shows the message.
    message = f"{pending.label}: {facts['preview']['title']}" if "preview" in facts else pending.label
    return core.Interrupt(
        id=interrupt_id(call),
        reason=reason,
        message=facts["question"] if reason == "input_required" else message,
        tool_call_id=str(call.pk) if names_call else None,
        response_schema=schema,
        expires_at=facts["expiresAt"],
        metadata={"agentenkit": facts},
    )


def answered(thread: Thread, entries: list[core.ResumeEntry]) -> list[tuple[ToolCall, core.ResumeEntry]]:
    """An entry for an interrupt that is not open answers nothing."""
    by_id = {entry.interrupt_id: entry for entry in entries}
    cards = thread.calls.filter(status=ToolCall.Status.WAITING, reason__in=HUMAN_WAIT_REASONS) if entries else ()
    return [(call, by_id[interrupt_id(call)]) for call in cards if interrupt_id(call) in by_id]


def resume(user: User, call: ToolCall, entry: core.ResumeEntry, *, by_token: bool) -> None:
    answer: dict[str, Any]
    if not access.can_respond(user, call):
        # For someone else's card, "resolved" changes nothing and "cancelled" stops the run.
        if entry.status == "cancelled":
            actions.stop(user, call.thread_id)
        return
    if entry.status == "cancelled":
        answer = {"approved": False}
    elif call.reason == ToolCall.Reason.QUESTION:
        answer = {"approved": True, "payload": entry.payload}
    else:
        given = parse(Approval, entry.payload)
        answer = {"approved": given.approved, "arguments": given.edited_args, "reason": given.reason or ""}
    actions.respond(user, call.pk, thread_id=call.thread_id, seen=call.seq, by_token=by_token, **answer)

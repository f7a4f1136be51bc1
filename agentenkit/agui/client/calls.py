"""Presents a remote agent's own tool calls and interrupts as our tools, so that they get rows and cards.

Such a call's `provider` has a "kind":

- "done": the remote ran it, and "result" is what came of it.
- "late": the result of an earlier step's call, whose id is "of".
- "held": the remote will run it once its interrupts are answered.
- "approval", "question": it stands for an "interrupt". If "made" is set, the remote made no call of its own for it.
  If it "expires", that is a Unix time.
"""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from ag_ui import core
from django import forms
from django.utils.translation import gettext as _

from agentenkit.definitions.tool_results import DEFAULT_WAIT, Ask
from agentenkit.definitions.tools import Tool
from agentenkit.engine.history import result_of, shortened_result
from agentenkit.errors import Refused, ToolError
from agentenkit.llm.types import Result
from agentenkit.models import ToolCall
from agentenkit.parts import Call
from agentenkit.utils import values

SOURCE = "remote"
# Results are for the remote's model too, so they are not translated.
APPROVED = {"status": "approved"}
HELD = {"status": "waiting"}
FIELDS: dict[str, type[forms.Field]] = {
    "string": forms.CharField,
    "integer": forms.IntegerField,
    "number": forms.FloatField,
    "boolean": forms.BooleanField,
}
MAX_FIELDS = 50


def for_interrupt(interrupt: core.Interrupt, call: Call | None) -> Call:
    """The call that shows an interrupt's card: the one that it asks to approve, or else one made for it."""
    schema = interrupt.response_schema or {}
    asks = _properties(schema)
    approval = schema.get("type") == "boolean" or (
        asks.keys() <= {"approved", "editedArgs", "reason"} and "approved" in asks
        if schema
        else interrupt.reason in ("tool_call", "approval", "confirmation")
    )
    kind = "approval" if approval else "question"
    facts: dict[str, Any] = {"kind": kind, "interrupt": interrupt.id, "schema": schema}
    # The protocol takes an expiry that is no date for none.
    with suppress(ValueError):
        expires = datetime.fromisoformat(interrupt.expires_at or "")
        facts["expires"] = expires.replace(tzinfo=expires.tzinfo or UTC).timestamp()
    if call and approval:
        return replace(call, provider=call.provider | facts)
    arguments = values.dumps({"message": interrupt.message or interrupt.reason})
    return Call(f"interrupt-{interrupt.id}", "confirm" if approval else "ask", arguments, facts | {"made": True})


def _seconds_left(facts: dict[str, Any]) -> float:
    return float(facts.get("expires", math.inf)) - time.time()


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


@dataclass(frozen=True, kw_only=True, eq=False)
class RemoteTool(Tool):
    # The arguments, where the remote would not take others.
    fixed: dict[str, Any] | None = None

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self.fixed is not None and arguments != self.fixed:
            raise Refused(_("This call's arguments cannot be changed."), reason="invalid")
        return {"arguments": arguments}


def tool_for(call: Call) -> Tool | None:
    """It does nothing outside, so it is safe to run again. None for a call of one of our own tools."""
    facts = call.provider
    if not (kind := facts.get("kind")):
        return None
    timeout = timedelta(seconds=min(max(_seconds_left(facts), 1), DEFAULT_WAIT.total_seconds()))

    def run(arguments: dict[str, Any]) -> Any:
        if kind == "question":
            return Ask(arguments["message"], form=Answer, initial={"_schema": facts["schema"]}, timeout=timeout)
        if facts.get("failed"):
            raise ToolError(facts["result"])
        return APPROVED if kind == "approval" else parsed(facts["result"]) if "result" in facts else HELD

    editable = kind != "approval" or (not facts.get("made") and "editedArgs" in _properties(facts["schema"]))
    return RemoteTool(
        name=call.name,
        description="",
        schema={"type": "object"},
        function=run,
        guarantee="idempotent",
        approval=kind == "approval",
        approval_timeout=timeout,
        source=SOURCE,
        fixed=None if editable else parsed(call.arguments.strip() or "{}"),
    )


def parsed(text: str) -> Any:
    with suppress(Refused):
        if isinstance(value := values.loads(text), dict | list):
            return value
    return text


class Answer(forms.Form):
    """Has a field for each property of an interrupt's schema, or else one for the whole answer."""

    def __init__(self, *args: Any, initial: dict[str, Any], **options: Any) -> None:
        super().__init__(*args, **options)
        schema = initial["_schema"]
        if _has_fields(schema):
            required = schema.get("required")
            for name, each in _properties(schema).items():
                self.fields[name] = _field(each, required=isinstance(required, list) and name in required)
        else:
            self.fields["answer"] = _field(schema or {"type": "string"}, required=True, label=_("Your answer"))


def _has_fields(schema: dict[str, Any]) -> bool:
    return 0 < len(_properties(schema)) <= MAX_FIELDS


def _field(schema: Any, *, required: bool, label: str | None = None) -> forms.Field:
    schema = schema if isinstance(schema, dict) else {}
    # No help text: Django would render the remote's words as HTML.
    label = str(schema["title"]) if "title" in schema else label
    if isinstance(choices := schema.get("enum"), list):
        by_text = {str(choice): choice for choice in choices}
        pairs = [("", ""), *((text, text) for text in by_text)]
        return forms.TypedChoiceField(choices=pairs, coerce=by_text.get, required=required, label=label)
    kind = FIELDS.get(str(schema.get("type")), forms.JSONField)
    # To Django a required checkbox is one that must be ticked.
    return kind(required=required and kind is not forms.BooleanField, label=label)


def resume_entry(asked: Call, call: ToolCall, guarded: Result | None, *, abandoned: bool) -> core.ResumeEntry:
    """A person's answer to an interrupt's card. One that expired or was stopped is cancelled.

    The person's words come from `guarded`, which is the call's result as the guards left it.
    """
    facts, payload = asked.provider, None
    said = call.result if guarded == shortened_result(result_of(call)) else guarded and parsed(guarded.text)
    said = said if isinstance(said, dict) else {}
    if abandoned or _seconds_left(facts) <= 0:
        pass
    elif facts["kind"] == "question" and call.status == ToolCall.Status.DONE and said:
        filled = {name: value for name, value in said.items() if value not in (None, "")}
        payload = filled if _has_fields(facts["schema"]) else said.get("answer")
    elif facts["kind"] == "approval" and call.status in (ToolCall.Status.DONE, ToolCall.Status.DENIED):
        payload = _decision(call, facts["schema"], said.get("reason"))
    status: Any = "cancelled" if payload is None else "resolved"
    return core.ResumeEntry(interrupt_id=facts["interrupt"], status=status, payload=payload)


def _decision(call: ToolCall, schema: dict[str, Any], reason: Any) -> Any:
    approved = call.status == ToolCall.Status.DONE
    if schema.get("type") == "boolean":
        return approved
    more = {"editedArgs": call.edited_arguments} if approved else {"reason": reason}
    return {"approved": approved} | {name: value for name, value in more.items() if value is not None}

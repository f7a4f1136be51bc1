"""A page offers tools, and runs their calls. All that it sends is untrusted."""

from typing import Annotated, Any

from django.utils.translation import gettext as _
from pydantic import BaseModel, Field, ValidationError, field_validator

from agentenkit import access
from agentenkit.conf import describe
from agentenkit.definitions.context import User
from agentenkit.definitions.tools import NAME
from agentenkit.errors import Refused
from agentenkit.models import Event, Thread, ToolCall
from agentenkit.transitions import calls
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.utils import values

Short = Annotated[str, Field(max_length=100)]
Description = Annotated[str, Field(max_length=2000)]
TAB_CHARS = 100
CLOSED = {"error": "The page was closed before it gave a result. The call may have taken effect."}


class OfferedTool(BaseModel):
    name: str = Field(pattern=f"^{NAME.pattern}$")
    description: Description = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    # For one agent of a network only.
    agent: Short = ""
    # In seconds.
    timeout: float = Field(default=30, gt=0, le=24 * 3600)
    # The person approves each call on a card first.
    confirm: bool = False

    @field_validator("parameters")
    @classmethod
    def _object_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        # A provider refuses the whole request for a schema of anything else.
        schema = {"type": "object", "properties": {}} | schema
        if schema["type"] != "object" or not isinstance(schema["properties"], dict):
            raise ValueError(_("must be the JSON Schema of an object"))
        return schema


class OfferedContext(BaseModel):
    description: Description = ""
    value: Any = None
    agent: Short = ""


class Offer(BaseModel):
    tab: str = Field(min_length=1, max_length=TAB_CHARS)
    tools: list[OfferedTool] = Field(default=[], max_length=64)
    context: list[OfferedContext] = Field(default=[], max_length=64)


def checked_offer(page: Any) -> dict[str, Any]:
    try:
        return Offer.model_validate(values.bounded_json(page, _("The page's tools"))).model_dump()
    except ValidationError as error:
        raise Refused(_("The page's tools are not valid. %s") % describe(error), reason="invalid") from None


def offer(user: User, thread_id: object, page: Any) -> None:
    """Update a tab's tools. The thread keeps the last sender's, until that tab closes or another tab claims a call."""
    thread, new = access.writable_thread(user, thread_id), checked_offer(page)
    if thread.definition and thread.definition.browser_tools:
        with lock_thread(thread.pk) as change:
            if change.thread.page != new and _may_offer(change.thread, new["tab"]):
                _set_offer(change, new)


def withdraw(user: User, thread_id: object, tab: str) -> None:
    """A tab is closing: its offer goes, and the calls that it was running fail."""
    with lock_thread(access.writable_thread(user, thread_id).pk) as change:
        if change.thread.page.get("tab") == tab:
            _set_offer(change, {})
        for call in _waiting(change.thread):
            if call.wait.get("tab") == tab:
                calls.end_wait(change, call, ToolCall.Status.FAILED, CLOSED)


def claim(user: User, thread_id: object, call_id: object, tab: str) -> ToolCall:
    """Claim a call for a tab. The first claim wins; `wait["offered_by"]` names the preferred tab."""
    with lock_thread(access.writable_thread(user, thread_id).pk) as change:
        call = _own_call(change, user, call_id, tab)
        # A tab repeats its claim if the response was lost.
        if "tab" not in call.wait:
            change.update(call, wait=call.wait | {"tab": tab}, seq=change.next_seq)
            change.record(Event.Type.TOOL_PROGRESS, call=call)
    return call


def deliver(
    user: User, thread_id: object, call_id: object, tab: str, *, result: Any = None, error: str | None = None
) -> None:
    """Give a call's result, or its `error`. A result past the limits becomes an error, so the run does not hang."""
    try:
        result = values.bounded_json(result if error is None else {"error": error}, _("The result"))
    except Refused as refusal:
        result, error = {"error": f"The tool ran. {refusal.message}"}, refusal.message
    with lock_thread(access.writable_thread(user, thread_id).pk) as change:
        call = _own_call(change, user, call_id, tab)
        calls.end_wait(change, call, ToolCall.Status.DONE if error is None else ToolCall.Status.FAILED, result)


def _may_offer(thread: Thread, tab: str) -> bool:
    return thread.page.get("tab", tab) == tab or any(call.wait.get("tab") == tab for call in _waiting(thread))


def _set_offer(change: Change, page: dict[str, Any]) -> None:
    change.update(change.thread, page=page)
    # `vacant` tells the other tabs to offer their tools again.
    change.record(Event.Type.PAGE_CHANGED, vacant=not page)


def _waiting(thread: Thread) -> list[ToolCall]:
    waiting = ToolCall.objects.filter(thread=thread, status=ToolCall.Status.WAITING, reason=ToolCall.Reason.BROWSER)
    return list(waiting.select_related("run"))


def _own_call(change: Change, user: User, call_id: object, tab: str) -> ToolCall:
    """A call acts in the requester's browser, never in that of someone who shares the thread."""
    if not 0 < len(tab) <= TAB_CHARS or tab != values.clean_text(tab):
        raise Refused(_("A tab's id must be text of 1 to %s characters.") % TAB_CHARS, reason="invalid")
    for call in _waiting(change.thread):
        if call.pk == access.as_uuid(call_id) and not call.overdue:
            if call.run.user_id != user.pk:
                raise access.forbidden()
            if call.wait.get("tab", tab) != tab:
                raise Refused(_("Another tab runs this call."), reason="conflict")
            return call
    raise Refused(_("This call no longer waits for the page."), reason="conflict")

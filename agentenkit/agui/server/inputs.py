"""Turns a run's input into actions. Of its messages only the last user's, and frontend tools' results, count."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ag_ui import core
from django.http import HttpRequest
from django.utils.translation import gettext as _

from agentenkit import access, actions
from agentenkit.actions import browser_tools
from agentenkit.agui.protocol import text_in
from agentenkit.agui.server import interrupts
from agentenkit.agui.server.media import uploads_in
from agentenkit.agui.server.messages import client_message_id
from agentenkit.api.parsers import subject_for
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Message, Run, Thread, ToolCall
from agentenkit.models.event import digest
from agentenkit.models.thread import owner_key

# The name under which an AG-UI client offers its tools, where a page gives its tab's.
TAB = "ag-ui"
# A frontend tool may wait for a person, and the protocol has no field that says so.
TOOL_SECONDS = 600


def act(
    request: HttpRequest, user: User, agent: type[Agent], given: core.RunAgentInput, *, by_token: bool
) -> tuple[Run, int]:
    """Return the run to follow, and the sequence number after which the client needs its events."""
    thread_id, thread = _thread(user, agent, given.thread_id)
    user_message = next((each for each in reversed(given.messages) if isinstance(each, core.UserMessage)), None)
    if user_message and not (thread and _is_stored(thread, user_message)):
        send: Callable[..., Run] = actions.send
        if thread is None:
            # Only a new thread reads the token, so a thread goes on after the token has expired.
            token = _props(given).get("subject")
            subject = subject_for(request, user, agent.name, token)[1] if isinstance(token, str) else None
            send = partial(actions.send, create=True, subject=subject)
        elif thread.status == Run.Status.WAITING and (given.resume or _results(thread, given)):
            send = partial(actions.answer_and_send, answer=partial(_answer, user, thread, given, by_token))
        run = send(
            user,
            text_in(user_message.content),
            agent=agent.name,
            thread_id=thread_id,
            client_message_id=client_message_id(thread_id, user_message.id),
            uploads=uploads_in(user_message),
            extra=_props(given),
            page=_page(given),
            state=_state(agent, given) or None,
        )
        return run, run.turn_seq
    if not (thread and thread.run):
        raise Refused(_("A new conversation needs a message from the user."), reason="invalid")
    if thread.status == Run.Status.WAITING and access.can_write(user, thread):
        if state := _state(agent, given):
            with _ignore_conflict():
                actions.set_state(user, thread.pk, value=state)
        if agent.browser_tools:
            browser_tools.offer(user, thread.pk, _page(given))
    _answer(user, thread, given, by_token)
    return thread.run, thread.seq


def _thread(user: User, agent: type[Agent], named: str) -> tuple[uuid.UUID, Thread | None]:
    """Clients choose their ids, so two users' may be equal. One of our own ids names that thread."""
    with suppress(Refused):
        if (thread := access.find_thread(user, named)) and thread.agent == agent.name:
            return thread.pk, thread
    derived = uuid.UUID(digest(owner_key(user), agent.name, named)[:32], version=4)
    return derived, access.find_thread(user, derived)


def _is_stored(thread: Thread, user_message: core.UserMessage) -> bool:
    stored = Message.objects.filter(thread=thread)
    with suppress(Refused):
        if stored.filter(pk=access.as_uuid(user_message.id)).exists():
            return True
    return stored.filter(client_key__endswith=f" {client_message_id(thread.pk, user_message.id)}").exists()


def _props(given: core.RunAgentInput) -> dict[str, Any]:
    return given.forwarded_props if isinstance(given.forwarded_props, dict) else {}


def _answer(user: User, thread: Thread, given: core.RunAgentInput, by_token: bool) -> None:
    for call, result in _results(thread, given):
        with _ignore_conflict():
            browser_tools.deliver(user, thread.pk, call.pk, TAB, result=text_in(result.content), error=result.error)
    for call, entry in interrupts.answered(thread, given.resume or []):
        with _ignore_conflict():
            interrupts.resume(user, call, entry, by_token=by_token)


@contextmanager
def _ignore_conflict() -> Iterator[None]:
    """Someone else answered first, or this request is a repeat. Either way the stream shows the outcome."""
    try:
        yield
    except Refused as refused:
        if refused.reason not in ("conflict", "active_run"):
            raise


def _results(thread: Thread, given: core.RunAgentInput) -> list[tuple[ToolCall, core.ToolMessage]]:
    results = {each.tool_call_id: each for each in given.messages if isinstance(each, core.ToolMessage)}
    waiting = ToolCall.objects.filter(thread=thread, status=ToolCall.Status.WAITING, reason=ToolCall.Reason.BROWSER)
    return [(call, results[str(call.pk)]) for call in waiting if str(call.pk) in results]


def _state(agent: type[Agent], given: core.RunAgentInput) -> dict[str, Any]:
    """A client sends all of its copy back, so the fields that it may not write are ignored."""
    state = given.state if isinstance(given.state, dict) else {}
    return {name: state[name] for name in agent.writable if name in state}


def _page(given: core.RunAgentInput) -> dict[str, Any]:
    fields = {"name", "description", "parameters"}
    tools = [tool.model_dump(include=fields) | {"timeout": TOOL_SECONDS} for tool in given.tools or ()]
    context = [{"description": each.description, "value": each.value} for each in given.context or ()]
    return {"tab": TAB, "tools": tools, "context": context}

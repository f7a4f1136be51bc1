"""A person calls one of an agent's tools themselves. That is a run with no model, and the engine checks the call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import IntegrityError
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import run_checks, send_limits
from agentenkit.actions.sending import send
from agentenkit.context import browser_tools, tool_checks
from agentenkit.context.available_tools import available_tools
from agentenkit.context.run_context import Context
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import User
from agentenkit.definitions.spellings import respelled
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused
from agentenkit.models import Message, Pause, Run, Thread, ToolCall, queries
from agentenkit.models.event import digest
from agentenkit.models.run import OVER_MCP
from agentenkit.models.thread import subject_key
from agentenkit.parts import Call, Text
from agentenkit.transitions import calls, runs, threads
from agentenkit.transitions.change import Change, create_thread, lock_thread
from agentenkit.utils import values


@on_primary()
def callable_tools(user: User, agent: type[Agent], subject: Any = None) -> list[Tool]:
    """The tools that this user could call now."""
    paused = set(queries.pauses())
    with _tools_of(_new_run(user, agent, subject, None)) as tools:
        unpaused = [tool for tool in tools.values() if (Pause.Kind.TOOL, tool.name) not in paused]
        return [tool for tool in unpaused if not tool.permission or user.has_perm(tool.permission)]


@on_primary()
def call_tool(
    user: User,
    agent: type[Agent],
    name: str,
    arguments: Any,
    *,
    subject: Any = None,
    thread_id: object = None,
    key: str = "",
) -> Run:
    """Queue a run for the call. Return the earlier run if the same call had this `key`, or still waits for approval."""
    run = _new_run(user, agent, subject, thread_id)
    with _tools_of(run) as tools:
        if not (tool := tools.get(name)):
            raise Refused(_("There is no tool of that name."), reason="unknown_tool")
    arguments = tool_checks.clean_arguments(arguments)
    arguments = tool_checks.clean_arguments(respelled(arguments, tool.reading_schema, name))
    asked = Call(f"call_{run.pk.hex[:24]}", name, values.dumps(arguments))
    thread, is_new = run.thread, run.thread._state.adding
    where = (agent.name, thread.scope, thread.subject, "" if is_new else thread.pk)
    run.idempotency_key = key and digest("call", run.account, *where, name, asked.arguments, key)
    if earlier := _keyed_run(run) if key else _waiting_run(run, name, arguments):
        return earlier
    call = calls.new(tool, thread=thread, run=run, agent=agent.name, name=name, proposed_arguments=arguments)
    if is_new:
        thread.title = threads.title_from(call.label)
    try:
        run_checks.check_admission(agent, run, user)
        send_limits.check_queue()
        with create_thread(thread) if is_new else lock_thread(thread.pk) as change:
            _store(change, run, asked, call)
    except (Refused, IntegrityError):
        if earlier := _keyed_run(run):
            return earlier
        raise
    return run


@on_primary()
def ask(user: User, agent: type[Agent], prompt: str, *, subject: Any, thread_id: object, key: str) -> Run:
    """Send a message from an MCP client."""
    if thread_id:
        _check_subject(access.readable_thread(user, thread_id), subject)
    once = key and digest(agent.name, key, prompt, thread_id or "", subject_key(subject))
    return send(
        user,
        prompt,
        agent=agent.name,
        subject=subject,
        thread_id=thread_id,
        if_busy="queue",
        client_message_id=once,
        extra={OVER_MCP: True},
    )


@on_primary()
def own_run(user: User, agent: type[Agent], run_id: object) -> Run:
    """A run that this user started. It may hold a tool's private result, so reading its thread is not enough."""
    found = Run.objects.filter(user=user, agent=agent.name, root=None, background=False)
    if not (run := found.filter(pk=access.as_uuid(run_id)).first()):
        raise access.not_found()
    run.thread = access.readable_thread(user, run.thread_id)
    if not access.can_still_start(user, run.thread):
        raise access.forbidden()
    return run


def _new_run(user: User, agent: type[Agent], subject: Any, thread_id: object) -> Run:
    if thread_id:
        thread = access.writable_thread(user, thread_id)
        if run_checks.agent_if_allowed(user, thread) is not agent:
            raise Refused(_("This conversation is with another assistant."), reason="invalid")
        _check_subject(thread, subject)
    elif user.is_authenticated and access.can_start(user, agent, subject):
        thread = run_checks.new_thread(agent, user, subject)
    else:
        raise access.forbidden()
    return run_checks.new_run(agent, thread, user, direct=True, extra={OVER_MCP: True})


def _check_subject(thread: Thread, subject: Any) -> None:
    if subject is not None and subject_key(subject) != thread.subject:
        raise Refused(_("This conversation is about something else."), reason="invalid")


@contextmanager
def _tools_of(run: Run) -> Iterator[dict[str, Tool]]:
    agent, ctx = run.definition(), Context.of(run, run.thread, run.user)
    with agent.around_step(ctx):
        if not agent.is_enabled(ctx):
            raise Refused(_("This assistant is not available right now."), reason="disabled")
        yield {name: tool for name, tool in available_tools(agent, ctx).items() if tool.source != browser_tools.SOURCE}


def _keyed_run(run: Run) -> Run | None:
    keyed = Run.objects.filter(idempotency_key=run.idempotency_key).exclude(idempotency_key="")
    return keyed.first() if run.idempotency_key else None


def _waiting_run(run: Run, name: str, arguments: dict[str, Any]) -> Run | None:
    """A caller that lost the response sends its call again, and must not get a second card to be approved."""
    thread, reasons = run.thread, [ToolCall.Reason.APPROVAL, ToolCall.Reason.INTERRUPTED]
    cards = ToolCall.objects.filter(status=ToolCall.Status.WAITING, reason__in=reasons, name=name)
    cards = cards.filter(run__account=run.account, run__direct=True, run__agent=run.agent, run__scope=run.scope)
    cards = cards.filter(thread__subject=thread.subject) if thread._state.adding else cards.filter(thread=thread)
    same = (card for card in cards.select_related("run") if values.same(card.proposed_arguments, arguments))
    return next((card.run for card in same if not card.overdue), None)


def _store(change: Change, run: Run, asked: Call, call: ToolCall) -> None:
    runs.refuse_if_busy(change)
    send_limits.enforce(change, run)
    # The person may go on to chat in this thread, and providers refuse a call that follows no user's turn.
    note = _("“%s” was called from another app.") % call.label
    runs.queue(change, run, Message.of([Text(note)], role=Message.Role.SYSTEM))
    call.message = threads.append(change, Message.of([asked], role=Message.Role.ASSISTANT, agent=run.agent, run=run))
    calls.create(change, call)

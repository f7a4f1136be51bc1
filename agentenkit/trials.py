"""Runs without effects: the real engine and model, with tool calls answered from a recording."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypedDict, Unpack

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.utils.translation import gettext as _

from agentenkit.actions import run_checks, starting
from agentenkit.conf import config
from agentenkit.context.state import dump_state, upgraded
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent, registry
from agentenkit.definitions.context import User
from agentenkit.definitions.tool_results import DEFAULT_WAIT
from agentenkit.engine import inline, replay
from agentenkit.engine.runner import advance
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, Thread, ToolCall, queries
from agentenkit.models.event import digest
from agentenkit.models.thread import load_subject
from agentenkit.parts import Call, Part, Text
from agentenkit.transitions import runs, sources, threads
from agentenkit.transitions.change import Change, create_thread
from agentenkit.utils import values

__all__ = ["Trial", "chat", "check", "enqueue", "finish", "run", "threads_of", "without_workers"]

MAX_COST = 10**6


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What is tried, and what that may cost."""

    # As in `Run.overrides` and `Run.versions`.
    overrides: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    # Besides those that the agents name.
    live_tools: Sequence[str] = ()
    # If False, those too are answered from the recording.
    allow_live: bool = True
    max_cost: Decimal | float = 1
    # Threads whose trials have the same name share `max_cost`. Left empty, each has its own.
    name: str = ""


class Options(TypedDict, total=False):
    user: User
    # An instance, or its key as in `Thread.subject`.
    subject: Model | str | None
    scope: str | None
    state: Mapping[str, Any] | None
    # Earlier messages, each with a "role", a "text" and maybe "tools".
    history: Sequence[Mapping[str, Any]]
    # The recording. Each has a "name", and maybe "arguments", "result", "sources", "status", "final", "display",
    # "state" and "agent".
    tools: Sequence[Mapping[str, Any]]
    thread_id: uuid.UUID


def check(agent: type[Agent] | str, trial: Trial) -> type[Agent]:
    """Return the agent's class. Raises `Refused` if the trial could not start."""
    for name in [agent if isinstance(agent, str) else agent.name, *trial.overrides]:
        if name not in registry:
            raise Refused(_("There is no assistant named “%s”.") % name, reason="invalid")
    for override in trial.overrides.values():
        if (alias := override.get("model")) and alias not in config().models:
            raise Refused(_("There is no model named “%s”.") % alias, reason="invalid")
    if not 0 < float(trial.max_cost) < MAX_COST:
        raise Refused(_("A cost limit must be above zero, and below a million."), reason="invalid")
    return registry[agent] if isinstance(agent, str) else agent


@on_primary()
def chat(agent: type[Agent] | str, trial: Trial, *, permission: str = "", **options: Unpack[Options]) -> Thread:
    """A thread in which `user` goes on while they have `permission`. It opens by its id, and is not in their list."""
    thread = _new_thread(check(agent, trial), trial, Thread.Trial.CHAT, options)
    thread.trial_setup["permission"] = permission
    if thread.user_id is None:
        raise TypeError("A trial's chat needs a user who is logged in.")
    with create_thread(thread) as change:
        _add_history(change, options.get("history", ()))
        change.record(Event.Type.HISTORY_CHANGED)
    return thread


@on_primary()
def enqueue(agent: type[Agent] | str, prompt: str, trial: Trial, **options: Unpack[Options]) -> Run:
    """Store a background run in a new thread, which only operators can open. Raises `Refused`."""
    agent, prompt = check(agent, trial), run_checks.checked_text(prompt, limit=starting.MAX_PROMPT_CHARS)
    thread = _new_thread(agent, trial, Thread.Trial.JOB, options)
    thread.title = threads.title_from(prompt)
    started = run_checks.new_run(agent, thread, options.get("user"), background=True)
    with create_thread(thread) as change:
        _add_history(change, options.get("history", ()))
        return runs.queue(change, started, Message.of([Text(prompt)], role=Message.Role.USER, sender=started.user))


def run(agent: type[Agent] | str, prompt: str, trial: Trial, **options: Unpack[Options]) -> Run:
    """Run here and now. A run that fails is returned too."""
    with without_workers():
        return finish(enqueue(agent, prompt, trial, **options))


def threads_of(name: str) -> QuerySet[Thread]:
    """Those in which trials of this name have run, with those that their hooks and live tools started."""
    accounts = run_checks.trial_accounts(digest("trial", name))
    return Thread.objects.filter(pk__in=Run.objects.filter(account__in=accounts).values("thread"))


def without_workers() -> AbstractContextManager[None]:
    """No worker is woken for a run that is committed inside, since the caller will `finish` it."""
    return inline.driving_here()


def finish(started: Run, *, refresh: bool = True) -> Run:
    """Execute a queued run and its subagents on this thread. Without `refresh`, the instance may be left as it was."""
    inline.refuse_transaction()
    if not refresh:
        with without_workers():
            advance(started.thread_id, started.pk, release_on_shutdown=False, hold_for=())
    if refresh or not queries.run_has_ended(pk=started.pk):
        inline.drive(started)
    return started


def _new_thread(agent: type[Agent], trial: Trial, kind: Thread.Trial, options: Options) -> Thread:
    starting.check_call(agent, options, Options)
    subject, pk = options.get("subject") or None, options.get("thread_id") or uuid.uuid4()
    if isinstance(subject, str) and (subject := _load_subject(subject)) is None:
        raise Refused(_("What this conversation is about no longer exists."), reason="subject_gone")
    state = upgraded(agent, dump_state(options["state"] or {})) if options.get("state") and agent.state_model else None
    setup = {
        "overrides": {name: dict(override) for name, override in trial.overrides.items()},
        "versions": dict(trial.versions),
        "live_tools": list(trial.live_tools),
        "allow_live": trial.allow_live,
        "max_micros": int(Decimal(str(trial.max_cost)) * 1_000_000),
        "key": digest("trial", trial.name or str(pk)),
    }
    return run_checks.new_thread(
        agent,
        options.get("user"),
        subject,
        options.get("scope"),
        state,
        id=pk,
        trial=kind.value,
        trial_setup=values.clean_json(setup),
        recording=values.clean_json([dict(each) for each in options.get("tools", ())]),
    )


def _load_subject(key: str) -> Model | None:

    try:
        subject: Model | None = load_subject(key)
    except (ValueError, ValidationError):
        return None
    return subject


def _add_history(change: Change, history: Sequence[Mapping[str, Any]]) -> None:
    thread, earlier = change.thread, None
    for number, turn in enumerate(values.clean_json([dict(turn) for turn in history]), 1):
        role, text = turn.get("role"), turn.get("text", "")
        if role not in (Message.Role.USER, Message.Role.ASSISTANT) or not isinstance(text, str):
            raise Refused(_("Message %s needs a role, user or assistant, and a text.") % number, reason="invalid")
        made = turn.get("tools", []) if role == Message.Role.ASSISTANT else []
        parts: list[Part] = [Text(text)] if text.strip() else []
        for position, each in enumerate(made):
            parts.append(Call(f"call_{number}_{position}", each["name"], values.dumps(each.get("arguments") or {})))
        if not parts:
            continue
        thread.seq += 1
        author = {"sender": thread.user} if role == Message.Role.USER else {"agent": thread.agent}
        change.add(message := Message.of(parts, thread=thread, seq=thread.seq, role=role, **author))
        if made and earlier is None:
            # A call needs a run, and these are not the calls of the run that is tried.
            earlier = Run(thread=thread, agent=thread.agent, scope=thread.scope, trial=True)
            change.add(earlier, status=Run.Status.COMPLETED.value, ended_at=thread.created_at)
        for position, each in enumerate(made):
            call = ToolCall(thread=thread, message=message, position=position, seq=thread.seq, agent=thread.agent)
            replay.set_result(call, each)
            call.sources = sources.numbered(change, call.sources)
            fields = {"name": each["name"][:100], "proposed_arguments": each.get("arguments") or {}, "final": False}
            change.add(call, run=earlier, approval_timeout=DEFAULT_WAIT, ended_at=thread.created_at, **fields)

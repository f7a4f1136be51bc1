"""Advances runs in a test, with no broker and no worker. Each helper returns the run, refreshed."""

import itertools
from typing import Any

from django.db.models import F, Q, QuerySet
from django.dispatch import Signal
from django.utils import timezone

from agentenkit import actions
from agentenkit.db.clock import database_time
from agentenkit.definitions.context import User
from agentenkit.engine import fault_points, inline
from agentenkit.models import Outage, Run, ToolCall
from agentenkit.models.event import event_key
from agentenkit.testing.commits import sending_signals
from agentenkit.transitions import calls, leases, runs
from agentenkit.transitions.change import lock_thread

# Tells a ScriptedModel why its steps are unused.
run_held = Signal()  # run


@sending_signals()
def finish(run: Run) -> Run:
    """Work on a queued run, scheduled or not, until it ends or waits. Unlike `Agent.run`, a failure raises nothing."""
    run.refresh_from_db()
    while run.active and run.is_queued_message:
        # Its turn comes when the runs before it have ended.
        ahead = Run.objects.get(thread=run.thread_id, thread__run=F("pk"))
        if not ahead.active or finish(ahead).active:
            return run
        run.refresh_from_db()
    if run.active and run.scheduled is not None:
        with lock_thread(run.thread_id) as change:
            runs.activate_if_free(change, run)
    inline.drive(run, hold_for=tuple(Run.Hold))
    while _skip_backoff(run):
        inline.drive(run, hold_for=tuple(Run.Hold))
    for held in _held(run):
        run_held.send(Run, run=held)
    return run


def _held(run: Run) -> QuerySet[Run]:
    family = Run.objects.filter(Q(pk=run.pk) | Q(root=run), thread=run.thread_id)
    return family.filter(status=Run.Status.QUEUED).exclude(hold="")


def _skip_backoff(run: Run) -> bool:
    """End the waits for a model, and count them as passed, so that a model that stays down still fails the run."""
    held = list(_held(run).filter(hold__in=[Run.Hold.OUTAGE, Run.Hold.RATE_LIMIT]))
    for each in held:
        if each.failing_since and each.next_wake_at:
            skipped = each.next_wake_at - timezone.now()
            Run.objects.filter(pk=each.pk).update(failing_since=each.failing_since - skipped)
    if held:
        Outage.objects.all().delete()
    return bool(held)


def pending(run: Run, tool: str | None = None) -> ToolCall:
    """The one call, of that tool if named, for which the run or one of its subagents waits."""
    waiting = ToolCall.objects.filter(thread=run.thread_id, status=ToolCall.Status.WAITING)
    found = [call for call in waiting.exclude(reason=ToolCall.Reason.SUBAGENT) if tool in (None, call.name)]
    if len(found) != 1:
        raise AssertionError(f"Expected one waiting call of {tool or 'any tool'}, found {[c.name for c in found]}.")
    return found[0]


@sending_signals()
def approve(run: Run, user: User, *, tool: str | None = None, arguments: dict[str, Any] | None = None) -> Run:
    pending(run, tool).respond(user, approved=True, arguments=arguments)
    return finish(run)


@sending_signals()
def reject(run: Run, user: User, *, tool: str | None = None, reason: str = "") -> Run:
    pending(run, tool).respond(user, approved=False, reason=reason)
    return finish(run)


@sending_signals()
def answer(run: Run, user: User, payload: Any, *, tool: str | None = None) -> Run:
    pending(run, tool).respond(user, payload=payload)
    return finish(run)


@sending_signals()
def deliver(run: Run, name: str, *, key: object = "", data: Any = None, scope: str | None = None) -> Run:
    """`send_event`, by default in the run's scope, without waiting for a commit that a test case never makes."""
    scope = str(run.thread.scope if scope is None else scope)
    actions.send_event(name, key=key, data=data, scope=scope)
    calls.deliver(event_key(name, key, scope))
    return finish(run)


@sending_signals()
def time_out(run: Run, *, tool: str | None = None) -> Run:
    call = pending(run, tool)
    ToolCall.objects.filter(pk=call.pk).update(expires_at=timezone.now())
    with lock_thread(run.thread_id) as change:
        calls.expire(change, call.run)
    return finish(run)


def crash(run: Run, *, at: fault_points.Point, skip: int = 0) -> Run:
    """Work on a queued run, and die as a killed worker would on reaching `at`, after passing it `skip` times."""
    passed = itertools.count()

    def hook(point: fault_points.Point, run: Run) -> None:
        if point == at and next(passed) >= skip:
            raise fault_points.Crash(point)

    fault_points.hooks.append(hook)
    try:
        finish(run)
    except fault_points.Crash:
        run.refresh_from_db()
        return run
    finally:
        fault_points.hooks.remove(hook)
    raise AssertionError(f"The run came to {run.status} without crashing at {at!r}.")


@sending_signals()
def recover(run: Run) -> Run:
    """Do what a sweeper does once a crashed worker's lease has lapsed. `finish` then resumes the run."""
    held = Run.objects.filter(Q(pk=run.pk) | Q(root=run), thread=run.thread_id).exclude(worker="")
    held.update(next_wake_at=database_time(-1))
    for run_id in list(held.values_list("pk", flat=True)):
        with lock_thread(run.thread_id) as change:
            leases.recover(change, run_id)
    run.refresh_from_db()
    return run


def resume(run: Run) -> Run:
    return finish(recover(run))

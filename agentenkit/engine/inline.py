"""`Agent.run()`: the same engine, on the caller's thread, with no broker."""

import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Unpack

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.db.models import Q
from django.utils.translation import gettext as _

from agentenkit import actions, db
from agentenkit.compat.django import test_case_blocks
from agentenkit.definitions.agents import Agent, RunOptions
from agentenkit.engine import delivery
from agentenkit.engine.runner import advance
from agentenkit.errors import RunFailed
from agentenkit.models import Run
from agentenkit.transitions import leases
from agentenkit.transitions.change import lock_thread
from agentenkit.utils.lazy_imports import signals_in_test_case

POLL_SECONDS = 0.1

# While true, queued runs are executed on this thread, so no Celery message is sent for them.
driving: ContextVar[bool] = ContextVar("agentenkit_driving", default=False)


@contextmanager
def driving_here() -> Iterator[None]:
    token = driving.set(True)
    try:
        yield
    finally:
        driving.reset(token)


def refuse_transaction() -> None:
    if not all(test_case_blocks()):
        raise transaction.TransactionManagementError(
            "run() commits each step, so it cannot be called in a transaction. Use enqueue(), or call it outside."
        )


def run(agent: type[Agent], prompt: str, **options: Unpack[RunOptions]) -> Run:
    if options.get("run_at"):
        raise TypeError("run() runs now. For a later time, use enqueue().")
    refuse_transaction()
    with signals_in_test_case(), driving_here():
        started = actions.enqueue(agent, prompt, True, **options)
        drive(started)
    if started.status == Run.Status.FAILED:
        raise RunFailed(started)
    return started


async def arun(agent: type[Agent], prompt: str, **options: Unpack[RunOptions]) -> Run:
    if await sync_to_async(lambda: connection.in_atomic_block)():
        return await sync_to_async(run)(agent, prompt, **options)

    def run_and_close() -> Run:
        try:
            return run(agent, prompt, **options)
        finally:
            db.close_connections()

    # Avoid Django's shared sync thread, which a run could block for minutes.
    return await sync_to_async(run_and_close, thread_sensitive=False)()


def drive(root: Run, *, hold_for: Collection[Run.Hold] = ()) -> None:
    """Advance a run and its subagents until it ends, waits or is held, and refresh it."""
    family = Run.objects.filter(Q(pk=root.pk) | Q(root=root), thread=root.thread_id, scheduled__isnull=True)
    family = family.filter(Q(status=Run.Status.QUEUED) | ~Q(worker="")).order_by("worker", "seq")
    tried: set[uuid.UUID] = set()
    with driving_here():
        while working := [run for run in family.all() if not (run.hold and hold_for and run.pk in tried)]:
            if not working[0].worker:
                tried.add(working[0].pk)
                advance(root.thread_id, working[0].pk, release_on_shutdown=False, hold_for=hold_for)
                continue
            # A worker has the run. Recover it here if that worker dies, since no sweeper may be running.
            time.sleep(POLL_SECONDS)
            with lock_thread(root.thread_id) as change:
                leases.recover(change, working[0].pk)
    if root.definition and root.definition.overrides("deliver"):
        delivery.deliver_now(root.thread_id)
    try:
        root.refresh_from_db()
    except Run.DoesNotExist:
        root.status, root.error_code = Run.Status.FAILED, "thread_deleted"
        root.error = _("This conversation was deleted.")

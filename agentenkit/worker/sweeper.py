"""Each worker looks for expired leases, deadlines and lost wake-ups, so neither beat nor redelivery is needed."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from django.db import connection
from django.db.models import QuerySet, Value

from agentenkit import db
from agentenkit.actions import hand_overs
from agentenkit.compat.django import sql_of
from agentenkit.conf import config
from agentenkit.db.clock import database_time
from agentenkit.db.sqlite import giving_way
from agentenkit.engine.lease_renewer import draining, lease_renewer
from agentenkit.errors import Refused
from agentenkit.models import Run, SentEvent, Worker
from agentenkit.models.run import ACTIVE, groups_of
from agentenkit.telemetry.outages import OutageLog
from agentenkit.transitions import calls, holds, leases, runs
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.utils.background import start_thread
from agentenkit.worker import cleanup, periodic
from agentenkit.worker.deliveries import deliverer
from agentenkit.worker.slots import slots
from agentenkit.worker.turns import Turns
from agentenkit.worker.watchdog import Watchdog

logger = logging.getLogger(__name__)

BATCH = 200
Status = Run.Status
Kind = Run.Priority
# In the order in which they get a worker's free threads.
KINDS = (Kind.PERSON, Kind.SUBAGENT, Kind.BACKGROUND)
# The ids of threads and runs.
Batch = list[tuple[uuid.UUID, uuid.UUID]]


def due() -> QuerySet[Run]:
    return Run.objects.filter(next_wake_at__lte=database_time()).order_by("next_wake_at")


def _batch(found: QuerySet[Run]) -> Batch:
    return list(found.values_list("thread_id", "pk")[:BATCH])


def _apply_to_each(batch: Batch, transition: Callable[[Change, uuid.UUID], None]) -> None:
    for thread_id, run_id in batch:
        try:
            with lock_thread(thread_id) as change:
                transition(change, run_id)
        except Refused:
            continue
        except Exception as error:
            # One bad run must not block the others at every sweep.
            if db.is_transient(error):
                raise
            logger.exception("The run %s cannot be swept.", run_id)


def expired_leases() -> Batch:
    # This process's own runs are alive, however late their renewal is.
    held = [lease.run.pk for lease in lease_renewer().leases.copy()]
    return _batch(due().filter(status=Status.RUNNING).exclude(pk__in=held, worker=lease_renewer().name))


def _handle_deadline(change: Change, run_id: uuid.UUID) -> None:
    run = due().filter(pk=run_id).first()
    if run and run.status == Status.WAITING:
        calls.expire(change, run)
    elif run and run.status == Status.QUEUED and run.scheduled is not None:
        runs.activate_if_free(change, run)


def handle_deadlines() -> None:
    _apply_to_each(_batch(due().filter(status=Status.WAITING)), _handle_deadline)
    _apply_to_each(_batch(due().filter(status=Status.QUEUED, scheduled__isnull=False)), _handle_deadline)


def deliver_events() -> None:
    for key in SentEvent.objects.filter(delivered=False).values_list("key", flat=True)[:BATCH]:
        with suppress(Refused):
            calls.deliver(key)


def overdue(queues: Collection[str] | None, kind: Kind, turns: Turns, room: int) -> list[Run]:
    """Queued runs to wake again, no more than there is room for. Moving their time keeps other sweepers off them."""
    # With `Value` the SQL compares the column, which SQLite needs to use the index.
    found = due().filter(status=Status.QUEUED, scheduled__isnull=True, background=Value(kind == Kind.BACKGROUND))
    if queues is not None:
        found = found.filter(queue__in=queues)
    if kind != Kind.BACKGROUND:
        found = found.filter(root__isnull=kind == Kind.PERSON).order_by("-crashes", "next_wake_at")
    found = found.only("thread_id", "queue", "crashes", "background", "root_id", "scope", "account")
    waiting = turns.choose(found, min(room, BATCH))
    moved = _postpone(due().filter(pk__in=[run.pk for run in waiting], status=Status.QUEUED)) if waiting else set()
    return [run for run in waiting if run.pk in moved]


def _postpone(queued: QuerySet[Run]) -> set[uuid.UUID]:
    """In one statement, since most runs of a large batch are woken here. Whoever has a row locked is handling it."""
    keys, params = sql_of(queued.order_by().values("pk"))
    later, seconds = database_time(runs.WAKE_SECONDS).as_sql(None, connection)
    lock = " FOR NO KEY UPDATE SKIP LOCKED" if connection.vendor == "postgresql" else ""
    with connection.cursor() as cursor:
        sql = f"UPDATE agentenkit_run SET next_wake_at = {later} WHERE id IN ({keys}{lock}) RETURNING id"  # noqa: S608
        cursor.execute(sql, [*seconds, *params])
        return {uuid.UUID(str(pk)) for (pk,) in cursor.fetchall()}


def room_for(kind: Kind, scope: str = "", account: str = "") -> int:
    return slots().room(groups_of(kind, scope, account), background=kind == Kind.BACKGROUND)


class Sweeper:
    """`queues` are those that this worker takes runs from, as agents name them; None for all."""

    def __init__(self, wake: Callable[[Run], None], queues: Collection[str] | None) -> None:
        self.wake, self.queues = wake, queues
        self.room = threading.Event()
        # Whether the room was made only by background runs.
        self.background_only = True
        self.turns = {kind: Turns(partial(room_for, kind)) for kind in KINDS}
        self.connected_at = time.monotonic()
        self.cleanup_at = time.monotonic() + cleanup.FIRST_SECONDS
        self.recover_after = self.heartbeat_at = self.swept_at = -float("inf")

    def run(self) -> None:
        slots().on_room, deliverer().queues = self._on_room, self.queues
        start_thread("watchdog", Watchdog(self._save_heartbeat).run)
        start_thread("cleanup", cleanup.finish_upgrade)
        periodic.start()
        outage = OutageLog(logger, "The sweeper is held up")
        while not draining:
            interval = min(config().lease_seconds / 10, 1)
            with outage:
                if time.monotonic() - self.swept_at >= interval:
                    self.swept_at = time.monotonic()
                    self.sweep()
                else:
                    self._wake([Kind.BACKGROUND] if self.background_only else KINDS)
            if outage.failing:
                self.connected_at = -float("inf")
            db.close_connections()
            if self.room.wait(interval):
                # Let more runs end, and fill their slots together.
                time.sleep(0.05)
                self.room.clear()
        with suppress(Exception):
            Worker.objects.filter(name=lease_renewer().name).delete()
        db.close_connections()

    def sweep(self) -> None:
        lease = config().lease_seconds
        if time.monotonic() - self.heartbeat_at >= lease / 4:
            self._save_heartbeat()
        # Query before reading the clock: a connection pool can wait through an outage without raising.
        # Most sweeps find nothing, and ask no more. The order is that of an index.
        any_due = due().filter(status__in=ACTIVE).order_by("status", "next_wake_at").values_list("pk").first()
        expired = expired_leases() if any_due else []
        now = time.monotonic()
        if now - self.connected_at > lease / 2:
            # The database was down, so other workers could not renew their leases. Give them time to.
            self.recover_after = now + lease
        self.connected_at = now
        if now >= self.recover_after:
            _apply_to_each(expired, leases.recover)
        deliver_events()
        hand_overs.expire_overdue()
        if now >= self.cleanup_at:
            self.cleanup_at = now + cleanup.INTERVAL.total_seconds()
            # On its own thread, since a memory store may be slow.
            start_thread("cleanup", cleanup.finish_deletions)
        if holds.release() or any_due:
            handle_deadlines()
            self._wake(KINDS)
        deliverer().sweep()

    def _on_room(self, background: bool) -> None:
        self.background_only &= background
        self.room.set()

    def _wake(self, kinds: Collection[Kind]) -> None:
        self.background_only, woken = True, 0
        for kind in kinds:
            if (room := min(room_for(kind), room_for(Kind.PERSON) - woken)) > 0:
                for run in overdue(self.queues, kind, self.turns[kind], room):
                    self.wake(run)
                    woken += 1

    @giving_way()
    def _save_heartbeat(self) -> None:
        queues = sorted(self.queues or ())
        fields = {"threads": slots().threads, "busy": slots().busy, "queues": queues, "seen_at": database_time()}
        fields["stuck"] = slots().stuck
        if not Worker.objects.filter(name=lease_renewer().name).update(**fields):
            Worker.objects.filter(seen_at__lt=database_time(-3600)).delete()
            Worker.objects.create(name=lease_renewer().name, **fields)
        self.heartbeat_at = time.monotonic()

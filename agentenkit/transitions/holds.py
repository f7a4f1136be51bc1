"""A held run is a background run that stays queued, without a worker, until what it waits for is over."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import BooleanField, ExpressionWrapper, Q

from agentenkit.db.clock import database_time
from agentenkit.models import Outage, Run, Step, queries
from agentenkit.models.event import digest
from agentenkit.transitions import endings, runs
from agentenkit.transitions.change import Change

# How many of a run's failed attempts that cost nothing are kept.
KEPT_FAILURES = 5
# How many runs one sweep releases for each key.
BATCH = 1000
# As many as fit in `Run.hold_keys`.
MAX_KEYS = 10


@dataclass(frozen=True)
class Hold:
    reason: Run.Hold
    # When the run is tried again at the latest.
    seconds: float
    # Pauses or outages. The run is released as soon as any of them allows it.
    keys: Sequence[str] = ()
    failures: int = 0
    failing_since: datetime | None = None


def key_of(*names: object) -> str:
    return digest(*names)[:16]


def hold(change: Change, run: Run, hold: Hold) -> None:
    if run.stop_requested:
        endings.cancel(change, run)
        return
    if hold.failures > 1:
        free = Step.objects.filter(run=run, status=Step.Status.FAILED, input_tokens=0, output_tokens=0)
        Step.objects.filter(pk__in=list(free.order_by("-seq").values_list("pk", flat=True)[KEPT_FAILURES:])).delete()
    runs.requeue(
        change,
        run,
        next_wake_at=database_time(hold.seconds),
        hold=hold.reason.value,
        hold_keys=" ".join(hold.keys[:MAX_KEYS]),
        failures=hold.failures,
        failing_since=hold.failing_since,
    )


def release() -> bool:
    """Make held runs due if their pause has ended or their model can take them. Return whether there were any."""
    if not (lines := queries.hold_keys()):
        return False
    room = {key_of(*pause): 0 for pause in queries.pauses()}
    # If its time is up, an outage takes one call, to find out whether it is over.
    probing = ExpressionWrapper(Q(until__lte=database_time()), BooleanField())
    room |= {key: calls or int(due) for key, calls, due in Outage.objects.values_list("key", "calls_left", probing)}
    released = 0
    for (keys,) in lines:
        held = Run.objects.filter(hold_keys=keys, status=Run.Status.QUEUED).exclude(hold_keys="")
        # Those that failed least go first, since a run may be failing because of its own input.
        first = held.order_by("failures", "next_wake_at")[: max(room.get(key, BATCH) for key in keys.split())]
        chosen = held.filter(pk__in=list(first.values_list("pk", flat=True)))
        released += chosen.update(hold="", hold_keys="", next_wake_at=database_time())
    return bool(released)

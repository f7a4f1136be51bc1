"""How background runs wait together for a model that is down or limits their rate.

While a model has an `Outage` row, a background call needs one of its `calls_left`. A failure takes them all away. At
`until`, one call may try. Each success then allows two more, until there are so many that the row is deleted.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from django.db.models import F
from django.db.models.functions import Greatest
from django.utils import timezone

from agentenkit.conf import ModelConfig, config
from agentenkit.db.clock import database_time
from agentenkit.engine.exceptions import Held, ModelGaveUp
from agentenkit.llm.types import FailureCode, ModelFailure
from agentenkit.models import Outage, Run
from agentenkit.transitions.holds import Hold, key_of

RECOVERED_CALLS = 64
# Seconds between two attempts on a model that is down, by whichever run.
MAX_SHARED_DELAY = 15
# Seconds between one run's own attempts. It is longer if the provider may bill the failed ones.
MAX_DELAY, MAX_BILLED_DELAY = 60, 300
MAX_SHARED_RETRY_AFTER = 3600
# An `Outage` row that no call has touched for this long is deleted.
UNUSED_SECONDS = 24 * 3600
TURNED_AWAY = "The run waited while the model kept failing other background runs."


@dataclass
class Gate:
    """Whether one model call may be made now. It also records that call's result for the other runs."""

    run: Run
    # Empty for a model that is a Python object, such as a remote agent: we cannot tell which provider it calls.
    key: str
    outage: Outage | None = None
    is_open: bool = True
    failure: ModelFailure | None = None

    @classmethod
    def enter(cls, run: Run, model: ModelConfig) -> "Gate":
        if not isinstance(model.model, str):
            return cls(run, "")
        secret = model.api_key and model.api_key.get_secret_value()
        key = key_of(model.name, model.base_url, secret, model.options.get("extra_headers"))
        rows = Outage.objects.filter(key=key)
        if (outage := rows.first()) is None:
            return cls(run, key)
        is_open = rows.filter(calls_left__gt=0).update(calls_left=F("calls_left") - 1) or rows.filter(
            until__lte=database_time()
        ).update(until=database_time(outage.delay), delay=min(outage.delay * 2, MAX_SHARED_DELAY))
        return cls(run, key, outage, bool(is_open))

    def retries_at_once(self, failure: ModelFailure) -> bool:
        """A single error should not slow down every run, so the first few are retried on the worker."""
        lasting = failure.code in ("rate_limited", "timeout") or (failure.retry_after or 0) > _first_delay()
        return not (lasting or self.outage or self.run.failures)

    def succeeded(self) -> None:
        if self.outage:
            # A call that began before the last failure does not show that the outage is over.
            rows = Outage.objects.filter(key=self.key, failures=self.outage.failures)
            rows.update(calls_left=F("calls_left") + 2, delay=_first_delay(), since=timezone.now())
            rows.filter(calls_left__gte=RECOVERED_CALLS).delete()

    def failed(self, failure: ModelFailure) -> None:
        self.failure = failure
        # A run that keeps failing may do so because of its own input, which must not hold up the others.
        if not self.key or (self.run.failures and failure.code != "rate_limited"):
            return
        until = database_time(min(max(failure.retry_after or 0, _first_delay()), MAX_SHARED_RETRY_AFTER))
        if not self.outage:
            Outage.objects.filter(until__lt=database_time(-UNUSED_SECONDS)).delete()
        new = Outage(key=self.key, code=failure.code, until=until, delay=_first_delay())
        Outage.objects.bulk_create([new], ignore_conflicts=True)
        Outage.objects.filter(key=self.key).update(
            code=failure.code, calls_left=0, failures=F("failures") + 1, until=Greatest("until", until)
        )


def _first_delay() -> float:
    return config().retry_seconds * 2


def hold_or_give_up(run: Run, gates: Sequence[Gate]) -> Held | ModelGaveUp:
    """For a call whose models each failed or were closed to it."""
    now = timezone.now()
    since, failures = run.failing_since or now, [gate.failure for gate in gates if gate.failure]
    outages = [gate.outage for gate in gates if gate.outage]
    if not (failures and run.failures):
        # Waiting for its turn at a model that answers others does not count towards giving up.
        since = max(since, *(gate.outage.since if gate.outage else now for gate in gates))
    failure = failures[0] if failures else ModelFailure(cast(FailureCode, outages[0].code), TURNED_AWAY)
    if (left := config().background_retry_seconds - (now - since).total_seconds()) <= 0:
        return ModelGaveUp(failure)
    reason = Run.Hold.RATE_LIMIT if failure.code == "rate_limited" else Run.Hold.OUTAGE
    if not failures:
        return Held(Hold(reason, left, [gate.key for gate in gates], run.failures, since))
    longest = MAX_BILLED_DELAY if failure.code in ("cut", "timeout") else MAX_DELAY
    delay = min(_first_delay() * 2 ** min(run.failures, 30) * random.uniform(1, 1.5), longest)  # noqa: S311
    delay = max(delay, min(each.retry_after or 0 for each in failures))
    return Held(Hold(reason, min(delay, left), failures=run.failures + 1, failing_since=since))

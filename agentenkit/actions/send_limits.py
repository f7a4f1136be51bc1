"""The limits on people's messages: their rate, their runs at once, and the site's queue."""

import time

from django.utils.translation import gettext as _

from agentenkit.actions.run_checks import check_unlocked
from agentenkit.conf import config
from agentenkit.errors import Refused
from agentenkit.models import Run, queries
from agentenkit.models.event import digest
from agentenkit.transitions import counters
from agentenkit.transitions.change import Change

RETRY_AFTER = 5


def check_queue() -> None:
    """Refuse if too many runs are queued. Background runs and subagents are limited separately, and are not counted."""
    if queries.queued_count()[0][0] >= config().max_queued_runs:
        message = _("The assistant is very busy. Please try again in a moment.")
        raise Refused(message, reason="queue_full", retry_after=RETRY_AFTER)


def enforce(change: Change, run: Run, *, queued: bool = False) -> None:
    """Call it in the transition: the counter's row lock serialises a person's sends, and a refusal undoes the count."""
    check_unlocked(change.thread)
    # A visitor's account is their address. The "s" keeps this key apart from those of budgets.
    counters.add(change, f"s{digest(run.account)}", 1, int(time.time()) + 60, _check_rate)
    # A queued message only takes the place of the run before it.
    if not queued:
        change.writes.select(queries.active_count, _check_active_runs, name=run.account)


def _check_active_runs(rows: list[tuple[int]]) -> None:
    if rows[0][0] >= config().max_active_runs:
        message = _("You have too many conversations running. Wait for one to finish, or stop it.")
        raise Refused(message, reason="too_many_runs", retry_after=RETRY_AFTER)


def _check_rate(sends: counters.Total) -> None:
    if sends.used > config().max_sends_per_minute:
        message = _("You are sending too fast. Please wait a moment.")
        raise Refused(message, reason="rate_limited", retry_after=max(sends.seconds, 1))

"""Counts for rate limits and budgets.

A write locks its row until the commit. So on PostgreSQL a count that many runs share is spread over `SLOTS` rows,
and is their sum. The first has the count's own key, and the others add two digits to it.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.db import OperationalError, connection

from agentenkit.transitions.change import Change

SLOTS = 32

ADD = """
INSERT INTO agentenkit_counter AS counter ("key", used, expires) VALUES (%s, %s, %s)
ON CONFLICT ("key") DO UPDATE SET
    used = CASE WHEN counter.expires > %s THEN counter.used + excluded.used ELSE excluded.used END,
    expires = CASE WHEN counter.expires > %s THEN counter.expires ELSE excluded.expires END
RETURNING used, expires
"""
# NOT EXISTS, because ON CONFLICT waits for whoever has a row locked.
CREATE_SLOTS = """
INSERT INTO agentenkit_counter ("key", used, expires)
SELECT %s::text || CASE n WHEN 0 THEN '' ELSE to_char(n, 'FM00') END, 0, %s::bigint FROM generate_series(0, %s::int) n
WHERE NOT EXISTS (SELECT FROM agentenkit_counter WHERE "key" = %s)
ON CONFLICT DO NOTHING
"""
# While no slot is over its share of the limit, neither is their sum. So if a slot has room, only that one is locked:
# a free one, if there is one. Otherwise all are locked, to get the exact sum, and it is spread evenly again.
ADD_TO_SLOTS = """
WITH given (first, last, amount, share) AS NOT MATERIALIZED (SELECT %s::text, %s::text, %s::bigint, %s::bigint),
slot AS (SELECT "key", used FROM agentenkit_counter, given WHERE "key" BETWEEN first AND last),
with_room AS (SELECT "key" FROM slot, given WHERE used + amount <= share AND (SELECT max(used) FROM slot) <= share),
one AS (
    UPDATE agentenkit_counter SET used = used + (SELECT amount FROM given) WHERE "key" = coalesce(
        (SELECT "key" FROM agentenkit_counter AS counter, given WHERE "key" BETWEEN first AND last
         AND "key" IN (SELECT "key" FROM with_room) ORDER BY used LIMIT 1 FOR UPDATE OF counter SKIP LOCKED),
        (SELECT "key" FROM with_room ORDER BY random() LIMIT 1)
    ) RETURNING used
),
locked AS (
    SELECT "key", used FROM agentenkit_counter AS counter, given
    WHERE "key" BETWEEN first AND last AND NOT EXISTS (SELECT FROM with_room) ORDER BY "key" FOR UPDATE OF counter
),
spread AS (
    UPDATE agentenkit_counter AS counter SET used = even.used FROM (
        SELECT "key", div(sum(used) OVER () + amount + row_number() OVER () - 1, count(*) OVER ()) AS used
        FROM locked, given
    ) AS even WHERE counter."key" = even."key" RETURNING counter.used
)
SELECT (SELECT used FROM one), (SELECT sum(used) FROM spread)
"""
CORRECT = """
UPDATE agentenkit_counter SET used = used + %s WHERE "key" = coalesce(
    (SELECT "key" FROM agentenkit_counter WHERE "key" BETWEEN %s AND %s ORDER BY used DESC LIMIT 1 {unlocked}), %s
)
"""
SUM = '(SELECT coalesce(sum(used), 0) FROM agentenkit_counter WHERE "key" BETWEEN %s AND %s)'


class Total(NamedTuple):
    used: int
    # Until the count starts again.
    seconds: int


def add(change: Change, key: str, amount: int, expires: int, check: Callable[[Total], None]) -> None:
    """Add to a count of one row. `check` is given the total before the commit, and may raise to roll it back."""
    now = int(time.time())
    change.writes.execute(
        ADD, [key, amount, expires, now, now], lambda rows: check(Total(rows[0][0], rows[0][1] - now))
    )


def add_shared(
    change: Change, key: str, amount: int, expires: int, check: Callable[[Total], None], *, limit: int
) -> None:
    """As `add`, without waiting for other transactions. `check` is called only if the total may be over `limit`.

    The count does not start again when it expires, so its key must name its period.
    """
    if connection.vendor != "postgresql":
        add(change, key, amount, expires, check)
        return

    def check_slots(rows: list[Any]) -> None:
        ((in_slot, total),) = rows
        if total is not None:
            check(Total(int(total), expires - int(time.time())))
        elif in_slot is None or in_slot > limit // SLOTS:
            # Locking the other slots now could deadlock. This error makes the caller repeat the transition.
            raise OperationalError("Another call took the room in a budget's counter.")

    change.writes.execute(CREATE_SLOTS, [key, expires, SLOTS - 1, _last_slot(key)])
    change.writes.execute(ADD_TO_SLOTS, [key, _last_slot(key), amount, limit // SLOTS], check_slots)


def totals(keys: Sequence[str]) -> list[int]:
    ranges = [end for key in keys for end in (key, _last_slot(key))]
    with connection.cursor() as cursor:
        cursor.execute("SELECT " + ", ".join([SUM] * len(keys)), ranges)
        return list(map(int, cursor.fetchone()))


def correct(change: Change, key: str, amount: int) -> None:
    """Change a count, whatever its limit, in the fullest slot that is not locked."""
    unlocked = "FOR UPDATE SKIP LOCKED" if connection.vendor == "postgresql" else ""
    change.writes.execute(CORRECT.format(unlocked=unlocked), [amount, key, _last_slot(key), key])


def _last_slot(key: str) -> str:
    return f"{key}{SLOTS - 1}"

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from django.db import connection

from agentenkit.transitions.change import Change

ADD = """
INSERT INTO agentenkit_counter AS counter ("key", used, expires) VALUES {rows}
ON CONFLICT ("key") DO UPDATE SET
    used = CASE WHEN counter.expires > %s THEN counter.used + excluded.used ELSE excluded.used END,
    expires = CASE WHEN counter.expires > %s THEN counter.expires ELSE excluded.expires END
RETURNING "key", used, expires
"""
READ = 'SELECT "key", used FROM agentenkit_counter WHERE "key" IN ({keys})'


class Total(NamedTuple):
    used: int
    # Until it starts again.
    seconds: int


def add(change: Change, amounts: Sequence[tuple[str, int, int]], check: Callable[[dict[str, Total]], None]) -> None:
    """Count each (key, amount, expires), and hold the rows, in that order, until the commit.

    `check` is given the totals before the transition's next query or its commit, and may refuse it.
    """
    now = int(time.time())
    change.writes.execute(
        ADD.format(rows=", ".join(["(%s, %s, %s)"] * len(amounts))),
        [*(value for amount in amounts for value in amount), now, now],
        lambda rows: check({key: Total(used, expires - now) for key, used, expires in rows}),
    )


def used(keys: Sequence[str]) -> dict[str, int]:
    with connection.cursor() as cursor:
        cursor.execute(READ.format(keys=", ".join(["%s"] * len(keys))), keys)
        return dict(cursor.fetchall())


def correct(change: Change, key: str, amount: int) -> None:
    change.writes.execute('UPDATE agentenkit_counter SET used = used + %s WHERE "key" = %s', [amount, key])

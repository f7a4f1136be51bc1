import time
from collections.abc import Sequence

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


def add(amounts: Sequence[tuple[str, int, int]]) -> dict[str, tuple[int, int]]:
    """Count each (key, amount, expires), and hold the rows, in that order, until the commit.

    Gives each key's total, and the seconds until it starts again.
    """
    if not amounts:
        return {}
    now = int(time.time())
    with connection.cursor() as cursor:
        rows = ", ".join(["(%s, %s, %s)"] * len(amounts))
        cursor.execute(ADD.format(rows=rows), [*(value for amount in amounts for value in amount), now, now])
        return {key: (used, expires - now) for key, used, expires in cursor.fetchall()}


def used(keys: Sequence[str]) -> dict[str, int]:
    with connection.cursor() as cursor:
        cursor.execute(READ.format(keys=", ".join(["%s"] * len(keys))), keys)
        return dict(cursor.fetchall())


def correct(change: Change, key: str, amount: int) -> None:
    change.writes.execute('UPDATE agentenkit_counter SET used = used + %s WHERE "key" = %s', [amount, key])

import time

from django.db import connection

ADD = """
INSERT INTO agentenkit_counter AS counter ("key", used, expires) VALUES (%(key)s, %(amount)s, %(expires)s)
ON CONFLICT ("key") DO UPDATE SET
    used = CASE WHEN counter.expires > %(now)s THEN counter.used + excluded.used ELSE excluded.used END,
    expires = CASE WHEN counter.expires > %(now)s THEN counter.expires ELSE excluded.expires END
RETURNING used, expires
"""


def add(key: str, amount: int, expires: float) -> tuple[int, int]:
    """Count, and hold the row until the commit. Gives the total, and the seconds until it starts again."""
    now = int(time.time())
    with connection.cursor() as cursor:
        cursor.execute(ADD, {"key": key, "amount": amount, "expires": int(expires), "now": now})
        used, ends = cursor.fetchone()
    return used, ends - now

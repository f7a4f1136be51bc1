"""The transaction in which an atomic tool or `on_output` runs."""

from contextlib import AbstractContextManager, nullcontext

from django.db import DEFAULT_DB_ALIAS, connection, connections

from agentenkit import db
from agentenkit.compat.django import test_case_blocks
from agentenkit.context.run_context import Context
from agentenkit.transitions.change import lock_sqlite

SET_TIMEOUTS = """
SELECT set_config('idle_in_transaction_session_timeout', %(limit)s, true), set_config('lock_timeout', %(limit)s, true)
"""


def open_transaction(timeout: float) -> None:
    lock_sqlite()
    if connection.vendor == "postgresql" and not any(test_case_blocks()):
        # Limit how long a frozen worker or a timed-out tool can keep the host's rows locked.
        with connection.cursor() as cursor:
            cursor.execute(SET_TIMEOUTS, {"limit": f"{int(timeout * 1000) + 1000}ms"})


def guard_subject(ctx: Context) -> AbstractContextManager[object]:
    """A rollback would not undo a write to a subject in another database."""
    alias = ctx.subject._state.db if ctx.subject else DEFAULT_DB_ALIAS
    return nullcontext() if alias == DEFAULT_DB_ALIAS else connections[alias].execute_wrapper(db.refuse_writes)

"""An id that separates this site's messages from those of other sites on the same Redis."""

from contextlib import closing
from functools import cache
from pathlib import Path

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.crypto import salted_hmac

from agentenkit import db


@cache
def site_id() -> str:
    """Derived from the database's identity, not its address, so all processes agree. The first call makes a query.

    It is not stored, since a copy of the database would have it too.
    """
    with closing(db.unpooled_connection()) as connection:
        return salted_hmac(__name__, repr(_database_id(connection)), algorithm="sha256").hexdigest()[:16]


def _database_id(connection: BaseDatabaseWrapper) -> object:
    if connection.vendor == "sqlite":
        return str(Path(connection.settings_dict["NAME"]).resolve())
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_database(), current_schema(), has_function_privilege('pg_control_system()', 'execute')"
        )
        name, schema, has_privilege = cursor.fetchone()
        if has_privilege:
            cursor.execute("SELECT system_identifier FROM pg_control_system()")
        return name, schema, has_privilege and cursor.fetchone()

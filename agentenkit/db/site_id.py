"""Tells this site's messages from those of another site that uses the same Redis."""

from contextlib import closing
from functools import cache
from pathlib import Path

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.crypto import salted_hmac

from agentenkit import db


@cache
def site_id() -> str:
    """The same in all of a site's processes, by whatever address each reaches the database. The first call queries.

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
        name, schema, may_ask = cursor.fetchone()
        if may_ask:
            cursor.execute("SELECT system_identifier FROM pg_control_system()")
        return name, schema, may_ask and cursor.fetchone()

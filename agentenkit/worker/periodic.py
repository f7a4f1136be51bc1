"""Runs the functions that apps gave to `background.periodic`."""

import logging
import time
from functools import partial

from django.utils.module_loading import import_string

from agentenkit import db
from agentenkit.background import on_primary
from agentenkit.background.registry import functions
from agentenkit.db.sqlite import giving_way
from agentenkit.engine.lease_renewer import draining
from agentenkit.telemetry.outages import OutageLog
from agentenkit.utils.background import start_thread

logger = logging.getLogger(__name__)

# Between calls that have more to do. It lets others have SQLite's write lock, or a lock that they wait for.
BUSY_SECONDS = 0.1


def start() -> None:
    for path, seconds in functions.items():
        start_thread("periodic", partial(_repeat, path, seconds))


def _repeat(path: str, seconds: float) -> None:
    outage = OutageLog(logger, f"{path} failed, and will be called again")
    while not draining:
        more = False
        with outage, on_primary(), giving_way(), db.TransactionGuard():
            more = import_string(path)() is True
        db.close_connections()
        time.sleep(min(BUSY_SECONDS, seconds) if more else seconds)

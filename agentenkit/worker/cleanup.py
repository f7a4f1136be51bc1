"""Work that finishes deletions and upgrades, so that it does not depend on a site running a command."""

import logging
from datetime import timedelta

from django.utils import timezone

from agentenkit import db
from agentenkit.actions import card_defaults, pruning, unsaved_files
from agentenkit.db.routers import on_primary
from agentenkit.memory import removals

logger = logging.getLogger(__name__)

INTERVAL = timedelta(hours=1)
# The first cleanup comes sooner, since a worker may be restarted more often than the interval.
FIRST_SECONDS = 300


def finish_upgrade() -> None:
    try:
        db.retry_on_db_error(card_defaults.record_missing_defaults)
    except Exception:
        logger.exception("The upgrade could not be finished, and will be tried again when a worker starts.")
    finally:
        db.close_connections()


@on_primary()
def finish_deletions() -> None:
    # If a tool deleted its own thread's subject, the person gets the time to read that.
    idle_since = timezone.now() - INTERVAL
    try:
        list(pruning.delete_threads([thread for thread in pruning.orphans() if thread.updated_at < idle_since]))
        removals.retry()
        unsaved_files.delete()
    except Exception:
        logger.exception("Deletions could not be finished, and will be tried again.")
    finally:
        db.close_connections()

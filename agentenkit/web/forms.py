"""A card's form, which runs the host's code or asks an MCP server, and so may fail."""

import logging
from collections.abc import Callable
from typing import TypeVar

from agentenkit import db
from agentenkit.db.routers import on_primary

logger = logging.getLogger(__name__)

T = TypeVar("T")


@on_primary()
def form_or_none(look_up: Callable[[], T]) -> T | None:
    """Logs the error and gives None, so that the card is shown without its form and can still be rejected."""
    try:
        return look_up()
    except Exception as error:
        if db.is_transient(error):
            raise
        logger.exception("A card is shown without its form.")
        return None

"""Building a card's form runs the host's code or calls an MCP server, so it may fail."""

import logging
from collections.abc import Callable
from typing import TypeVar

from agentenkit import db
from agentenkit.db.routers import on_primary

logger = logging.getLogger(__name__)

T = TypeVar("T")


@on_primary()
def form_or_none(build: Callable[[], T]) -> T | None:
    """On an error, log it and return None, so that the card is shown without its form and can still be rejected."""
    try:
        return build()
    except Exception as error:
        if db.is_transient(error):
            raise
        logger.exception("A card is shown without its form.")
        return None

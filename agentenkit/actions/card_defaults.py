"""Cards stored in format 1 have no record of the defaults that they show. A migration cannot look up their tools."""

import logging

from agentenkit.actions.responding import tool_of
from agentenkit.db.routers import on_primary
from agentenkit.definitions.argument_defaults import Defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.models import ToolCall
from agentenkit.models.tool_call import HUMAN_WAIT_REASONS
from agentenkit.transitions.change import lock_thread

logger = logging.getLogger(__name__)


@on_primary()
def record_missing_defaults() -> None:
    """Record the current defaults, so that a later deploy cannot change what such a card approves."""
    cards = ToolCall.objects.filter(
        status=ToolCall.Status.WAITING, reason__in=HUMAN_WAIT_REASONS, defaults__isnull=True
    )
    for call in cards.select_related("thread", "run"):
        try:
            if tool := tool_of(call):
                defaults = Defaults(Schema.of(tool.schema), call.arguments).found
                with lock_thread(call.thread_id):
                    # The card looks the same, so it keeps its version.
                    cards.filter(pk=call.pk, seq=call.seq).update(defaults=defaults)
        except Exception:
            logger.exception("The defaults of the call %s could not be recorded.", call.pk)

"""Lets a view work with a finished tool call again, as for a download of its whole result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.http import HttpRequest
from django.utils import timezone

from agentenkit import access, actions
from agentenkit.context import tool_checks
from agentenkit.definitions.context import RunContext
from agentenkit.definitions.tools import Tool
from agentenkit.models import ToolCall
from agentenkit.utils.time_zones import zone_or_none
from agentenkit.web.replicas import request_on_primary
from agentenkit.web.users import user_of


@contextmanager
def reopen_call(request: HttpRequest, call_id: object) -> Iterator[tuple[Tool, RunContext, dict[str, Any]]]:
    """Yield the tool, `ctx` and validated arguments. Raises `Refused` unless the requester may still make the call."""
    with request_on_primary(request):
        user = user_of(request)
        calls = ToolCall.objects.filter(status=ToolCall.Status.DONE, message__redacted=False, run__user=user.pk)
        call = calls.select_related("run", "thread").filter(pk=access.as_uuid(call_id)).first()
        # A run without a user is a visitor's, or else the site's own, which may see more than a visitor.
        if call is None or not (user.is_authenticated or call.run.account.startswith("address:")):
            raise access.not_found()
        access.readable_thread(user, call.thread_id)
        with timezone.override(zone_or_none(call.run.time_zone)), actions.tool_in_context(call) as found:
            if found is None or found[1].subject_gone:
                raise access.not_found()
            tool, ctx = found
            tool_checks.check_requester(call.run, call.thread, ctx.user)
            tool_checks.check_permission(tool, ctx)
            yield tool, ctx, tool.validate(call.arguments)

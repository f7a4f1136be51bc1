from django import template

from agentenkit import web
from agentenkit.ui.inbox import Inbox

register = template.Library()

MAX_COUNT = 9


@register.simple_tag(takes_context=True)
def agent_inbox_count(context: template.Context) -> str:
    """How many calls wait for the request's user: "" for none, "3", or "9+" where there may be more."""
    request = getattr(context, "request", None) or context["request"]
    with web.request_on_primary(request):
        inbox = Inbox.read(request.user, {}, MAX_COUNT)
    return f"{len(inbox.calls)}{'+' if inbox.next else ''}" if inbox.calls else ""

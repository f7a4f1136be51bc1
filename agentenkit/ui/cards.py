"""The card of a tool call that waits, and the view that answers it."""

from django.http import HttpRequest, HttpResponse
from django.utils.safestring import SafeString

from agentenkit import actions, web
from agentenkit.feed import Pending
from agentenkit.ui import http
from agentenkit.ui.fragments import Viewer


def render(viewer: Viewer, pending: Pending) -> SafeString:
    return viewer.render("cards/waiting", pending=pending, call=pending.call, arguments=pending.call.arguments.items())


@http.view("POST")
def respond(request: HttpRequest) -> HttpResponse:
    actions.respond(
        web.user_of(request),
        request.POST.get("call"),
        approved=request.POST.get("decision") == "approve",
        reason=http.typed(request, "reason"),
        seen=http.number(request.POST.get("seen")),
    )
    return http.done(request)

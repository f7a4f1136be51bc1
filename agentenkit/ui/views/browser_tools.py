"""The views through which a page offers tools and runs their calls, and the JSON that describes a call."""

from contextlib import suppress
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from agentenkit import web
from agentenkit.actions import browser_tools
from agentenkit.context.browser_tools import SOURCE
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Thread, ToolCall
from agentenkit.ui.views import http
from agentenkit.utils import values


def posted_json(request: HttpRequest, name: str) -> Any:
    """A POST field parsed as JSON, or None."""
    return web.load_json(request.POST.get(name) or "null")


@http.view("POST")
def offer(request: HttpRequest) -> HttpResponse:
    browser_tools.offer(web.user_of(request), request.POST.get("thread"), posted_json(request, "page"))
    return HttpResponse()


@http.view("POST")
def claim(request: HttpRequest) -> HttpResponse:
    form = request.POST
    browser_tools.claim(web.user_of(request), form.get("thread"), form.get("call"), form.get("tab", ""))
    return HttpResponse()


@http.view("POST")
def deliver(request: HttpRequest) -> HttpResponse:
    _deliver(request, request.POST.get("call", ""))
    return HttpResponse()


@http.view("POST")
def withdraw(request: HttpRequest) -> HttpResponse:
    # A closing page sends its undelivered results too, since a tool may have caused it to close.
    for call_id in request.POST.getlist("call"):
        with suppress(Refused):
            _deliver(request, call_id)
    browser_tools.withdraw(web.user_of(request), request.POST.get("thread"), request.POST.get("tab", ""))
    return HttpResponse()


def _deliver(request: HttpRequest, call_id: str) -> None:
    form = request.POST
    try:
        result, error = posted_json(request, f"result.{call_id}"), form.get(f"error.{call_id}")
    except Refused as refusal:
        result, error = None, refusal.message
    browser_tools.deliver(
        web.user_of(request), form.get("thread"), call_id, form.get("tab", ""), result=result, error=error
    )


def call_json(call: ToolCall, thread: Thread, user: User) -> str:
    """JSON for renderers and handlers. Empty where no script has a use for it."""
    if not (call.source == SOURCE or (thread.definition and thread.definition.browser_tools)):
        return ""
    summary = {"id": str(call.pk), "name": call.name, "agent": call.agent, "status": call.status}
    shown = {"arguments": call.arguments, "result": call.shown_result}
    return values.dumps(summary | shown | {"wait": _wait_json(call, user)})


def _wait_json(call: ToolCall, user: User) -> dict[str, Any] | None:
    for_page = call.status == ToolCall.Status.WAITING and call.reason == ToolCall.Reason.BROWSER
    if not (for_page and call.expires_at and call.run.user_id == user.pk):
        return None
    # In seconds, since the browser's clock may be wrong.
    left = (call.expires_at - timezone.now()).total_seconds()
    return {"offeredBy": call.wait.get("offered_by"), "claimedBy": call.wait.get("tab"), "secondsLeft": left}

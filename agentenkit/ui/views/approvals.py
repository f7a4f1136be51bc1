"""The views that answer cards, in a chat or in the inbox."""

import uuid

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django.utils.html import escape
from django.utils.translation import gettext as _

from agentenkit import access, actions, feed, web
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.ui import fragments, inbox, inbox_outcomes
from agentenkit.ui.arguments import mark_invisible
from agentenkit.ui.arguments_form import ArgumentsForm
from agentenkit.ui.cards import ANSWER, Card
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.views import http

# The refusals that are shown as errors in the form.
FORM_ERRORS = ("invalid", "too_large")
# As many calls as one reply may make.
MAX_SELECTED = 128


@http.view("POST")
def respond(request: HttpRequest) -> HttpResponse:
    """`decision` is "approve", "reject", or "submit" for the card's form. A plain Approve submits it as `unedited`."""
    user, decision = web.user_of(request), request.POST.get("decision")
    call_id, seen = request.POST.get("call"), http.parse_int(request.POST.get("seen"))
    if decision in ("approve", "reject"):
        reason = http.posted_text(request, "reason")
        call = actions.respond(user, call_id, approved=decision == "approve", reason=reason, seen=seen)
        return _answered(request, call)
    if decision != "submit":
        raise Refused(_("The form does not say whether to approve or reject."), reason="invalid")

    card = Card(actions.answerable_call(user, call_id, seen=seen), request.POST)
    if (form := card.form) is None:
        raise Refused(_("This form is no longer available. Please reload the page."), reason="conflict")
    if isinstance(form, ArgumentsForm) and request.POST.get("unedited") and form.is_changed:
        return _form_invalid(request, card, overlooked=True)
    if not form.is_valid():
        return _form_invalid(request, card)
    edited, payload = (form.edited, None) if isinstance(form, ArgumentsForm) else (None, _posted_answer(request))
    try:
        call = actions.respond(user, call_id, approved=True, arguments=edited, payload=payload, seen=card.call.seq)
    except Refused as refusal:
        if refusal.reason not in FORM_ERRORS:
            raise
        if isinstance(form, ArgumentsForm):
            form.add_refusal(refusal)
        else:
            form.add_error(None, refusal.message)
        return _form_invalid(request, card)
    return _answered(request, call)


@http.view("POST")
def respond_selected(request: HttpRequest) -> HttpResponse:
    """Approve or reject each of `selected`, "<call>:<version>". One that is refused does not stop the others."""
    viewer, decision = Viewer.of(request), request.POST.get("decision")
    posted = (each.partition(":") for each in request.POST.getlist("selected"))
    selected = {access.as_uuid(call_id): seen for call_id, _colon, seen in posted}
    if decision not in ("approve", "reject"):
        raise Refused(_("The form does not say whether to approve or reject."), reason="invalid")
    # An answer without a version would hold for a card that nobody has seen.
    if not selected or any(http.parse_int(seen) is None for seen in selected.values()):
        raise Refused(_("Select the cards to decide first."), reason="invalid")
    if len(selected) > MAX_SELECTED:
        raise Refused(_("Select at most %s cards at once.") % MAX_SELECTED, reason="invalid")
    problems = [
        problem
        for call_id, seen in selected.items()
        if (problem := _try_to_respond(viewer.user, call_id, approved=decision == "approve", seen=int(seen)))
    ]
    summary = _("Decided: %(done)s of %(all)s.") % {"done": len(selected) - len(problems), "all": len(selected)}
    message = " ".join([summary, *dict.fromkeys(problems)])
    if not http.is_ajax(request):
        # Not to the list, where a double click would press another button.
        return render(request, "agentenkit/refused.html", {"message": message, "back": http.back_url(request)})
    html = fragments.region("error" if problems else "answered", mark_invisible(message))
    if "inbox" in request.POST:
        calls = ToolCall.objects.select_related("thread", "run").filter(pk__in=selected)
        items = [inbox.Item.read(viewer.user, call) for call in calls]
        html += fragments.swap("upsert", "[data-ak=inbox]", "".join(item.render(viewer) for item in items if item.call))
    return HttpResponse(html)


def _try_to_respond(user: User, call_id: uuid.UUID, *, approved: bool, seen: int) -> str:
    """Why the call was not decided, or "" if it was."""
    try:
        call = actions.respond(user, call_id, approved=approved, seen=seen)
    except Refused as refusal:
        found = ToolCall.objects.filter(pk=call_id).first()
        if not (found and access.can_respond(user, found)):
            return refusal.message
        preview = found.shown_preview(can_respond=True)
        return f"{preview['title'] if preview else found.label}: {refusal.message}"
    return inbox_outcomes.why_it_still_waits(call, user) if call.waits_for_person else ""


def _posted_answer(request: HttpRequest) -> QueryDict:
    answer = QueryDict(mutable=True)
    for name, given in request.POST.lists():
        if name.startswith(f"{ANSWER}-"):
            answer.setlist(name.removeprefix(f"{ANSWER}-"), [text.replace("\r\n", "\n") for text in given])
    return answer


def _form_invalid(request: HttpRequest, card: Card, *, overlooked: bool = False) -> HttpResponse:
    """Show the form again with its errors. `overlooked` means that plain Approve was pressed after an edit."""
    context = {"card": card, "call": card.call, "overlooked": overlooked, "in_inbox": "inbox" in request.POST}
    if http.is_ajax(request):
        html = Viewer.of(request).render("cards/form", **context)
        expand = fragments.swap("expand", f"#{card.id} .ak-editor")
        return HttpResponse(fragments.swap("innerHTML", f"#{card.id}-form", html) + expand, status=400)
    pending = feed.pending_of(card.call, web.user_of(request))
    # Once this page is shown, the page with the card is no longer the referrer, so the form carries `back`.
    page = {"pending": pending, "back": http.back_url(request), **context}
    return render(request, "agentenkit/cards/page.html", page, status=400)


def _answered(request: HttpRequest, call: ToolCall) -> HttpResponse:
    name = call.label
    if call.waits_for_person:
        message = inbox_outcomes.why_it_still_waits(call, web.user_of(request))
    else:
        message = _("%s: your answer was recorded.") % name
    if "inbox" in request.POST:
        if not http.is_ajax(request):
            # Not to the list, where a double click would press the next card's button.
            return HttpResponseRedirect(reverse("agentenkit:inbox", query={"call": str(call.pk)}), status=303)
        viewer = Viewer.of(request)
        item = inbox.Item.read(viewer.user, call).render(viewer)
        announcement = fragments.region("answered", escape(message))
        return HttpResponse(fragments.swap("upsert", "[data-ak=inbox]", item) + announcement)
    if http.is_ajax(request):
        return HttpResponse()
    if call.waits_for_person:
        return render(request, "agentenkit/refused.html", {"message": message, "back": http.back_url(request)})
    return HttpResponseRedirect(http.back_url(request), status=303)

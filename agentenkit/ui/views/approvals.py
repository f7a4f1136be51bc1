"""The view that answers a card, in a chat or in the inbox."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django.utils.html import escape
from django.utils.translation import gettext as _

from agentenkit import actions, feed, web
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.ui import fragments, inbox, inbox_outcomes
from agentenkit.ui.arguments_form import ArgumentsForm
from agentenkit.ui.cards import ANSWER, Card
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.views import http

# The refusals that are shown as errors in the form.
FORM_ERRORS = ("invalid", "too_large")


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

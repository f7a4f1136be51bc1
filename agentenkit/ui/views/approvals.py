"""The view that answers a card, in a chat or in the inbox."""

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render as render_page
from django.urls import reverse
from django.utils.html import escape
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _

from agentenkit import actions, feed, web
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.ui import display, fragments, inbox, inbox_outcomes
from agentenkit.ui.arguments_form import ArgumentsForm
from agentenkit.ui.cards import ANSWER, Card
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.views import http

# The refusals that a person can mend in the form.
MENDABLE = ("invalid", "too_large")


@http.view("POST")
def respond(request: HttpRequest) -> HttpResponse:
    """`decision` is "approve", "reject", or "submit" for the card's form. A plain Approve submits it as `unedited`."""
    user, decision = web.user_of(request), request.POST.get("decision")
    call_id, seen = request.POST.get("call"), http.number(request.POST.get("seen"))
    if decision in ("approve", "reject"):
        reason = http.typed(request, "reason")
        return _done(request, actions.respond(user, call_id, approved=decision == "approve", reason=reason, seen=seen))
    if decision != "submit":
        raise Refused(_("The form does not say whether to approve or reject."), reason="invalid")

    card = Card(actions.answerable(user, call_id, seen=seen), request.POST)
    if (form := card.form) is None:
        raise Refused(_("This form is no longer available. Please reload the page."), reason="conflict")
    if isinstance(form, ArgumentsForm) and request.POST.get("unedited") and form.is_changed:
        return _invalid(request, card, overlooked=True)
    if not form.is_valid():
        return _invalid(request, card)
    edited, payload = (form.edited, None) if isinstance(form, ArgumentsForm) else (None, _answer_in(request))
    try:
        call = actions.respond(user, call_id, approved=True, arguments=edited, payload=payload, seen=card.call.seq)
    except Refused as refusal:
        if refusal.reason not in MENDABLE:
            raise
        if isinstance(form, ArgumentsForm):
            form.add_refusal(refusal)
        else:
            form.add_error(None, refusal.message)
        return _invalid(request, card)
    return _done(request, call)


def _answer_in(request: HttpRequest) -> QueryDict:
    answer = QueryDict(mutable=True)
    for name, given in request.POST.lists():
        if name.startswith(f"{ANSWER}-"):
            answer.setlist(name.removeprefix(f"{ANSWER}-"), [text.replace("\r\n", "\n") for text in given])
    return answer


def _invalid(request: HttpRequest, card: Card, *, overlooked: bool = False) -> HttpResponse:
    """The form again, with its errors, or with an edit that a plain Approve `overlooked`."""
    context = {"card": card, "call": card.call, "overlooked": overlooked, "in_inbox": "inbox" in request.POST}
    if http.is_scripted(request):
        html = Viewer.of(request).render("cards/form", **context)
        unfold = fragments.swap("expand", f"#{card.id} .ak-editor")
        return http.fragments(fragments.swap("innerHTML", f"#{card.id}-form", html), unfold, status=400)
    pending = feed.pending_of(card.call, web.user_of(request))
    page = {"pending": pending, "back": _back(request), **context}
    return render_page(request, "agentenkit/cards/page.html", page, status=400)


def _done(request: HttpRequest, call: ToolCall) -> HttpResponse:
    name = display.label(call.name)
    if call.waits_for_person:
        message = inbox_outcomes.why_it_still_waits(call, web.user_of(request))
    else:
        message = _("%s: your answer was recorded.") % name
    if "inbox" in request.POST:
        if not http.is_scripted(request):
            # Not the list, where the next card would be in this one's place.
            return HttpResponseRedirect(reverse("agentenkit:inbox", query={"call": str(call.pk)}), status=303)
        viewer = Viewer.of(request)
        item = inbox.Item.read(viewer.user, call).render(viewer)
        return http.fragments(
            fragments.swap("upsert", "[data-ak=inbox]", item), fragments.region("answered", escape(message))
        )
    if http.is_scripted(request):
        return http.fragments()
    if call.waits_for_person:
        return render_page(request, "agentenkit/refused.html", {"message": message, "back": _back(request)})
    return HttpResponseRedirect(_back(request), status=303)


def _back(request: HttpRequest) -> str:
    """The page with the card, which is no longer the referrer once a form has come back with errors."""
    url = request.POST.get("back", "")
    return url if url_has_allowed_host_and_scheme(url, request.get_host()) else http.came_from(request)

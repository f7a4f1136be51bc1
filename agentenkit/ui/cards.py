"""The card of a tool call that waits, and the view that answers it."""

from dataclasses import dataclass
from functools import cached_property

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render as render_page
from django.utils.html import escape
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from agentenkit import actions, feed, web
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.ui import arguments, display, fragments, http
from agentenkit.ui.editor import ArgumentsForm
from agentenkit.ui.fragments import Viewer
from agentenkit.ui.schemas import Schema

# Keeps a question's fields, which may have any name, apart from the card's own.
ANSWER = "answer"
# The refusals that a person can mend in the form.
MENDABLE = ("invalid", "too_large")


@dataclass
class Card:
    """What the templates show of a call. `data` is what was typed into its form."""

    call: ToolCall
    data: QueryDict | None = None

    @property
    def id(self) -> str:
        """It changes with the call, so that a page replaces a form that is out of date."""
        return f"ak-card-{self.call.pk}-{self.call.seq}"

    @cached_property
    def tool(self) -> Tool | None:
        """A template would call it, so templates use the properties below."""
        return web.if_it_works(lambda: actions.tool_of(self.call))

    @property
    def has_tool(self) -> bool:
        return self.tool is not None

    @property
    def description(self) -> str:
        return self.tool.description if self.tool else ""

    @property
    def schema(self) -> Schema:
        return Schema.of(self.tool.schema if self.tool else {})

    @cached_property
    def rows(self) -> list[arguments.Row]:
        return arguments.rows(self.call.arguments, self.schema)

    @property
    def proposed_rows(self) -> list[arguments.Row]:
        return arguments.rows(self.call.proposed_arguments, self.schema)

    @cached_property
    def form(self) -> forms.BaseForm | None:
        """A question's form, or the editor of an approval's arguments."""
        options = {"auto_id": f"{self.id}-%s", "label_suffix": ""}
        if self.call.reason == ToolCall.Reason.QUESTION:
            return web.if_it_works(lambda: self._question_form(options))
        if self.call.reason == ToolCall.Reason.APPROVAL and self.tool and self.rows:
            return ArgumentsForm(self.schema, self.call.arguments, self.data, **options)
        return None

    def _question_form(self, options: dict[str, str]) -> forms.BaseForm:
        own = actions.question_form(self.call).prefix
        return actions.question_form(self.call, self.data, prefix=f"{ANSWER}-{own}" if own else ANSWER, **options)

    @property
    def faulty(self) -> list[str]:
        """The labels of the fields that have errors."""
        return [str(field.label) for field in self.form.visible_fields() if field.errors] if self.form else []


def render(viewer: Viewer, pending: feed.Pending) -> SafeString:
    return viewer.render("cards/waiting", pending=pending, call=pending.call, card=Card(pending.call))


@http.view("POST")
def respond(request: HttpRequest) -> HttpResponse:
    """`decision` is "approve", "reject", or "submit" for the card's form."""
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


def _invalid(request: HttpRequest, card: Card) -> HttpResponse:
    context = {"card": card, "call": card.call}
    if http.is_scripted(request):
        html = Viewer.of(request).render("cards/form", **context)
        return http.fragments(fragments.swap("inner", f"#{card.id}-form", html), status=400)
    pending = feed.pending_of(card.call, web.user_of(request))
    page = {"pending": pending, "back": _back(request), **context}
    return render_page(request, "agentenkit/cards/page.html", page, status=400)


def _done(request: HttpRequest, call: ToolCall) -> HttpResponse:
    name = display.label(call.name)
    if call.waits_for_person:
        message = _("%s has not run: your changes are saved, but they need someone else's approval.") % name
    else:
        message = _("%s: your answer was recorded.") % name
    if http.is_scripted(request):
        return http.fragments(fragments.region("answered", escape(message)))
    if call.waits_for_person:
        return render_page(request, "agentenkit/refused.html", {"message": message, "back": _back(request)})
    return HttpResponseRedirect(_back(request), status=303)


def _back(request: HttpRequest) -> str:
    """The page with the card, which is no longer the referrer once a form has come back with errors."""
    url = request.POST.get("back", "")
    return url if url_has_allowed_host_and_scheme(url, request.get_host()) else http.came_from(request)

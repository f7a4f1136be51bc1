"""The form with which an operator answers a call that waits for a person."""

from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import access, actions, web
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.ui import inbox_outcomes
from agentenkit.ui.arguments_form import ArgumentsForm
from agentenkit.ui.cards import Card


class DecisionForm(forms.Form):
    # It shares a <form> with a question's fields, which may have any name.
    prefix = "decision"

    seen = forms.IntegerField(widget=forms.HiddenInput)
    reason = forms.CharField(label=gettext_lazy("Reason, if you reject"), required=False)


class OperatorAnswer:
    def __init__(self, operator: User, call: ToolCall, data: Any = None) -> None:
        self.operator, self.call, self.data = operator, call, data
        self.approved = data is not None and "decision-approve" in data
        self.may_approve = not call.permission or access.can_respond(operator, call)
        self.form = DecisionForm(data, initial={"seen": call.seq})
        self.preview = Card(call).preview
        self.details = self._details(data if self.approved else None) if self.may_approve else None

    def _details(self, data: Any) -> forms.BaseForm | None:
        """The chat's own form for the call: its question, or the editor of its arguments."""
        if self.call.reason == ToolCall.Reason.APPROVAL and (card := Card(self.call)).tool:
            return ArgumentsForm(card.schema, card.arguments, data)
        if self.call.reason == ToolCall.Reason.QUESTION:
            return web.form_or_none(lambda: actions.question_form(self.call, data))
        return None

    def _form_is_unavailable(self) -> bool:
        is_edited = any(name.startswith("argument-") for name in self.data)
        return self.may_approve and self.details is None and (is_edited or self.call.reason == ToolCall.Reason.QUESTION)

    def save(self) -> str:
        given, editor = self.form.cleaned_data, self.details if isinstance(self.details, ArgumentsForm) else None
        if self.approved and self._form_is_unavailable():
            raise Refused(_("This form is no longer available. Please reload the page."), reason="conflict")
        if editor and editor.errors:
            raise Refused(_("Please correct the errors."), reason="invalid")
        call = actions.respond(
            self.operator,
            self.call.pk,
            approved=self.approved,
            arguments=editor.edited if editor else None,
            reason=given["reason"],
            payload=self.data,
            seen=given["seen"],
            operator=True,
        )
        if call.waits_for_person:
            return inbox_outcomes.why_it_still_waits(call, self.operator)
        return _("Your answer was recorded.")

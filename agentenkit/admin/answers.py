"""The form with which an operator answers a call that waits for a person."""

from contextlib import suppress
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agentenkit import access, actions, values
from agentenkit.admin import formats
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import ToolCall


class DecisionForm(forms.Form):
    # It shares a <form> with a question's fields, which may have any name.
    prefix = "decision"

    seen = forms.IntegerField(widget=forms.HiddenInput)
    arguments = forms.CharField(
        label=gettext_lazy("Arguments to run with"), required=False, widget=forms.Textarea({"rows": 5})
    )
    reason = forms.CharField(label=gettext_lazy("Reason, if you reject"), required=False)


class Answer:
    def __init__(self, operator: User, call: ToolCall, data: Any = None) -> None:
        self.operator, self.call, self.data = operator, call, data
        self.approved = data is not None and "decision-approve" in data
        self.may_approve = not call.permission or access.can_respond(operator, call)
        self.form = DecisionForm(data, initial={"seen": call.seq, "arguments": formats.text(call.arguments)})
        if not (self.may_approve and call.reason == ToolCall.Reason.APPROVAL):
            del self.form.fields["arguments"]
        self.question = None
        if self.may_approve and call.reason == ToolCall.Reason.QUESTION:
            # A question whose form is gone can still be declined.
            with suppress(Refused):
                self.question = actions.question_form(call, data if self.approved else None)

    def give(self) -> str:
        given = self.form.cleaned_data
        edited = given.get("arguments") if self.approved else None
        call = actions.respond(
            self.operator,
            self.call.pk,
            approved=self.approved,
            arguments=values.loads(edited) if edited else None,
            reason=given["reason"],
            payload=self.data,
            seen=given["seen"],
            operator=True,
        )
        if call.waits_for_person:
            return _("The new arguments need someone else's approval.")
        return _("Your answer was recorded.")

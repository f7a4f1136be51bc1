import hashlib
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from agentenkit import Agent
from agentenkit.contrib.evals.versions import code

MAX_CHARS = 100_000


class DraftForm(forms.Form):
    instructions = forms.CharField(
        label=_("Instructions"), max_length=MAX_CHARS, widget=forms.Textarea({"rows": 16, "dir": "auto"})
    )
    model = forms.ChoiceField(label=_("Model"), required=False)
    note = forms.CharField(
        label=_("What is this change for?"), max_length=200, required=False, widget=forms.TextInput({"size": 60})
    )
    based_on = forms.CharField(max_length=220, required=False, widget=forms.HiddenInput)
    code_digest = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, agent: type[Agent], data: Any, **initial: str) -> None:
        own = code.instructions_of(agent)
        self.digest = hashlib.sha256(own.encode()).hexdigest()
        self.code_changed = data is not None and data.get("code_digest") != self.digest
        if data is not None:
            # The form that comes back shows the new code, so it may then be saved.
            data = {**data.dict(), "code_digest": self.digest}
        super().__init__(data, initial=initial | {"code_digest": self.digest}, label_suffix="")
        self.fields["instructions"].required = bool(own)
        choices = [("", _("As in the code")), *((alias, alias) for alias in code.model_choices(agent))]
        self.fields["model"].choices = choices  # type: ignore[attr-defined]
        self.fields["model"].disabled = len(choices) == 1 and not (data and data.get("model"))

    def clean(self) -> None:
        if self.code_changed:
            raise forms.ValidationError(
                _("The instructions in the code changed while you were editing. Read them below, and save again.")
            )


class ReleaseForm(forms.Form):
    seen = forms.IntegerField()
    share = forms.IntegerField(min_value=1, max_value=100, required=False)


class TrialForm(forms.Form):
    through = forms.ChoiceField(label=_("Start with the agent"))
    repeat = forms.IntegerField(label=_("Repeats"), min_value=1, max_value=10, initial=1)
    size = forms.IntegerField(label=_("Turns in the sample"), min_value=1, max_value=200, initial=20)
    max_cost = forms.DecimalField(min_value=Decimal("0.01"), max_digits=8, decimal_places=2, initial=5)

    def __init__(self, names: list[str], data: Any) -> None:
        super().__init__(data, initial={"through": names[0]}, label_suffix="")
        currency = getattr(settings, "AGENTENKIT", {}).get("CURRENCY", "USD")
        self.fields["max_cost"].label = _("Cost limit of each side, in %s") % currency
        self.fields["through"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]
        if len(names) == 1:
            self.fields["through"].widget = forms.HiddenInput()

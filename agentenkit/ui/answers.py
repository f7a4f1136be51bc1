"""The answer to a question, as the person who gave it would recognise it."""

from typing import Any

from django import forms
from django.utils.choices import flatten_choices

from agentenkit import actions, web
from agentenkit.models import ToolCall
from agentenkit.ui import display
from agentenkit.ui.arguments import as_text


def answer_rows(call: ToolCall) -> list[tuple[str, str]]:
    """The label and value of each field that was filled in. The label is empty if the question had no form."""
    answer = call.shown_result
    if call.status != ToolCall.Status.DONE or answer is None or not call.wait.get("question"):
        return []
    if not isinstance(answer, dict):
        return [("", display.value(answer))]
    # Without the form, nobody knows which fields were secret.
    if (form := web.form_or_none(lambda: actions.question_form(call))) is None:
        return []
    given = [field for field in form.visible_fields() if answer.get(field.name) not in field.field.empty_values]
    return [(str(field.label), display.value(_text(field.field, answer[field.name]))) for field in given]


def _text(field: forms.Field, value: Any) -> str:
    if isinstance(field.widget, forms.PasswordInput):
        return "••••"
    if not isinstance(field, forms.ChoiceField):
        return as_text(value)
    # A row's label is stored with the answer, so its queryset is not read.
    choices: Any = [] if isinstance(field, forms.ModelChoiceField) else field.choices
    pairs: list[tuple[Any, Any]] = list(flatten_choices(choices))
    labels = {str(key): label for key, label in pairs}
    chosen = value if isinstance(value, list) else [value]
    return ", ".join(
        str(each.get("label", "") if isinstance(each, dict) else labels.get(str(each), each)) for each in chosen
    )

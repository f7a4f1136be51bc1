"""The form that answers a question, and the validated answer that the model gets."""

import logging
from collections.abc import Mapping
from typing import Any

from django import forms
from django.db.models import Model, QuerySet
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from agentenkit.db import is_transient
from agentenkit.errors import Refused
from agentenkit.models import ToolCall
from agentenkit.utils import values

logger = logging.getLogger(__name__)


def question_form(call: ToolCall, data: Mapping[str, Any] | None = None, **options: Any) -> forms.BaseForm:
    """The form that answers a question: the tool's own, or one with a single field, `answer`."""
    if path := call.wait.get("form"):
        try:
            form_class: type[forms.BaseForm] = import_string(path)
            return form_class(data=data, initial=call.wait.get("initial"), **options)
        except Exception as error:
            if is_transient(error):
                raise
            # A deploy during a long wait may have removed or changed it.
            logger.exception("The form %s cannot be made.", path)
            raise Refused(_("This question's form no longer exists."), reason="conflict") from None
    form = forms.Form(data=data, **options)
    if choices := call.wait.get("choices"):
        pairs = [(choice, choice) for choice in choices]
        form.fields["answer"] = forms.ChoiceField(label=_("Your answer"), choices=pairs, widget=forms.RadioSelect)
    else:
        form.fields["answer"] = forms.CharField(label=_("Your answer"), widget=forms.Textarea({"rows": 2}))
    return form


def checked_answer(call: ToolCall, payload: Any) -> Any:
    has_form = bool(call.wait.get("form"))
    # A QueryDict is kept as it is, for its fields with several values.
    bounded = values.bounded_json(dict(payload) if isinstance(payload, Mapping) else payload, _("The answer"))
    data = payload if hasattr(payload, "getlist") else bounded
    if not isinstance(data, Mapping):
        data = {} if has_form else {"answer": data}
    form = question_form(call, data)
    try:
        valid = form.is_valid()
    except (TypeError, AttributeError, ValueError, OverflowError):
        # Django's fields expect strings, and JSON can hold anything.
        raise Refused(_("The answer has a value of the wrong type."), reason="invalid") from None
    if not valid:
        fields = {name: [str(error) for error in errors] for name, errors in form.errors.items()}
        summary = " ".join(f"{name}: {' '.join(errors)}" for name, errors in fields.items())
        raise Refused(summary, reason="invalid", fields=fields)
    answer = values.clean_json({name: _plain(value) for name, value in form.cleaned_data.items()})
    return answer if has_form else answer["answer"]


def _plain(value: Any) -> Any:
    if isinstance(value, QuerySet):
        return [_plain(row) for row in value]
    return {"pk": value.pk, "label": str(value)} if isinstance(value, Model) else value

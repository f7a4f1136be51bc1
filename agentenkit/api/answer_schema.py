"""Describes the answer that a question's form takes, as JSON Schema."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, cast

from django import forms
from django.utils.choices import flatten_choices

from agentenkit import actions, web
from agentenkit.models import ToolCall

# The first match wins: Django's FloatField and DecimalField are subclasses of IntegerField.
TYPES: list[tuple[Any, str]] = [
    (forms.BooleanField, "boolean"),
    (forms.FloatField | forms.DecimalField, "number"),
    (forms.IntegerField, "integer"),
]
MAX_CHOICES = 200


def answer_schema(call: ToolCall) -> dict[str, Any]:
    """Empty if the form fails. A tool's own form may make queries, also when its choices are read."""
    return web.form_or_none(lambda: _form_schema(call)) or {}


def _form_schema(call: ToolCall) -> dict[str, Any]:
    form = actions.question_form(call)
    if not call.wait.get("form"):
        return _schema(form["answer"])
    required = [name for name, field in form.fields.items() if field.required]
    return {"type": "object", "properties": {bound.name: _schema(bound) for bound in form}, "required": required}


def _schema(bound: forms.BoundField) -> dict[str, Any]:
    field, title = bound.field, {"title": str(bound.label)}
    if isinstance(field, forms.JSONField):
        return title
    schema: dict[str, Any] = {"type": next((name for kind, name in TYPES if isinstance(field, kind)), "string")}
    if isinstance(field, forms.ChoiceField):
        pairs: Iterable[tuple[Any, Any]] = flatten_choices(cast("Any", field.choices))
        # The choices may be the rows of a large table, so read only as many as can be listed.
        choices = list(islice((str(value) for value, _label in pairs if value != ""), MAX_CHOICES + 1))
        schema |= {"enum": choices} if len(choices) <= MAX_CHOICES else {}
    if isinstance(field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField):
        schema = {"type": "array", "items": schema}
    return title | schema

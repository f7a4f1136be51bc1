"""The form that edits a call's arguments. It only turns text into JSON values: the tool validates them."""

import re
from dataclasses import dataclass
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.formats import get_format
from django.utils.html import escape
from django.utils.translation import gettext as _

from agentenkit.definitions.schemas import Schema
from agentenkit.errors import Refused
from agentenkit.ui import display
from agentenkit.ui.arguments import as_text
from agentenkit.utils import values

LINE_CHARS = 80
MAX_ROWS = 12
DATE = re.compile(r"(?!0000)[0-9]{4}-[0-9]{2}-[0-9]{2}")
NEWLINE = re.compile(r"\r\n?")
# One thousand to a German reader, and one in JSON.
AMBIGUOUS_NUMBER = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*")
OMITTED: Any = object()
# By a schema's types. Pydantic describes a Decimal as a number or a string.
NUMBERS: dict[frozenset[str], type[forms.Field]] = {
    frozenset({"integer"}): forms.IntegerField,
    frozenset({"number"}): forms.FloatField,
    frozenset({"number", "string"}): forms.DecimalField,
}


@dataclass(frozen=True)
class Parameter:
    name: str
    schema: Schema
    required: bool
    # As given, or else the default, or else OMITTED.
    value: Any

    @property
    def key(self) -> str:
        """A field's name, in characters that a browser sends back unchanged."""
        is_plain = self.name.isascii() and self.name.isidentifier()
        return f"argument-{self.name}" if is_plain else f"argument-0{self.name.encode().hex()}"

    @property
    def number(self) -> type[forms.Field] | None:
        return NUMBERS.get(frozenset(self.schema.types))

    @property
    def is_text(self) -> bool:
        return self.schema.types == {"string"} and not self.schema.choices

    @property
    def text(self) -> str:
        """What its field holds until someone changes it."""
        if self.value is OMITTED or (self.value is None and self.schema.nullable):
            return ""
        if self.schema.choices or (isinstance(self.value, str) and not (self.is_text or self.number)):
            return values.dumps(self.value)
        text = NEWLINE.sub("\n", display.value(self.value, 0))
        return text.replace(".", get_format("DECIMAL_SEPARATOR")) if self.number else text

    def field(self) -> forms.Field:
        notes = [str(self.schema.keywords.get("description", ""))]
        if not (self.is_text or self.number or self.schema.choices):
            notes.append(_("As JSON."))
        # Django takes a help text for HTML, and this one may be a page's or an MCP server's.
        options: dict[str, Any] = {"label": display.label(self.name), "help_text": escape(" ".join(notes).strip())}
        return forms.CharField(required=False, strip=False, initial=self.text, widget=self._widget(), **options)

    def _widget(self) -> forms.Widget:
        text, keywords = self.text, self.schema.keywords
        if choices := self.schema.choices:
            labels = {values.dumps(choice): as_text(choice) for choice in choices}
            blank = {"": "—"} if self.schema.nullable or not text else {}
            return forms.Select(choices=list((blank | labels | {text: (blank | labels).get(text, text)}).items()))
        # A browser empties a date or number field whose value is invalid, and strips line breaks from an <input>.
        if keywords.get("format") == "date" and (not text or DATE.fullmatch(text)):
            return forms.TextInput({"type": "date"})
        attributes = {"dir": "auto", "autocomplete": "off"}
        is_line = self.number or (self.is_text and "format" in keywords)
        if "\n" in text or not is_line:
            lines = sum(len(line) // LINE_CHARS + 1 for line in text.split("\n"))
            return forms.Textarea({**attributes, "rows": min(lines, MAX_ROWS)})
        return forms.TextInput(attributes)

    def parse(self, text: str) -> Any:
        if self.is_text and (text or not self.schema.nullable):
            return text
        if not text.strip():
            if self.required and not self.schema.nullable:
                raise ValidationError(forms.Field.default_error_messages["required"])
            return None if self.schema.nullable else OMITTED
        if self.number and not self.schema.choices:
            return values.clean_json(self.number().clean(_with_decimal_point(text)))
        try:
            return values.loads(text)
        except Refused as refusal:
            raise ValidationError(refusal.message) from None


def _with_decimal_point(text: str) -> str:
    """Takes the language's decimal separator or a point. Django's `localize` would read "1.000" as 1 or as 1000."""
    separator = get_format("DECIMAL_SEPARATOR")
    if separator != "." and AMBIGUOUS_NUMBER.fullmatch(text):
        readings = {"whole": text.strip().replace(".", ""), "fraction": text.strip().replace(".", separator)}
        raise ValidationError(_("Please write either %(whole)s or %(fraction)s.") % readings)
    return text.replace(separator, ".")


class ArgumentsForm(forms.Form):
    """Once valid, `edited` has the arguments. Those whose fields were not touched are exactly as they were."""

    def __init__(self, schema: Schema, arguments: dict[str, Any], data: Any = None, **options: Any) -> None:
        super().__init__(data, **options)
        self.arguments, self.edited = arguments, dict(arguments)
        unknown = dict.fromkeys(arguments, Schema.of({}))
        self.parameters = [
            Parameter(name, each, name in schema.required, arguments.get(name, each.keywords.get("default", OMITTED)))
            for name, each in (schema.properties | unknown | schema.properties).items()
        ]
        self.fields = {parameter.key: parameter.field() for parameter in self.parameters}

    def clean(self) -> None:
        for parameter in self.parameters:
            text = NEWLINE.sub("\n", self.cleaned_data.get(parameter.key, parameter.text))
            if text == parameter.text or parameter.key not in self.data:
                continue
            try:
                self.edited[parameter.name] = parameter.parse(text)
            except ValidationError as error:
                self.add_error(parameter.key, error)
        self.edited = {name: value for name, value in self.edited.items() if value is not OMITTED}

    @property
    def is_changed(self) -> bool:
        """Whether any field differs from what it held at first, once both are parsed."""
        return not (self.is_valid() and values.same(self.edited, self.arguments))

    def add_refusal(self, refusal: Refused) -> None:
        keys = {parameter.name: parameter.key for parameter in self.parameters}
        for name, problems in (refusal.fields or {"": [refusal.message]}).items():
            self.add_error(keys.get(name), ValidationError(problems))

"""The form of a case, for someone who writes no code."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from agentenkit.contrib.evals import functions
from agentenkit.contrib.evals.admin import value_text
from agentenkit.contrib.evals.jsonl import DECODER, parse
from agentenkit.contrib.evals.spec import NAME_CHARS, CaseSpec

# Django limits the fields and bytes of a request. Rows past these limits are kept, and not shown.
MAX_ROWS, MAX_CHARS = 40, 100_000
VALUES_HELP = _("One a line, such as “amount: 20”.")
Data = dict[str, Any]


class TextField(forms.CharField):
    """Holds any value, which `show` turns into text and `read` turns back."""

    def __init__(self, label: Any, help_text: Any = "", *, required: bool = False, rows: int = 2) -> None:
        widget = forms.Textarea({"rows": rows, "dir": "auto"})
        super().__init__(label=label, help_text=help_text, required=required, widget=widget, strip=False)

    def to_python(self, value: Any) -> str:
        return re.sub(r"\r\n?", "\n", value or "")

    def validate(self, value: str) -> None:
        super().validate(value.strip())

    def show(self, value: Any) -> str:
        return value or ""

    def read(self, text: str) -> Any:
        return text

    def clean(self, value: Any) -> Any:
        return self.read(super().clean(value))


class LinesField(TextField):
    def show(self, value: Any) -> str:
        return "\n".join(value or ())

    def read(self, text: str) -> Any:
        return [line.strip() for line in text.split("\n") if line.strip()]


class ValuesField(TextField):
    def show(self, value: Any) -> str:
        return value_text.show(value or {})

    def read(self, text: str) -> Any:
        return value_text.read(text)


class PartForm(forms.Form):
    """Edits some keys of a dict. What was not touched stays exactly as it was."""

    def __init__(self, data: Any = None, initial: Data | None = None, **kwargs: Any) -> None:
        self.stored = initial or {}
        super().__init__(data, initial=self.shown(self.stored), label_suffix="", **kwargs)

    def shown(self, stored: Data) -> Data:
        texts = {name: each for name, each in self.base_fields.items() if isinstance(each, TextField)}
        return stored | {name: field.show(stored.get(name)) for name, field in texts.items()}

    def changes(self) -> Data:
        def differs(name: str) -> bool:
            field = self.fields[name]
            if isinstance(field, TextField):
                return field.to_python(self[name].initial) != field.to_python(self[name].data)
            return name in self.changed_data or name not in self.stored

        return {name: self.cleaned_data[name] for name in self.fields if name != "DELETE" and differs(name)}

    def value(self) -> Data:
        return self.stored | self.changes()


def tool_field() -> forms.CharField:
    return forms.CharField(label=_("Tool"), max_length=100, widget=forms.TextInput({"list": "ak-tools"}))


class MainForm(PartForm):
    name = forms.CharField(label=_("Name"), max_length=NAME_CHARS, widget=forms.TextInput({"dir": "auto"}))
    prompt = TextField(_("The user's message"), required=True, rows=3)


class ContextForm(PartForm):
    state = ValuesField(_("The agent's state before the message"), VALUES_HELP)
    subject = forms.CharField(
        label=_("Subject"),
        help_text=_("What the conversation is about, such as “shop.order:7”."),
        max_length=255,
        required=False,
    )


class ExpectForm(PartForm):
    contains = LinesField(_("The answer must contain"), _("One text a line."))
    not_contains = LinesField(_("The answer must not contain"), _("One text a line."))
    judge = LinesField(_("A model judges whether the answer…"), _("One sentence a line, such as “Is polite”."))
    output = ValuesField(_("Fields of the output"), VALUES_HELP)
    functions = forms.MultipleChoiceField(
        label=_("Checks that your developers wrote"), required=False, widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, *args: Any, has_output: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # One that the code no longer has stays ticked, so that it is not dropped unnoticed.
        names = sorted({*functions.registered(), *self.stored.get("functions", ())})
        self.fields["functions"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]
        if not names:
            del self.fields["functions"]
        if not (has_output or self.stored.get("output")):
            del self.fields["output"]


class CallForm(PartForm):
    kind = forms.ChoiceField(
        label=_("The agent"), choices=[("calls", _("must call")), ("no_calls", _("must not call"))], initial="calls"
    )
    name = tool_field()
    arguments = ValuesField(_("With these arguments"))


class ResultForm(PartForm):
    name = tool_field()
    arguments = ValuesField(_("When called with"))
    result = TextField(_("Result"))
    kind = forms.ChoiceField(
        label=_("The result is"),
        choices=[("text", _("text")), ("values", _("named values")), ("json", "JSON")],
        initial="text",
    )
    status = forms.ChoiceField(
        label=_("Outcome"),
        choices=[("done", _("Done")), ("failed", _("Failed")), ("rejected", _("Rejected"))],
        initial="done",
    )

    def shown(self, stored: Data) -> Data:
        result = stored.get("result") if stored else ""
        if isinstance(result, str):
            kind, text = "text", result
        elif result and isinstance(result, dict) and not any(isinstance(each, dict | list) for each in result.values()):
            kind, text = "values", value_text.show(result)
        else:
            kind, text = "json", json.dumps(result, ensure_ascii=False, indent=1)
        return super().shown(stored | {"result": text}) | {"kind": kind}

    def clean(self) -> None:
        data = self.cleaned_data
        readers: dict[str, Callable[[str], Any]] = {"values": value_text.read, "json": DECODER.decode}
        try:
            data["result"] = readers.get(data.get("kind", ""), str)(data.get("result", ""))
        except ValidationError as error:
            self.add_error("result", error)
        except (ValueError, RecursionError) as error:
            self.add_error("result", _("That is not valid JSON: %s") % error)

    def value(self) -> Data:
        changes = self.changes()
        del changes["kind"]
        if "kind" in self.changed_data or not self.stored:
            changes["result"] = self.cleaned_data["result"]
        if changes.get("arguments") == {}:
            changes["arguments"] = None
        return self.stored | changes


class TurnForm(PartForm):
    role = forms.ChoiceField(
        label=_("From"), choices=[("user", _("User")), ("assistant", _("Assistant"))], initial="user"
    )
    text = TextField(_("Text"))

    def clean(self) -> None:
        if not (self.cleaned_data.get("text", "").strip() or self.stored.get("tools")):
            self.add_error("text", self.fields["text"].error_messages["required"])
        if self.cleaned_data.get("role") == "user" and self.stored.get("tools"):
            self.add_error("role", _("Only the assistant calls tools."))


class Rows:
    """A formset over a list, with one empty row. The last rows that fit in a request are shown."""

    def __init__(self, form: type[PartForm], prefix: str, stored: Sequence[Data], data: Any) -> None:
        self.stored, room = stored, MAX_CHARS
        self.places: list[int] = []
        for place in reversed(range(len(stored))):
            size = len(json.dumps(stored[place]))
            if size <= room and len(self.places) < MAX_ROWS:
                self.places.insert(0, place)
                room -= size
        self.left_out = len(stored) - len(self.places)
        formset = forms.formset_factory(form, can_delete=True, can_delete_extra=False)
        self.formset = formset(data, prefix=prefix, initial=[stored[place] for place in self.places])

    def is_valid(self) -> bool:
        return self.formset.is_valid() and self.formset.initial_form_count() == len(self.places)

    def value(self) -> list[Data]:
        rows = dict(enumerate(self.stored))
        for place, form in zip(self.places, self.formset.initial_forms, strict=True):
            if form in self.formset.deleted_forms:
                del rows[place]
            else:
                rows[place] = form.value()
        return [*rows.values(), *(form.value() for form in self.formset.extra_forms if form.has_changed())]


class CaseForms:
    def __init__(self, spec: CaseSpec | None, data: Any, *, has_output: bool) -> None:
        stored = spec.dump() if spec else {}
        expect = stored.get("expect", {}) | {"judge": spec.expect.judge if spec else []}
        calls = [
            {"kind": kind, "name": call.name, "arguments": call.arguments}
            for kind in ("calls", "no_calls")
            for call in (getattr(spec.expect, kind) if spec else ())
        ]
        self.main = MainForm(data, initial=stored)
        self.context = ContextForm(data, initial=stored)
        self.expect = ExpectForm(data, initial=expect, has_output=has_output)
        self.calls = Rows(CallForm, "calls", calls, data)
        self.tools = Rows(ResultForm, "tools", stored.get("tools", []), data)
        self.history = Rows(TurnForm, "history", stored.get("history", []), data)

    def is_valid(self) -> bool:
        return all(part.is_valid() for part in vars(self).values())

    def spec(self) -> CaseSpec:
        """Raises `Refused`."""
        expect: Data = self.expect.value() | {"calls": [], "no_calls": []}
        for call in self.calls.value():
            expect[call["kind"]].append({"name": call["name"], "arguments": call.get("arguments", {})})
        lists = {"expect": expect, "tools": self.tools.value(), "history": self.history.value()}
        return parse(self.main.value() | self.context.changes() | lists)

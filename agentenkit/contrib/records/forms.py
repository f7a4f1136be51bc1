"""Binds a model's JSON to a `ModelForm` that was made for a browser, and words its errors without leaks."""

from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import UniqueConstraint
from django.db.models.query import EmptyQuerySet
from django.utils.translation import gettext as _

from agentenkit import ToolError
from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import Column
from agentenkit.contrib.records.table import Table
from agentenkit.db.querysets import distinct_rows

UNIQUE_CODES = ("unique", "unique_together", "unique_for_date")


def unexplained() -> str:
    """In place of a message that could reveal a field or a row that the run may not see."""
    return _("This cannot be saved with these values.")


class AnyErrorForm(forms.ModelForm):  # type: ignore[type-arg]
    def add_error(self, field: str | None, error: Any) -> None:
        """Django raises ValueError if a model's `clean` names a field that the form lacks."""
        if field is None and hasattr(error, "error_dict"):
            for name, errors in error.error_dict.items():
                known = name in self.fields or name == NON_FIELD_ERRORS
                super().add_error(name if known else None, errors if known else unexplained())
        else:
            super().add_error(field, error)


def set_bases(form: Any, *bases: type) -> None:
    """Mix classes into an instance. A subclass made beforehand would lose what was set on `base_fields`."""
    form.__class__ = type(type(form).__name__, bases, {})


def valid_form(table: Table, obj: Any, given: dict[str, Any]) -> "forms.ModelForm[Any]":
    """A form for `obj`, or for a new record if that is None. Raises `ToolError` with what is wrong."""
    access, ctx = table.access, table.ctx
    # A form's `__init__` may read the data, to narrow one field's choices by another's value.
    form = access.get_form(ctx, obj)(dict(given), instance=access.get_new(ctx) if obj is None else obj)
    set_bases(form, type(form), AnyErrorForm)
    data = form.data = {}
    _check_writable(table, obj, form, given)
    for name in list(form.fields):
        if name in given:
            data[name] = _bind(table, form, name, given[name])
        else:
            _keep(form, name, table.own_fields.get(name))
    if form.is_valid() and obj is None:
        _validate_unique(form)
    if form.errors:
        problems = [
            _word(table, form, name, error) for name, errors in form.errors.as_data().items() for error in errors
        ]
        where = "" if obj is None else f" (id {values.dumps(values.as_json(obj.pk))})"
        raise ToolError(f"{_('Nothing was saved.')}{where} {' '.join(dict.fromkeys(problems))}")
    return form


def keep_hidden_relations(table: Table, form: "forms.ModelForm[Any]") -> None:
    """Saving a many-to-many field replaces its rows, so add those that the run cannot see."""
    for field in table.model._meta.many_to_many:
        visible = table.access.get_related_queryset(table.ctx, field) if field.name in form.data else None
        if visible is not None:
            hidden = getattr(form.instance, field.name).exclude(pk__in=distinct_rows(visible).values("pk"))
            form.cleaned_data[field.name] = [*form.cleaned_data[field.name], *hidden]


def _check_writable(table: Table, obj: Any, form: "forms.ModelForm[Any]", given: dict[str, Any]) -> None:
    # Saving an instance under another key would make a copy of it.
    keys = [] if obj is None else [key.name for key in table.model._meta.pk_fields]
    names = [
        name
        for name in table.access.get_writable(table.ctx, obj)
        if name in form.fields and name not in keys
        if not (form.fields[name].disabled or isinstance(form.fields[name], forms.FileField))
    ]
    if wrong := [name for name in given if name not in names]:
        raise ToolError(f"{wrong[0]!r} cannot be written. These can: {', '.join(names) or 'none'}.")


def _keep(form: "forms.ModelForm[Any]", name: str, model_field: Any) -> None:
    """Keep the present value exactly. Cleaning it would strip white space and microseconds, or refuse a hidden row."""
    field, instance = form.fields[name], form.instance
    field.disabled = True
    if model_field is None:
        return
    if instance._state.adding:
        unset = (None, "", model_field.default)
        if model_field.many_to_many or getattr(instance, model_field.attname) in unset:
            # As on a form without an instance, the field's own `initial` applies.
            if form.initial.get(name) in (*unset, []):
                form.initial.pop(name, None)
            return
    value = getattr(instance, name).all() if model_field.many_to_many else getattr(instance, name)
    vars(field)["clean"] = lambda *ignored: value


def _bind(table: Table, form: "forms.ModelForm[Any]", name: str, value: Any) -> Any:
    """Prepare a field to take one JSON value, and return that value."""
    field: Any = form.fields[name]
    if isinstance(field, forms.SplitDateTimeField):
        field = form.fields[name] = forms.DateTimeField(
            label=field.label, required=field.required, validators=field.validators
        )
    # This widget passes the value on as it is.
    field.widget, field.localize, field.show_hidden_initial = forms.TextInput(), False, False
    if isinstance(field, forms.ModelChoiceField) and field.queryset is not None:
        field.queryset = table.access.get_choices(table.ctx, name, field.queryset)
    if isinstance(field, forms.JSONField):
        return values.dumps(value)
    column = Column.of_field(table.own_fields[name]) if name in table.own_fields else None
    if isinstance(field, forms.BooleanField) and not (value is None and isinstance(field, forms.NullBooleanField)):
        return values.parse_boolean(name, value)
    if value is None or value == "" or (column and column.kind == "data"):
        return value
    many = isinstance(field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField)
    items = value if many and isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise ToolError(f"{name} needs {'a list of plain values' if many else 'one plain value'}.")
    if column and (column.choices or column.field.is_relation) and not isinstance(field, forms.CharField):
        items = [values.parse(column, item) for item in items]
    # As a browser would send them, since not every field takes a number.
    return [str(item) for item in items] if many else str(items[0])


def _validate_unique(form: "forms.ModelForm[Any]") -> None:
    """The form skips a constraint that includes a field outside it, such as the tenant."""
    instance = form.instance
    try:
        instance.validate_unique()
        for constraint in instance._meta.constraints:
            if isinstance(constraint, UniqueConstraint):
                constraint.validate(type(instance), instance)
    except ValidationError:
        form.add_error(None, unexplained())


def _word(table: Table, form: "forms.ModelForm[Any]", name: str, error: ValidationError) -> str:
    message = " ".join(error.messages)
    if error.code in UNIQUE_CODES:
        unique = (error.params or {}).get("unique_check", ())
        same = {each: getattr(form.instance, each) for each in unique}
        if not (same and all(map(table.is_open, same)) and table.access.rows(table.ctx).filter(**same).exists()):
            message = unexplained()
    elif name != NON_FIELD_ERRORS and name not in form.data and error.code != "required":
        # The error of a foreign key quotes its value, which may be a hidden row's.
        if not table.is_open(name) or isinstance(form.fields.get(name), forms.ModelChoiceField):
            return unexplained()
    elif error.code == "invalid_choice":
        message += _choices(form.fields.get(name))
    return message if name == NON_FIELD_ERRORS else f"{name}: {message}"


def _choices(field: Any) -> str:
    if isinstance(field, forms.ModelChoiceField):
        if field.queryset is None or isinstance(field.queryset, EmptyQuerySet):
            return " This user has none to choose from."
        return f" Give the id of a {field.queryset.model._meta.label_lower} that find_records returns."
    listed = [str(value) for value, _label in getattr(field, "choices", ())][: values.MAX_LISTED]
    return f" Choose from: {', '.join(filter(None, listed))}." if listed else ""

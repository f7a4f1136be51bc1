"""Adding and changing records. The preview and the tool make the same checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import DataError, IntegrityError, transaction
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from agentenkit import Preview, ToolError
from agentenkit.contrib.records import previews, values
from agentenkit.contrib.records.forms import keep_hidden_relations, unexplained, valid_form
from agentenkit.contrib.records.table import Table


def preview_add(table: Table, given: dict[str, Any]) -> Preview:
    form = valid_form(table, None, given)
    rows = [(previews.label(table, name), None, _after(table, form, name)) for name in given]
    return Preview(_("Add %s") % table.model._meta.verbose_name, rows)


def add(table: Table, given: dict[str, Any]) -> dict[str, Any]:
    with _refusing():
        obj = _save(table, valid_form(table, None, given), change=False)
        _check_still_visible(table, [obj])
    return {"id": values.as_json(obj.pk)}


def preview_change(table: Table, objects: list[Any], given: dict[str, Any]) -> Preview:
    rows, changed = [], []
    for obj in objects:
        form = valid_form(table, copy(obj), given)
        changed.append(form.instance)
        record = f"{capfirst(table.access.get_label(table.ctx, obj))}: " if len(objects) > 1 else ""
        rows += [
            (f"{record}{previews.label(table, name)}", previews.stored(table, obj, name), _after(table, form, name))
            for name in given
        ]
    _rehearse(table, changed, given)
    return previews.about(table, objects, _("Change %s"), rows)


def change(table: Table, objects: list[Any], given: dict[str, Any]) -> dict[str, Any]:
    with _refusing():
        for obj in objects:
            # Saving one record may have changed another, as in a tree or an ordered list.
            if len(objects) > 1:
                obj.refresh_from_db()
            form = valid_form(table, obj, _without_hidden_keys(table, obj, given))
            keep_hidden_relations(table, form)
            _save(table, form, change=True)
        _check_still_visible(table, objects)
    return {"changed": len(objects), "ids": [values.as_json(obj.pk) for obj in objects]}


def _without_hidden_keys(table: Table, obj: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A foreign key to a hidden row reads as null, so the card showed no change in setting it to null."""
    cleared = [
        field for field in table.model._meta.fields if field.is_relation and given.get(field.name, 0) in (None, "")
    ]
    linked = [field.name for field in cleared if field.value_from_object(obj) is not None]
    hidden = [name for name in linked if previews.stored(table, obj, name) is None]
    return {name: value for name, value in given.items() if name not in hidden}


def _save(table: Table, form: "forms.ModelForm[Any]", *, change: bool) -> Any:
    obj = table.access.save(table.ctx, form, change) or form.instance
    table.access.log(table.ctx, "change" if change else "add", obj, form)
    return obj


def _after(table: Table, form: "forms.ModelForm[Any]", name: str) -> Any:
    field = table.own_fields.get(name)
    value = getattr(form.instance, name) if field and not field.many_to_many else form.cleaned_data.get(name)
    return previews.shown(table, field, value) if field else value


@contextmanager
def _refusing() -> Iterator[None]:
    """The database's own message may quote a hidden row."""
    try:
        with transaction.atomic():
            yield
    except (IntegrityError, DataError, ValidationError):
        raise ToolError(f"{_('Nothing was saved.')} {unexplained()}") from None


def _check_still_visible(table: Table, objects: list[Any]) -> None:
    if not table.access.may_leave_queryset and len(table.visible(objects)) < len(objects):
        raise ToolError(_("Nothing was saved, since the record would then be outside those that this user can reach."))


def _rehearse(table: Table, changed: list[Any], given: dict[str, Any]) -> None:
    """Find out before anyone is asked what only the database can tell. `update` calls no `save` and sends no signal."""
    names = [field.attname for field in table.model._meta.concrete_fields if field.name in given]
    try:
        with transaction.atomic():
            for obj in changed if names else ():
                table.model._base_manager.filter(pk=obj.pk).update(**{name: getattr(obj, name) for name in names})
            _check_still_visible(table, changed)
            transaction.set_rollback(True)
    except IntegrityError as error:
        # Any other constraint may yet be met by what the model's own `save` sets.
        if getattr(error.__cause__, "sqlstate", "") == "23505" or str(error).startswith("UNIQUE"):
            raise ToolError(f"{_('Nothing was saved.')} {unexplained()}") from None

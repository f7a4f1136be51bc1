"""The titles, labels and values of a write's preview."""

from collections.abc import Sequence
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _

from agentenkit import Preview
from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import Column
from agentenkit.contrib.records.table import Table
from agentenkit.db.querysets import distinct_rows


def about(table: Table, objects: list[Any], title: str, rows: Sequence[Any]) -> Preview:
    """`title` has a %s for the record's label, or for their number."""
    if len(objects) > 1:
        return Preview(title % counted(objects), rows)
    access, ctx = table.access, table.ctx
    return Preview(title % access.get_label(ctx, objects[0]), rows, url=access.get_url(ctx, objects[0]))


def counted(objects: list[Any]) -> str:
    options = objects[0]._meta
    return f"{len(objects)} {options.verbose_name if len(objects) == 1 else options.verbose_name_plural}"


def label(table: Table, name: str) -> str:
    field = table.own_fields.get(name)
    return str(capfirst(field.verbose_name if field else name.replace("_", " ")))


def stored(table: Table, obj: Any, name: str) -> Any:
    """A field's present value, as far as the run may read it."""
    if not (field := table.own_fields.get(name)):
        return None
    if not table.is_readable(obj, name):
        return _("(hidden)")
    if not field.is_relation:
        return shown(table, field, getattr(obj, name))
    visible = table.access.get_related_queryset(table.ctx, field)
    rows = field.related_model._base_manager.all() if visible is None else distinct_rows(visible)
    if field.many_to_many:
        return shown(table, field, rows.filter(pk__in=getattr(obj, name).values("pk")))
    key = getattr(obj, field.attname)
    return None if key is None else shown(table, field, rows.filter(**{field.target_field.attname: key}).first())


def shown(table: Table, field: Any, value: Any) -> Any:
    if value is None:
        return None
    if field.many_to_many:
        return [table.access.get_related_label(table.ctx, obj) for obj in sorted(value, key=lambda obj: obj.pk)]
    if field.is_relation:
        return table.access.get_related_label(table.ctx, value)
    column = Column.of_field(field)
    if column.choices or column.kind == "data":
        return values.as_text(column, value)
    # The core formats the rest, and compares a time with its seconds.
    return values.normalized(column, value)

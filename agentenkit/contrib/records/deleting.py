"""Deleting records, and what goes with them."""

from collections import defaultdict
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Model
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from agentenkit import Preview, ToolError
from agentenkit.contrib.records import previews, values
from agentenkit.contrib.records.table import Table
from agentenkit.db.querysets import deleted_with

MAX_NAMED = 20


def preview_delete(table: Table, objects: list[Any]) -> Preview:
    deleted, unlinked = _cascade(table, objects)
    rows: list[tuple[Any, Any, Any]] = []
    if len(objects) == 1:
        names = [name for name in table.names if name in table.own_fields and name != "id"]
        stored = {name: previews.stored(table, objects[0], name) for name in names}
        rows += [
            (previews.label(table, name), value, None) for name, value in stored.items() if value not in (None, "", [])
        ]
    else:
        kind = capfirst(table.model._meta.verbose_name)
        rows += [(kind, table.access.get_label(table.ctx, obj), None) for obj in objects]
    rows += [(_("Also deleted"), _listed(table, group), None) for group in deleted]
    rows += [(_("Kept, but unlinked"), None, _listed(table, group)) for group in unlinked]
    return previews.about(table, objects, _("Delete %s"), rows)


def delete(table: Table, objects: list[Any]) -> dict[str, Any]:
    _cascade(table, objects)
    ids = [values.as_json(obj.pk) for obj in objects]
    try:
        with transaction.atomic():
            for obj in objects:
                table.access.log(table.ctx, "delete", obj)
                table.access.delete(table.ctx, obj)
    except IntegrityError:
        raise _depended_on() from None
    return {"deleted": len(ids), "ids": ids}


def _depended_on() -> ToolError:
    """One message for rows that are protected and for rows that are hidden, and it names neither."""
    return ToolError(_("Nothing was deleted, since other records depend on this."))


def _cascade(table: Table, objects: list[Any]) -> tuple[list[list[Any]], list[list[Any]]]:
    """The other rows that would be deleted, and those that would be unlinked, in a list for each model."""
    deleted, updated, protected = deleted_with(objects)
    groups, unlinked = _by_model(set(deleted) - set(objects)), _by_model(set(updated) - set(deleted))
    allowed = table.access.allows_cascade(table.ctx, objects)
    if protected or allowed is False or (not allowed and any(_has_hidden(table, each) for each in groups + unlinked)):
        raise _depended_on()
    for group in () if allowed else groups:
        peer = table.access.peer(type(group[0]))
        if peer and not all(peer.has_permission(table.ctx, "delete", obj) for obj in group):
            message = _("Nothing was deleted. It would also delete %s, which this user may not do.")
            raise ToolError(message % previews.counted(group))
    return groups, unlinked


def _by_model(rows: set[Model]) -> list[list[Any]]:
    """Without the links of many-to-many fields."""
    groups = defaultdict(list)
    for row in rows:
        if not row._meta.auto_created:
            groups[row._meta.label].append(row)
    return [sorted(groups[label], key=lambda row: row.pk) for label in sorted(groups)]


def _has_hidden(table: Table, group: list[Any]) -> bool:
    peer = table.access.peer(type(group[0]))
    return peer is not None and len(Table(peer, table.ctx).visible(group)) < len(group)


def _listed(table: Table, group: list[Any]) -> str:
    """Rows are only counted if any is hidden, or their model has no `ModelAccess`."""
    if not (peer := table.access.peer(type(group[0]))) or _has_hidden(table, group):
        return previews.counted(group)
    labels = [peer.get_label(table.ctx, obj) for obj in group[:MAX_NAMED]] + ["…"] * (len(group) > MAX_NAMED)
    return f"{previews.counted(group)}: {', '.join(labels)}"

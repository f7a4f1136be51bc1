"""Which fields the admin shows one person: in the list for every row, and on the page of each record."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib.admin import ModelAdmin
from django.contrib.admin.utils import flatten_fieldsets
from django.contrib.auth.forms import ReadOnlyPasswordHashWidget
from django.db.models import Q

from agentenkit import RunContext
from agentenkit.contrib.records.admin_site.inspection import for_any_record, label_field
from agentenkit.contrib.records.columns import PathError, follow

if TYPE_CHECKING:
    from agentenkit.contrib.records.admin_site.access import AdminAccess


def is_masked(field: forms.Field | None) -> bool:
    return field is not None and isinstance(field.widget, forms.PasswordInput | ReadOnlyPasswordHashWidget)


class Layout:
    def __init__(self, access: "AdminAccess", ctx: RunContext) -> None:
        self.access, self.admin = access, access.model_admin
        self.request = access.get_request(ctx)
        self._request_for = partial(access.request_for, ctx)
        # The names that stand for a relation's label, with that relation.
        self.labels: dict[str, str] = {}
        self.messages: list[str] = []

    @cached_property
    def fields(self) -> dict[str, Q | None]:
        """Each readable field, with the only rows in which it is shown, or None for all."""
        listed = dict.fromkeys(self._readable(self.admin.get_list_display(self.request)))
        return listed | {name: rows for name, rows in self._on_pages().items() if name not in listed}

    def _on_pages(self) -> dict[str, Q | None]:
        if not self.access.can_drive("change"):
            return {}
        if (names := for_any_record(self._on_page)) is not None:
            return dict.fromkeys(names)
        limit = self.access.max_checked_rows
        records = list(self.admin.get_queryset(self.request)[: limit + 1])
        if len(records) > limit:
            return {}
        same = for_any_record(self._in_fieldsets)
        keys = defaultdict(list)
        for record in filter(self._can_open, records):
            for name in self._in_fieldsets(record) if same is None else same:
                keys[name].append(record.pk)
        return {name: Q(pk__in=each) for name, each in keys.items()}

    def _on_page(self, obj: Any) -> list[str]:
        return self._in_fieldsets(obj) if self._can_open(obj) else []

    def _can_open(self, obj: Any) -> bool:
        request = self._request_for(obj)
        return self.access.finds(request, obj) and self.admin.has_view_or_change_permission(request, obj)

    def _in_fieldsets(self, obj: Any) -> list[str]:
        request = self._request_for(obj)
        names = flatten_fieldsets(self.admin.get_fieldsets(request, obj))
        excluded = {*(self.admin.get_exclude(request, obj) or ())}
        excluded -= {*self.admin.get_readonly_fields(request, obj)}
        form = self.admin.get_form(request, obj, change=True, fields=names)
        masked = {name for name, field in form.base_fields.items() if is_masked(field)}
        return self._readable(name for name in names if name not in excluded | masked)

    def _readable(self, names: Iterable[Any]) -> list[str]:
        """A method's column is left out: it may show only a part of the field that it is sorted by."""
        model, found = self.access.model, []
        for name in names:
            try:
                steps = follow(model, label_field(model) if name == "__str__" else str(name))
            except PathError:
                continue
            # The admin never shows a reverse foreign key, so such a name is a method's.
            if any(step.one_to_many or self.access.is_secret(step) for step in steps):
                continue
            path, related = "__".join(step.name for step in steps), steps[-1].related_model
            found.append(path)
            # The admin shows a related record by its `str()`, but a column such as "queue_id" by its key.
            label = related and str(name).endswith(steps[-1].name) and label_field(related)
            if label and not self.access.is_secret(related._meta.get_field(label)):
                found.append(f"{path}__{label}")
                self.labels[found[-1]] = path
        return found


def overrides(admin: "ModelAdmin[Any]", method: str) -> bool:
    return getattr(type(admin), method) is not getattr(ModelAdmin, method)

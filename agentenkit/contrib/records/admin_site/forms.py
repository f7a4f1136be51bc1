"""The admin's form, validated together with its inlines as they are."""

from collections import Counter
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _


class AdminForm(forms.ModelForm):  # type: ignore[type-arg]
    """Goes before the admin's own form class. `AdminAccess.get_form` sets the attributes."""

    model_admin: Any
    admin_request: Any
    may_activate: bool

    def full_clean(self) -> None:
        request, change = self.admin_request, not self.instance._state.adding
        for name, value in self.data.items():
            request.POST.setlist(name, [str(each) for each in (value if isinstance(value, list) else [value])])
        was_inactive = not getattr(self.instance, "is_active", True)
        super().full_clean()
        if not self.may_activate and was_inactive and self.instance.is_active:
            self.add_error(None, _("The assistant may not reactivate an account."))
        if self.errors:
            return
        self.admin_formsets = []
        prefixes: Counter[str] = Counter()
        for cls, inline in self.model_admin.get_formsets_with_inlines(request, *[self.instance] * change):
            prefixes[prefix := cls.get_default_prefix()] += 1
            prefix = prefix if prefix and prefixes[prefix] == 1 else f"{prefix}-{prefixes[prefix]}"
            formset = _unchanged(cls, self.model_admin.get_formset_kwargs(request, self.instance, inline, prefix))
            self.admin_formsets.append(formset)
            # The admin does not validate the rows of an inline that the person may only view.
            editable = inline.has_change_permission(request, self.instance if change else None) or not change
            if formset.non_form_errors() or (editable and any(formset.errors)):
                problem = _("Its %s need attention on its page in the admin.") % inline.verbose_name_plural
                self.add_error(None, ValidationError([problem, *formset.non_form_errors()]))


def _unchanged(cls: Any, options: dict[str, Any]) -> Any:
    """A formset as if it were submitted untouched."""
    shown = cls(**options | {"data": None, "files": None})
    rows = shown.initial_forms
    data = {
        shown.add_prefix("TOTAL_FORMS"): max(len(rows), shown.min_num),
        shown.add_prefix("INITIAL_FORMS"): len(rows),
        **{row.add_prefix(shown.model._meta.pk.name): row.instance.pk for row in rows},
    }
    formset = cls(**options | {"data": data, "files": {}})
    for row in formset.forms:
        for field in row.fields.values():
            field.disabled = True
    return formset

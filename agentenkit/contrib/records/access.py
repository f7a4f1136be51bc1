"""What an agent may read and write of one model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from django import forms
from django.contrib.auth import get_permission_codename
from django.core.exceptions import ImproperlyConfigured
from django.db.models import CharField, Model, Q, QuerySet

from agentenkit import RunContext
from agentenkit.contrib.records.columns import PathError, follow
from agentenkit.contrib.records.table import Table
from agentenkit.db.querysets import distinct_rows

Action = Literal["view", "add", "change", "delete"]
WRITES: tuple[Action, ...] = ("add", "change", "delete")
LABEL_CHARS = 80


class ModelAccess:
    """One instance serves every user and thread, so keep nothing about a run on it."""

    model: type[Model]
    fields: Sequence[str] = ()
    writable: Sequence[str] = ()
    allow: Sequence[str] = ()
    approval: Any = True
    description = ""
    form: "type[forms.ModelForm[Any]]" = forms.ModelForm
    # Whether a record may be outside `get_queryset` after it was added or changed.
    may_leave_queryset = False
    max_rows = 200
    max_export_rows = 100_000
    # In seconds, for each query.
    timeout: float = 10
    # Every ModelAccess of the same `Records`, by its concrete model. `Records` sets it.
    peers: Mapping[type[Model] | None, "ModelAccess"] = {}

    @property
    def label(self) -> str:
        return self.model._meta.label_lower

    def get_queryset(self, ctx: RunContext) -> QuerySet[Any]:
        """The rows that exist for this run."""
        raise NotImplementedError

    def has_permission(self, ctx: RunContext, action: Action, obj: Any = None) -> bool:
        """Asked without `obj` for the model, and then with each record that is changed or deleted."""
        options = self.model._meta
        permission = f"{options.app_label}.{get_permission_codename(action, options)}"
        return action == "view" or (ctx.user is not None and ctx.user.has_perm(permission))

    def get_fields(self, ctx: RunContext) -> Sequence[str]:
        return self.fields

    def get_field_filter(self, ctx: RunContext, name: str) -> Q | None:
        """The rows in which a field may be read, or None for all. In other rows it is null, also to a filter."""
        return None

    def get_related_queryset(self, ctx: RunContext, field: Any) -> QuerySet[Any] | None:
        """The rows that a relation may lead to. With None, declared fields are read from any, and none can be set."""
        peer = self.peer(field.related_model)
        return peer.rows(ctx) if peer else None

    def can_filter(self, ctx: RunContext, name: str, op: str, value: Any) -> bool:
        return True

    def is_on_card(self, ctx: RunContext, name: str) -> bool:
        """Whether the table of a find shows a field. The model and the download get it either way."""
        return True

    def search(self, ctx: RunContext, queryset: QuerySet[Any], text: str) -> QuerySet[Any]:
        """By default each word must be in one of the declared text fields."""
        return queryset.filter(Table(self, ctx).search_condition(text))

    def get_url(self, ctx: RunContext, obj: Any) -> str:
        return str(obj.get_absolute_url()) if hasattr(obj, "get_absolute_url") else ""

    def get_label(self, ctx: RunContext, obj: Any) -> str:
        """What a card calls a record. Not `str(obj)`, which may hold fields that are not declared."""
        texts = {each.name for each in self.model._meta.fields if isinstance(each, CharField) and not each.choices}
        names = (name for name in self.get_fields(ctx) if name in texts and self.get_field_filter(ctx, name) is None)
        text = str(getattr(obj, next(names, ""), None) or "")[:LABEL_CHARS]
        return _by_key(obj) + (f" ({text})" if text else "")

    def get_related_label(self, ctx: RunContext, obj: Any) -> str:
        """What a preview calls the row that a relation leads to."""
        peer = self.peer(type(obj))
        return peer.get_label(ctx, obj) if peer else _by_key(obj)

    def get_approval(self, ctx: RunContext, **arguments: Any) -> Any:
        rule = inspect.getattr_static(self, "approval")
        if not (inspect.isfunction(rule) and next(iter(inspect.signature(rule).parameters), "") != "self"):
            rule = self.approval
        return rule(ctx, **arguments) if callable(rule) else rule

    def get_writable(self, ctx: RunContext, obj: Any = None) -> Sequence[str]:
        """`obj` is None for a new record, and when the model is described."""
        return self.writable

    def get_form(self, ctx: RunContext, obj: Any = None) -> "Callable[..., forms.ModelForm[Any]]":
        return forms.modelform_factory(self.model, self.form, fields=list(self.get_writable(ctx, obj)))

    def get_choices(self, ctx: RunContext, name: str, queryset: QuerySet[Any]) -> QuerySet[Any]:
        """What a relation may be set to, out of the `queryset` of its form field."""
        field = next((each for each in self.model._meta.get_fields() if each.name == name), None)
        related = self.get_related_queryset(ctx, field) if field and field.is_relation else None
        if related is None:
            return queryset if name in self.form.declared_fields else queryset.none()
        return queryset.filter(pk__in=distinct_rows(related).values("pk"))

    def get_new(self, ctx: RunContext) -> Any:
        """The unsaved instance that the form of a new record fills. Set its owner or tenant here."""
        return self.model()

    def save(self, ctx: RunContext, form: "forms.ModelForm[Any]", change: bool) -> Any:
        """Save a valid form, and return its instance."""
        return form.save()

    def allows_cascade(self, ctx: RunContext, objects: list[Any]) -> bool | None:
        """Whether a delete may take other rows with it. With None, the `ModelAccess` of each of those decides."""
        return None

    def delete(self, ctx: RunContext, obj: Any) -> None:
        obj.delete()

    def log(self, ctx: RunContext, action: Action, obj: Any, form: "forms.ModelForm[Any] | None" = None) -> None:
        """Called in the write's transaction: after a save, and before a delete."""

    def get_messages(self, ctx: RunContext) -> list[str]:
        """What the result of a write also tells the model."""
        return []

    def get_actions(self, ctx: RunContext) -> dict[str, str]:
        """Of an admin: the description of each action, by its name."""
        return {}

    def peer(self, model: type[Model]) -> "ModelAccess | None":
        return self.peers.get(model._meta.concrete_model)

    def allows(self, ctx: RunContext, action: Action, obj: Any = None) -> bool:
        return (action == "view" or action in self.allow) and self.has_permission(ctx, action, obj)

    def rows(self, ctx: RunContext) -> QuerySet[Any]:
        """The rows of `get_queryset`, each once, in a queryset that can be filtered."""
        return distinct_rows(self.get_queryset(ctx)) if self.allows(ctx, "view") else self.model._base_manager.none()

    def check(self) -> None:
        """Raise `ImproperlyConfigured` for a mistake in the declaration."""
        if problem := self._problem():
            raise ImproperlyConfigured(f"{type(self).__name__} {problem[0]}.\n\tHINT: {problem[1]}")

    def _problem(self) -> tuple[str, str] | None:
        def overrides(hook: str) -> bool:
            return getattr(type(self), hook) is not getattr(ModelAccess, hook)

        if not (isinstance(model := getattr(self, "model", None), type) and issubclass(model, Model)):
            return "has no model", "Write `model = Ticket`."
        if not overrides("get_queryset"):
            return "has no get_queryset", "Write `def get_queryset(self, ctx)`, and return what ctx.user may see."
        if any(isinstance(names, str) for names in (self.fields, self.writable, self.allow)):
            return "has a text as its fields, writable or allow", "Give a list of names."
        if not (self.fields or overrides("get_fields")):
            return "has no fields", 'List what may be read, as in `fields = ["title", "queue__name"]`.'
        if unknown := set(self.allow) - set(WRITES):
            return f"allows {min(unknown)!r}", f"Choose from {', '.join(WRITES)}."
        if "change" in self.allow and not (self.writable or overrides("get_writable")):
            return "allows changes but has nothing writable", 'List the fields, as in `writable = ["status"]`.'
        editable = {each.name for each in model._meta.get_fields() if each.editable} | set(self.form.declared_fields)
        if unknown := set(self.writable) - editable:
            return f"cannot write {min(unknown)!r}", f"Choose from {', '.join(sorted(editable))}."
        # A name without "__" may be an annotation, which only the queryset of a run can tell.
        for name in [name for name in self.fields if "__" in name]:
            try:
                follow(model, name)
            except PathError as error:
                return f"cannot read {name!r}", str(error)
        return None


def _by_key(obj: Model) -> str:
    key = obj.pk if isinstance(obj.pk, tuple) else [obj.pk]
    return f"{obj._meta.verbose_name} {'/'.join(map(str, key))}"

"""`Records` for the models of an admin site."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypedDict, Unpack, cast
from weakref import WeakSet

from django.apps import apps
from django.contrib.admin import AdminSite
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model
from django.utils.translation import gettext_lazy as _

from agentenkit import Preview, RunContext, tool
from agentenkit.contrib.records.access import Action, ModelAccess
from agentenkit.contrib.records.admin_site import actions, sensitive
from agentenkit.contrib.records.admin_site.access import AdminAccess, forget_layouts
from agentenkit.contrib.records.table import Table
from agentenkit.contrib.records.toolset import Records
from agentenkit.contrib.records.values import Id
from agentenkit.contrib.records.writing import Ids, announced


class AdminOptions(TypedDict, total=False):
    models: Sequence[type[Model]]
    exclude: Sequence[type[Model]]
    access: type[AdminAccess]
    approval: Any
    grant_permissions: bool


class AdminRecords(Records):
    # For the system check.
    instances: "WeakSet[AdminRecords]" = WeakSet()

    def __init__(self, site: AdminSite, **options: Unpack[AdminOptions]) -> None:
        if unknown := options.keys() - AdminOptions.__annotations__.keys():
            hint = f"Choose from {', '.join(AdminOptions.__annotations__)}."
            raise ImproperlyConfigured(f"Records.from_admin has no option {min(unknown)}.\n\tHINT: {hint}")
        super().__init__()
        # `agents.py` may be imported before `admin.py`, so the site is read on first use.
        del self.accesses
        self.site, self.models, self.exclude = site, options.get("models"), options.get("exclude", ())
        self.access_class = options.get("access", AdminAccess)
        self.options = {name: value for name, value in options.items() if name in ("approval", "grant_permissions")}
        # Not atomic, which would repeat it after a crash: an action may send mail or money.
        self._action = tool(
            self.run_admin_action,
            label=_("Run an admin action"),
            approval=lambda ctx, **arguments: self._admin(ctx, arguments["model"]).get_approval(ctx, **arguments),
            preview=self.preview_action,
            timeout=self.timeout,
        )
        self.instances.add(self)

    @cached_property
    def accesses(self) -> dict[str, ModelAccess]:  # type: ignore[override]
        found = []
        for model in apps.get_models(include_auto_created=True) if self.models is None else self.models:
            if self.site.is_registered(model) and model not in self.exclude and not sensitive.is_withheld(model):
                found.append(self.access_class(self.site.get_model_admin(model)))
                vars(found[-1]).update(self.options)
        return Records(*found).accesses

    def list_tools(self, ctx: RunContext) -> Sequence[Any]:
        forget_layouts(ctx)
        tools = super().list_tools(ctx)
        has_actions = any(each.get_actions(ctx) for each in self.accesses.values())
        return [*tools, self._action] if tools and has_actions else tools

    def get_access(self, ctx: RunContext, model: str, action: Action = "view") -> ModelAccess:
        forget_layouts(ctx)
        return super().get_access(ctx, model, action)

    def _admin(self, ctx: RunContext, model: str) -> AdminAccess:
        return cast("AdminAccess", self.get_access(ctx, model))

    def run_admin_action(self, ctx: RunContext, model: str, action: str, ids: Ids) -> dict[str, Any]:
        """Run one of a model's actions on these records. It asks for any approval itself.

        Args:
            model: One of those that find_records lists.
            action: One of the actions that find_records lists for that model.
            ids: As find_records gave them.
        """
        access = self._admin(ctx, model)
        return announced(Table(access, ctx), actions.run_action(access, ctx, action, ids))

    def preview_action(self, ctx: RunContext, model: str, action: str, ids: list[Id]) -> Preview:
        return actions.preview_action(self._admin(ctx, model), ctx, action, ids)

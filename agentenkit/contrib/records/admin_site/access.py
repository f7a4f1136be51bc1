"""A `ModelAccess` that asks a `ModelAdmin` everything."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import wraps
from html import unescape
from typing import Any, TypeVar, cast

from django import forms
from django.contrib import messages
from django.contrib.admin import ModelAdmin
from django.contrib.admin.utils import flatten_fieldsets, quote
from django.core.exceptions import PermissionDenied
from django.db import DatabaseError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.html import strip_tags
from django.utils.safestring import SafeData
from django.utils.translation import gettext as _

from agentenkit import RunContext, ToolError
from agentenkit.contrib.records.access import LABEL_CHARS, WRITES, Action, ModelAccess
from agentenkit.contrib.records.admin_site import sensitive
from agentenkit.contrib.records.admin_site.actions import offered_actions
from agentenkit.contrib.records.admin_site.forms import AdminForm
from agentenkit.contrib.records.admin_site.inspection import AnyRecord, for_any_record, has_own_rules
from agentenkit.contrib.records.admin_site.layout import Layout, is_masked, overrides
from agentenkit.contrib.records.admin_site.requests import AdminRequest
from agentenkit.contrib.records.forms import set_bases
from agentenkit.db.querysets import distinct_rows

logger = logging.getLogger(__name__)

LAYOUTS = "_admin_layouts"
Method = TypeVar("Method", bound=Callable[..., Any])
# The views whose overrides could hold rules about each action.
VIEWS: dict[Action, list[str]] = {
    "view": ["changelist_view"],
    "add": ["add_view", "changeform_view"],
    "change": ["change_view", "changeform_view"],
    "delete": ["delete_view"],
}


def or_nothing(nothing: Any) -> Callable[[Method], Method]:
    """A `ModelAdmin` that raises allows nothing, and does not take the site's other models with it."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def guarded(self: "AdminAccess", *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            except DatabaseError:
                raise
            except PermissionDenied:
                return nothing
            except Exception:
                logger.exception("The admin of %s failed, so the agent is offered less of it.", self.label)
                return nothing

        return cast("Method", guarded)

    return decorate


def forget_layouts(ctx: RunContext) -> None:
    vars(ctx).pop(LAYOUTS, None)


class AdminAccess(ModelAccess):
    allow: Sequence[str] = WRITES
    # The admin lets a change move a record out of the person's sight.
    may_leave_queryset = True
    grant_permissions = False
    # Whether overrides of the admin's views, which are never run, are known to hold no rules.
    trust_views = False
    # Where a record's page depends on the record, each is asked. With more rows, only the list's fields can be read.
    max_checked_rows = 1_000

    def __init__(self, model_admin: "ModelAdmin[Any]") -> None:
        self.model_admin, self.model = model_admin, model_admin.model

    def prepare_request(self, ctx: RunContext, request: HttpRequest) -> None:
        """Set what the site's middleware would have set, such as `request.tenant`."""

    def is_secret(self, field: Any) -> bool:
        return sensitive.is_secret(field)

    def check(self) -> None:
        """Django checks the `ModelAdmin`."""

    def can_drive(self, action: Action) -> bool:
        return self.trust_views or not any(has_own_rules(type(self.model_admin), view) for view in VIEWS[action])

    @property
    def is_read_only(self) -> bool:
        return not self.grant_permissions and sensitive.holds_grants(self.model)

    def get_request(self, ctx: RunContext, view: str = "changelist", key: Any = None, method: str = "GET") -> Any:
        request = AdminRequest(ctx.user, self.model_admin.admin_site.name, self._url(view, key) or "/", method)
        self.prepare_request(ctx, request)
        return request

    def request_for(self, ctx: RunContext, obj: Any, method: str = "GET") -> Any:
        if obj is None:
            return self.get_request(ctx, "add", method=method)
        return self.get_request(ctx, "change", "0" if type(obj) is AnyRecord else obj.pk, method)

    def _url(self, view: str, key: Any = None) -> str:
        name = f"admin:{self.model._meta.app_label}_{self.model._meta.model_name}_{view}"
        try:
            return reverse(name, args=[] if key is None else [quote(key)], current_app=self.model_admin.admin_site.name)
        except NoReverseMatch:
            return ""

    def _layout(self, ctx: RunContext) -> Layout:
        """Kept on `ctx` for the length of one call."""
        layouts: dict[AdminAccess, Layout] = vars(ctx).setdefault(LAYOUTS, {})
        if self not in layouts:
            layouts[self] = Layout(self, ctx)
        return layouts[self]

    def finds(self, request: HttpRequest, obj: Any) -> bool:
        return not overrides(self.model_admin, "get_object") or bool(self.model_admin.get_object(request, str(obj.pk)))

    @or_nothing(False)
    def has_permission(self, ctx: RunContext, action: Action, obj: Any = None) -> bool:
        admin = self.model_admin
        if not (ctx.user is not None and ctx.user.is_active and self.can_drive(action)):
            return False
        request = self.get_request(ctx) if obj is None else self.request_for(ctx, obj)
        if not (admin.admin_site.has_permission(request) and (obj is None or self.finds(request, obj))):
            return False
        if action == "view":
            return admin.has_view_or_change_permission(request, obj) and admin.get_queryset(request) is not None
        if self.is_read_only:
            return False
        if action == "add":
            # A new user would need a password.
            return not sensitive.is_user(self.model) and admin.has_add_permission(request)
        if obj is None:
            # The admin asks only about the record, and a rule may say no to `obj=None` and yes to some records.
            rule = admin.has_change_permission if action == "change" else admin.has_delete_permission
            return for_any_record(lambda any_record: bool(rule(request, any_record))) is not False
        if action == "change":
            return admin.has_change_permission(request, obj)
        return admin.has_delete_permission(request, obj) and not admin.get_deleted_objects([obj], request)[2]

    def get_queryset(self, ctx: RunContext) -> QuerySet[Any]:
        return self.model_admin.get_queryset(self.get_request(ctx))

    @or_nothing(())
    def get_fields(self, ctx: RunContext) -> Sequence[str]:
        return list(self._layout(ctx).fields)

    def get_field_filter(self, ctx: RunContext, name: str) -> Q | None:
        return self._layout(ctx).fields[name]

    def get_related_queryset(self, ctx: RunContext, field: Any) -> None:
        """The admin shows what a row points to even to someone who may not open that."""

    def can_filter(self, ctx: RunContext, name: str, op: str, value: Any) -> bool:
        layout = self._layout(ctx)
        lookup = layout.labels.get(name, name)
        return all(
            self.model_admin.lookup_allowed(each, str(value), layout.request) for each in (lookup, f"{lookup}__{op}")
        )

    def is_on_card(self, ctx: RunContext, name: str) -> bool:
        """Not a second column for the key, nor the id of a relation whose label is there."""
        return name == "id" or name not in (self.model._meta.pk.name, *self._layout(ctx).labels.values())

    def search(self, ctx: RunContext, queryset: QuerySet[Any], text: str) -> QuerySet[Any]:
        admin, request = copy(self.model_admin), self.get_request(ctx)
        request.GET["q"] = text
        names = [name for name in admin.get_search_fields(request) if not self._searches_secret(str(name))]
        if not (names or overrides(admin, "get_search_results")):
            return super().search(ctx, queryset, text)
        admin.get_search_fields = lambda request: names  # type: ignore[method-assign]
        found = admin.get_search_results(request, admin.get_queryset(request), text)[0]
        # An override may add rows that are outside the queryset, as the example in Django's manual does.
        return queryset.filter(pk__in=distinct_rows(found).order_by().values("pk"))

    def _searches_secret(self, path: str) -> bool:
        model = self.model
        for name in path.lstrip("^=@").split("__"):
            if not (field := next((each for each in model._meta.get_fields() if each.name == name), None)):
                break
            if self.is_secret(field):
                return True
            model = cast("Any", field.related_model) or model
        return False

    def get_url(self, ctx: RunContext, obj: Any) -> str:
        return self._url("change", obj.pk)

    def get_label(self, ctx: RunContext, obj: Any) -> str:
        # The list need not show `str(obj)`, but the record's page does.
        return (
            self.get_related_label(ctx, obj) if self.has_permission(ctx, "view", obj) else super().get_label(ctx, obj)
        )

    def get_related_label(self, ctx: RunContext, obj: Any) -> str:
        text = str(obj)
        secrets = [field.value_from_object(obj) for field in obj._meta.concrete_fields if self.is_secret(field)]
        reveals = any(each and str(each)[:6] in text for each in secrets)
        return f"{obj._meta.verbose_name} {obj.pk}" if reveals else text[:LABEL_CHARS]

    @or_nothing({})
    def get_actions(self, ctx: RunContext) -> dict[str, str]:
        return offered_actions(self, self.get_request(ctx)) if self.allows(ctx, "view") else {}

    def _admin_form(self, request: HttpRequest, obj: Any) -> Any:
        names = flatten_fieldsets(self.model_admin.get_fieldsets(request, obj))
        return self.model_admin.get_form(request, obj, change=obj is not None, fields=names)

    @or_nothing(())
    def get_writable(self, ctx: RunContext, obj: Any = None) -> Sequence[str]:
        def offered(record: Any) -> list[str]:
            fields = self._admin_form(self.request_for(ctx, record), record).base_fields
            return [name for name, field in fields.items() if self._is_offered(name, field)]

        if obj is not None:
            return offered(obj)
        can_add = self.allows(ctx, "add")
        # Where the form depends on the record, the form for a new one is the best description that there is.
        changed = for_any_record(offered)
        return list(dict.fromkeys([*(offered(None) if can_add or changed is None else ()), *(changed or ())]))

    def _is_offered(self, name: str, field: forms.Field | None) -> bool:
        if field is None or field.disabled or is_masked(field) or isinstance(field, forms.FileField):
            return False
        own = next((each for each in self.model._meta.get_fields() if each.name == name and each.concrete), None)
        if self.is_secret(own) if own else sensitive.SECRET_NAME.search(name):
            return False
        return self.grant_permissions or not sensitive.grants(self.model, name, field)

    def get_form(self, ctx: RunContext, obj: Any = None) -> "Callable[..., forms.ModelForm[Any]]":
        request = self.request_for(ctx, obj, "POST")

        def make(*args: Any, **kwargs: Any) -> Any:
            form = self._admin_form(request, obj)(*args, **kwargs)
            set_bases(form, AdminForm, type(form))
            form.model_admin, form.admin_request = self.model_admin, request
            form.may_activate = self.grant_permissions or not sensitive.is_user(self.model)
            return form

        return make

    def get_choices(self, ctx: RunContext, name: str, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset

    @contextmanager
    def posting(self, ctx: RunContext, request: Any) -> Iterator[Any]:
        """Keeps what the admin tells the person during a write, for `get_messages`."""
        try:
            yield request
        except PermissionDenied:
            raise ToolError(_("This user may not do that with %s.") % self.model._meta.verbose_name_plural) from None
        for each in messages.get_messages(request):
            text = unescape(strip_tags(str(each))) if isinstance(each.message, SafeData) else each.message
            self._layout(ctx).messages.append(f"{each.level_tag}: {text}")

    def get_messages(self, ctx: RunContext) -> list[str]:
        return list(dict.fromkeys(self._layout(ctx).messages))

    def save(self, ctx: RunContext, form: Any, change: bool) -> Any:
        admin = self.model_admin
        with self.posting(ctx, form.admin_request) as request:
            obj = admin.save_form(request, form, change=change)
            admin.save_model(request, obj, form, change)
            admin.save_related(request, form, form.admin_formsets, change)
        return obj

    def allows_cascade(self, ctx: RunContext, objects: list[Any]) -> bool:
        """`has_permission` has checked the permissions that it needs."""
        request = self.get_request(ctx, "delete", objects[0].pk)
        return not self.model_admin.get_deleted_objects(objects, request)[3]

    def delete(self, ctx: RunContext, obj: Any) -> None:
        with self.posting(ctx, self.get_request(ctx, "delete", obj.pk, "POST")) as request:
            self.model_admin.delete_model(request, obj)

    def log(self, ctx: RunContext, action: Action, obj: Any, form: Any = None) -> None:
        admin = self.model_admin
        if action == "delete":
            admin.log_deletions(self.get_request(ctx, "delete", obj.pk, "POST"), [obj])  # type: ignore[arg-type]
        else:
            message = admin.construct_change_message(form.admin_request, form, form.admin_formsets, action == "add")
            (admin.log_addition if action == "add" else admin.log_change)(form.admin_request, obj, message)

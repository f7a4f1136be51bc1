"""Says what `Records.from_admin` leaves out. It reads the admin's code and makes no query."""

from collections.abc import Iterator
from typing import Any, cast

from django.contrib.admin.actions import delete_selected
from django.contrib.admin.utils import flatten_fieldsets
from django.core import checks
from django.db.models import FileField

from agentenkit.contrib.records.admin_site import sensitive
from agentenkit.contrib.records.admin_site.access import VIEWS, AdminAccess
from agentenkit.contrib.records.admin_site.actions import obstacle
from agentenkit.contrib.records.admin_site.inspection import request_attributes
from agentenkit.contrib.records.admin_site.requests import OPTIONAL, AdminRequest
from agentenkit.contrib.records.admin_site.toolset import AdminRecords
from agentenkit.contrib.records.columns import PathError, follow

LEVELS = {"E": checks.ERROR, "W": checks.WARNING, "I": checks.INFO}
# An id, a message and a hint.
Problem = tuple[str, str, str]


def check_admins() -> list[checks.CheckMessage]:
    found: dict[tuple[Any, Problem], None] = {}
    for records in AdminRecords.instances:
        for model in records.models or ():
            found |= {(model, problem): None for problem in _model_problems(records, model)}
        for access in cast("dict[str, AdminAccess]", records.accesses).values():
            found |= {(access.model, problem): None for problem in _admin_problems(access)}
    return [
        checks.CheckMessage(LEVELS[code[0]], message, hint=hint, obj=model, id=f"agentenkit.{code}")
        for model, (code, message, hint) in found
    ]


def _model_problems(records: AdminRecords, model: Any) -> Iterator[Problem]:
    if not records.site.is_registered(model):
        yield "E201", "Records.from_admin names a model that is not in its site.", "Register it, or leave it out."
    elif sensitive.is_withheld(model):
        message = "Records.from_admin leaves this model out, since it holds secrets or the agents' own records."
        yield "W202", message, "Write a ModelAccess that names the fields which are safe."


def _admin_problems(access: AdminAccess) -> Iterator[Problem]:
    admin: Any = access.model_admin
    declared = [admin.get_action(each) for each in admin.actions or ()]
    functions = {
        getattr(each, "name", None) or each[1]: getattr(each, "func", None) or each[0] for each in declared if each
    }
    for name, function in (dict(admin.admin_site.actions) | functions).items() if admin.actions is not None else ():
        if function is not delete_selected and (reason := obstacle(access, function)):
            hint = "Write a @tool for it, if the agent should have it."
            yield "W201", f"Records.from_admin leaves out the action {name!r}, since {reason}.", hint
    if refused := [action for action in VIEWS if not access.can_drive(action)]:
        views = ", ".join(VIEWS[action][0] for action in refused)
        hint = "Move the rules to has_…_permission and the like, or set trust_views on a subclass of AdminAccess."
        yield "W203", f"The agent cannot {' or '.join(refused)} this model: its {views} may hold rules.", hint
    request = AdminRequest(None, "", "/", "GET")
    unknown = request_attributes(type(admin)) - {*dir(request), *OPTIONAL}
    if unknown and type(access).prepare_request is AdminAccess.prepare_request:
        message = f"The admin reads request.{min(unknown)}, which the agent's request lacks. What needs it is left out."
        yield "W204", message, "Set it in prepare_request, on a subclass of AdminAccess."
    if parts := list(_other_parts(access)):
        yield (
            "I201",
            f"Records.from_admin leaves out {'; '.join(parts)}.",
            "Write a @tool for any that the agent needs.",
        )


def _other_parts(access: AdminAccess) -> Iterator[str]:
    admin, model = access.model_admin, access.model
    shown = [*admin.list_display, *admin.readonly_fields, *flatten_fieldsets(admin.fieldsets or ())]
    computed = [getattr(name, "__name__", name) for name in shown if not _is_field(access, name)]
    files = [field.name for field in model._meta.fields if isinstance(field, FileField) and field.editable]
    inlines = [inline.__name__ for inline in admin.inlines]
    for kind, names in {"the computed fields": computed, "the inlines": inlines, "uploads to": files}.items():
        if names:
            yield f"{kind} {', '.join(dict.fromkeys(names))}"


def _is_field(access: AdminAccess, name: Any) -> bool:
    try:
        return name == "__str__" or name in access.model_admin.form.base_fields or bool(follow(access.model, str(name)))
    except PathError:
        return False

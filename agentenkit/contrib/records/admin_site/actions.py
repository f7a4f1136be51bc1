"""The tool that runs the admin's actions."""

from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib.admin import helpers
from django.contrib.admin.actions import delete_selected
from django.db import transaction
from django.utils.translation import gettext as _

from agentenkit import Preview, RunContext, ToolError
from agentenkit.contrib.records import previews, values
from agentenkit.contrib.records.admin_site import sensitive
from agentenkit.contrib.records.admin_site.inspection import has_page, may_grant, reads_form
from agentenkit.contrib.records.table import Table

if TYPE_CHECKING:
    from agentenkit.contrib.records.admin_site.access import AdminAccess


def obstacle(access: "AdminAccess", function: Any) -> str:
    """Why an action is left out, or "" if it is not."""
    admin = access.model_admin
    extra = [field for name, field in admin.action_form.base_fields.items() if name not in ("action", "select_across")]
    grants = sensitive.is_user(access.model) or sensitive.holds_grants(access.model) or may_grant(function, type(admin))
    if grants and not access.grant_permissions:
        return "it could grant permissions"
    if has_page(function, type(admin)):
        return "it has a page or a download of its own"
    if any(field.required for field in extra) or reads_form(function, type(admin)):
        return "it needs input from a form"
    return ""


def offered_actions(access: "AdminAccess", request: Any) -> dict[str, str]:
    """Their descriptions by name. `delete_records` stands in for Django's own action."""
    admin = access.model_admin
    descriptions = dict(admin.get_action_choices(request, default_choices=[]))
    return {
        name: str(descriptions[name])
        for name, function in action_functions(admin, request).items()
        if name in descriptions and not obstacle(access, function)
    }


def action_functions(admin: Any, request: Any) -> dict[str, Any]:
    # Django 6.1 has objects where earlier versions have tuples.
    found = {name: getattr(each, "func", None) or each[0] for name, each in admin.get_actions(request).items()}
    return {name: function for name, function in found.items() if function is not delete_selected}


def _load(access: "AdminAccess", ctx: RunContext, action: str, ids: list[values.Id]) -> tuple[str, list[Any]]:
    offered = access.get_actions(ctx)
    if action not in offered:
        raise ToolError(f"{access.label} has no action {action!r}. Its actions are: {', '.join(offered) or 'none'}.")
    table, admin = Table(access, ctx), access.model_admin
    table.check_database()
    objects, request = table.load(ids, "view"), access.get_request(ctx)
    # The admin asks for an action's permissions only for the model. Rules about single records hold here too.
    needed = getattr(action_functions(admin, request)[action], "allowed_permissions", ())
    if needed and {*needed} <= {"change", "delete"}:
        for obj in objects:
            if not any(getattr(admin, f"has_{each}_permission")(request, obj) for each in needed):
                raise ToolError(_("This user may not do that with %s.") % access.get_label(ctx, obj))
    return offered[action], objects


def preview_action(access: "AdminAccess", ctx: RunContext, action: str, ids: list[values.Id]) -> Preview:
    """It names the records and no changes, which only running the action could tell."""
    description, objects = _load(access, ctx, action, ids)
    labels = [access.get_label(ctx, obj) for obj in objects]
    rows = [
        (f"{access.model._meta.verbose_name} {obj.pk}", each, each) for obj, each in zip(objects, labels, strict=True)
    ]
    title = description.replace("%", "%%") + ": %s"
    return previews.about(Table(access, ctx), objects, title, rows if len(rows) > 1 else ())


def run_action(access: "AdminAccess", ctx: RunContext, action: str, ids: list[values.Id]) -> dict[str, Any]:
    admin = access.model_admin
    with transaction.atomic(), access.posting(ctx, access.get_request(ctx, method="POST")) as request:
        # SQLite fails a transaction that reads and then writes while another writes, so begin with a write.
        apps.get_model("admin.LogEntry").objects.filter(pk=0).update(action_flag=0)
        description, objects = _load(access, ctx, action, ids)
        request.POST.update({"action": action, "index": "0", "select_across": "0"})
        request.POST.setlist(helpers.ACTION_CHECKBOX_NAME, [str(obj.pk) for obj in objects])
        # First, since the action may delete them.
        for obj in objects:
            admin.log_change(request, obj, _("Ran the action “%s”.") % description)
        response = admin.response_action(request, admin.get_queryset(request))
        if getattr(response, "url", None) != request.get_full_path():
            raise ToolError(_("This action needs its page in the admin. Its changes to the database were undone."))
    return {"action": action, "ids": [values.as_json(obj.pk) for obj in objects]}

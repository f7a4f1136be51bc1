"""Whether a call may run, and who must approve it. The model's arguments and a person's edits get the same checks."""

import logging
from typing import Any

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.context.run_context import Context, load_requester
from agentenkit.db import is_transient
from agentenkit.db.routers import on_primary
from agentenkit.definitions.context import User
from agentenkit.definitions.tool_results import is_permission
from agentenkit.definitions.tools import Tool
from agentenkit.errors import Refused, ToolError
from agentenkit.models import Run, Thread
from agentenkit.utils import values

logger = logging.getLogger(__name__)


def clean_arguments(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Refused(_("The arguments must be a JSON object."), reason="invalid")
    arguments: dict[str, Any] = values.bounded_json(value, _("The arguments"))
    return arguments


def check_active(user: User) -> None:
    if user is not None and user.is_authenticated and not user.is_active:
        raise _requester_lost_access()


@on_primary()
def check_requester(run: Run, thread: Thread, user: User) -> None:
    """Called before a run resumes, since its user may have been deactivated or lost access while it waited."""
    check_active(user)
    if user is not None and (run.had_access or not run.background):
        user = for_policy(user, run, thread)
        # A policy may never have let the user see a background run's thread, so that is not required.
        if not (access.can_still_start(user, thread) and (run.background or access.find_thread(user, thread.pk))):
            raise _requester_lost_access()
        # A queued message may have waited for a day.
        if run.had_access and not run.background and not access.can_write(user, thread):
            raise _requester_lost_access()


def for_policy(requester: User, run: Run, thread: Thread) -> User:
    """The policy knows a visitor by their key."""
    if requester is None or requester.is_authenticated:
        return requester
    return access.Visitor(thread.visitor, run.account.removeprefix("address:"))


def _requester_lost_access() -> Refused:
    return Refused(_("The person who asked for this may no longer use this assistant."), reason="forbidden")


def check_permission(tool: Tool, ctx: Context) -> None:
    if tool.permission:
        user = load_requester(ctx.run)
        if user is None or not user.has_perm(tool.permission):
            raise Refused(_("This user does not have permission to use this tool."), reason="forbidden")


def required_approval(tool: Tool, ctx: Context, arguments: dict[str, Any]) -> bool | str:
    """Return False, True (the thread's user approves) or a permission. Raises `Refused` if the call must not run."""
    needed: object = tool.approval
    try:
        keywords = tool.validate(arguments)
        if callable(needed):
            needed = needed(ctx, **keywords)
    except Refused:
        raise
    except ToolError as error:
        raise Refused(str(error), reason="invalid") from None
    except Exception as error:
        if is_transient(error):
            raise
        logger.exception("The validation or the approval rule of the tool %s failed.", tool.name)
        needed = None
    if isinstance(needed, bool) or (isinstance(needed, str) and is_permission(needed)):
        return needed
    raise Refused(_("This call was refused by the tool's approval rule."), reason="invalid")

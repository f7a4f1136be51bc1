"""A client changes the state that an agent lets it write."""

from typing import Any

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import run_checks
from agentenkit.conf import config
from agentenkit.context.state import dump_state, merge_state, upgraded
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Run, Thread
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change, lock_thread
from agentenkit.utils import values
from agentenkit.utils.json_patch import apply_patch


def set_state(user: User, thread_id: object, *, value: Any = None, patch: Any = None) -> dict[str, Any]:
    """Replace the fields in `value`, or apply an RFC 6902 `patch` to the shared state. Returns the shared state."""
    thread = access.writable_thread(user, thread_id)
    if not ((isinstance(value, dict) and patch is None) or (isinstance(patch, list) and value is None)):
        raise Refused(_("Give either a value, which is an object, or a patch, which is a list."), reason="invalid")
    value, patch = values.bounded_json([value, patch], _("The state"))
    with lock_thread(thread.pk) as change:
        thread = change.thread
        run_checks.check_unlocked(thread)
        if thread.status in (Run.Status.QUEUED, Run.Status.RUNNING):
            raise Refused(_("The state cannot be changed while the assistant is working."), reason="active_run")
        write_shared(change, thread.shared_state | value if patch is None else _patched(thread.shared_state, patch))
    return thread.shared_state


def write_shared(change: Change, wanted: dict[str, Any]) -> None:
    """Make the shared state `wanted`, if only writable fields differ and the whole is valid."""
    threads.set_state(change, with_shared(change.thread, wanted), by_person=True)


def with_shared(thread: Thread, wanted: dict[str, Any]) -> dict[str, Any]:
    """The state that `write_shared` would store."""
    agent, shared = run_checks.agent_of(thread), thread.shared_state
    changed = values.changed_keys(shared, wanted)
    if refused := changed - set(agent.writable):
        raise Refused(_("These fields cannot be changed: %s.") % ", ".join(sorted(refused)), reason="invalid")
    kept = {name: field for name, field in upgraded(agent, thread.state).items() if name not in changed}
    return merge_state(agent, kept, {name: wanted[name] for name in changed & wanted.keys()})


def _patched(shared: dict[str, Any], patch: list[Any]) -> dict[str, Any]:
    state = apply_patch(shared, patch, config().max_json_bytes)
    if not isinstance(state, dict):
        raise Refused(_("The state must stay an object."), reason="invalid")
    return dump_state(state)

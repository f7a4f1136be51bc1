"""A client changes the state that an agent lets it write."""

from copy import deepcopy
from typing import Any

import jsonpatch
from django.utils.translation import gettext as _

from agentenkit import access, values
from agentenkit.actions import admission
from agentenkit.conf import config
from agentenkit.context.run_context import dump_state, state_for
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Run
from agentenkit.transitions import threads
from agentenkit.transitions.change import Change, changing


def set_state(user: User, thread_id: object, *, value: Any = None, patch: Any = None) -> dict[str, Any]:
    """Replace the fields in `value`, or apply an RFC 6902 `patch` to the shared state. Gives the shared state."""
    thread = access.writable_thread(user, thread_id)
    if not ((isinstance(value, dict) and patch is None) or (isinstance(patch, list) and value is None)):
        raise Refused(_("Give either a value, which is an object, or a patch, which is a list."), reason="invalid")
    value, patch = values.bounded_json([value, patch], _("The state"))
    with changing(thread.pk) as change:
        thread = change.thread
        admission.check_unlocked(thread)
        if thread.status in (Run.Status.QUEUED, Run.Status.RUNNING):
            raise Refused(_("The state cannot be changed while the assistant is working."), reason="active_run")
        write_shared(change, thread.shared_state | value if patch is None else _patched(thread.shared_state, patch))
    return thread.shared_state


def write_shared(change: Change, wanted: dict[str, Any]) -> None:
    """Make the shared state `wanted`, if only writable fields differ and the whole is valid."""
    thread = change.thread
    agent, shared = admission.agent_of(thread), thread.shared_state
    changed = {name for name in shared.keys() | wanted.keys() if shared.get(name, ...) != wanted.get(name, ...)}
    if refused := changed - set(agent.writable):
        raise Refused(_("These fields cannot be changed: %s.") % ", ".join(sorted(refused)), reason="invalid")
    kept = {name: field for name, field in thread.state.items() if name not in changed}
    threads.set_state(change, state_for(agent, kept, {name: wanted[name] for name in changed & wanted.keys()}))


def _patched(shared: dict[str, Any], patch: list[Any]) -> dict[str, Any]:
    state: Any = deepcopy(shared)
    room = config().max_json_bytes
    try:
        for operation in patch:
            checked = jsonpatch.JsonPatch([operation])
            # A short copy can double the state, so all of them together are held to the limit.
            if operation["op"] == "copy":
                room -= len(values.dumps(jsonpatch.JsonPointer(operation["from"]).resolve(state)))
                if room < 0:
                    message = _("A patch may copy %s characters at most.")
                    raise Refused(message % config().max_json_bytes, reason="too_large")
            state = checked.apply(state, in_place=True)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError) as error:
        raise Refused(_("The patch does not apply: %s") % str(error)[:200], reason="invalid") from None
    except RecursionError:
        raise values.too_deep() from None
    if not isinstance(state, dict):
        raise Refused(_("The state must stay an object."), reason="invalid")
    return dump_state(state)

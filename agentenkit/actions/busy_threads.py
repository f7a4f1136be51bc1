"""What happens to a message that is sent while its thread's run is active."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from agentenkit.actions.state import with_shared
from agentenkit.definitions.agents import IfBusy
from agentenkit.errors import Refused
from agentenkit.models import Message, Run
from agentenkit.parts import File
from agentenkit.transitions import endings, message_queue, runs
from agentenkit.transitions.change import Change
from agentenkit.utils.values import changed_keys


def make_way(change: Change, if_busy: IfBusy, *, editing: bool) -> bool:
    """Refuse or interrupt, as `if_busy` says. Return whether the message has to wait in the queue."""
    thread = change.thread
    if thread.handed_over:
        if editing:
            runs.refuse_if_busy(change)
        return False
    if if_busy == "interrupt" and editing:
        # The edit discards the answer, so there is no need to wait for its worker to save it.
        endings.cancel_all(change, scheduled=False)
    elif if_busy == "refuse" or editing:
        runs.refuse_if_busy(change)
    elif if_busy == "interrupt":
        message_queue.skip_answers(change)
        if thread.run:
            endings.stop(change, thread.run)
    return not editing and bool(thread.queued_messages or (thread.run and thread.run.active))


def queue_message(
    change: Change, run: Run, message: Message, *, offer: dict[str, Any] | None, state: Mapping[str, Any]
) -> Run:
    """The sender's changes to the state are checked now, and written when the message's turn comes."""
    thread = change.thread
    if message.client_key and Message.objects.filter(client_key=message.client_key).exclude(client_key="").exists():
        raise Refused(_("That message was already sent."), reason="conflict")
    wanted = with_shared(thread, thread.shared_state | dict(state)) if state else thread.state
    written = {name: wanted[name] for name in changed_keys(thread.state, wanted) & state.keys()}
    files = [part for part in message.content if isinstance(part, File)]
    page = {} if offer is None else {"page": offer}
    change.defer(endings.start_next)
    return message_queue.add(change, run, message.text, files, written, client_key=message.client_key, **page)

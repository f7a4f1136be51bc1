"""What only an operator may do. Each is audited. To cancel, retry and answer are the chat's own actions."""

from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import admission, oversight
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.definitions.policy import MODERATE, READ_TRANSCRIPT
from agentenkit.definitions.tools import NAME
from agentenkit.errors import Refused
from agentenkit.models import Message, Pause, Run
from agentenkit.parts import Text
from agentenkit.transitions import endings, redactions, threads
from agentenkit.transitions.audit import audit
from agentenkit.transitions.change import Change, changing


def set_locked(operator: User, thread_id: object, locked: bool) -> None:
    """A locked thread takes no messages, answers or changes from its user. A run that is going goes on."""
    thread = oversight.thread_for(operator, thread_id, MODERATE)
    with changing(thread.pk) as change:
        if change.thread.locked != locked:
            threads.update(change, locked=locked)
            audit("locked" if locked else "unlocked", operator, thread=thread)


def reply(operator: User, thread_id: object, text: str) -> Message:
    """Answer in the agent's place. It starts no run, and the model is sent it from then on."""
    thread = oversight.thread_for(operator, thread_id, MODERATE)
    message = Message.of([Text(admission.checked_text(text))], role=Message.Role.OPERATOR, sender=operator)
    with changing(thread.pk) as change:
        threads.append(change, message)
        threads.update(change)
        audit("replied", operator, thread=thread, target=message.pk)
    return message


def redact(operator: User, thread_id: object, message_id: object, *, restore_state: bool = False) -> None:
    """Only a person can tell whether the agent's state was made from the message, or may be given up."""
    thread = oversight.thread_for(operator, thread_id, MODERATE, READ_TRANSCRIPT)
    with changing(thread.pk) as change:
        message = Message.objects.filter(thread=thread, pk=access.as_uuid(message_id)).first()
        if message is None:
            raise access.not_found()
        if message.redacted:
            raise Refused(_("This message has already been redacted."), reason="conflict")
        redactions.redact(change, message)
        if restore_state and (turn := _turn_of(message)):
            _restore_state(change, turn)
        audit("redacted", operator, thread=thread, run=message.run, target=message.pk)


def state_since(message: Message) -> dict[str, Any]:
    """The fields of the agent's state that redacting with `restore_state` would put back, as they are now."""
    turn = _turn_of(message)
    return {name: now for name, now in message.thread.state.items() if turn and turn.state.get(name, ...) != now}


def _turn_of(message: Message) -> Run | None:
    """The root run that has the state from before the message. An edit has already taken back a superseded one's."""
    if message.superseded:
        return None
    if message.run:
        return message.run.root or message.run
    return message.thread.runs.filter(root=None, turn_seq__gt=message.seq).order_by("turn_seq").first()


def _restore_state(change: Change, turn: Run) -> None:
    # A run under way holds the state, and would write it again.
    endings.cancel_all(change, scheduled=False)
    threads.set_state(change, turn.state)
    # An edit of a later message would bring back what its run kept.
    later = Run.objects.filter(thread=change.thread, turn_seq__gt=turn.turn_seq)
    later.filter(root=None).update(state=turn.state)
    later.exclude(root=None).update(state={})


def can_pause(operator: User) -> bool:
    """A pause holds for the whole site, so it is not for the operator of one tenant."""
    return access.is_operator(operator) and oversight.sees_all(operator)


def set_paused(operator: User, kind: str, name: str, paused: bool) -> None:
    """A tool is named freely, since some are known only at run time."""
    if not can_pause(operator):
        raise access.forbidden()
    known = name in registry if kind == Pause.Kind.AGENT else kind == Pause.Kind.TOOL and NAME.fullmatch(name)
    # An agent that has left the code can still be resumed.
    if not known and (kind, name) not in Pause.objects.values_list("kind", "name"):
        raise Refused(_("There is no agent or tool of that name."), reason="invalid")
    with transaction.atomic():
        if paused:
            # Writes first, as SQLite needs. The constraint settles two operators who click at once.
            Pause.objects.filter(kind=kind, name=name).update(name=name)
            changed = Pause.objects.get_or_create(kind=kind, name=name)[1]
        else:
            changed = Pause.objects.filter(kind=kind, name=name).delete()[0] > 0
        if changed:
            audit("paused" if paused else "resumed", operator, target=f"{kind} {name}")

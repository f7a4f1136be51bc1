"""`Agent.send`: the host's code passes on a person's message, with that person's access and limits."""

from typing import Unpack, get_args

from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions.sending import send
from agentenkit.actions.starting import check_call, uploads_from
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent, IfBusy, SendOptions
from agentenkit.errors import Refused
from agentenkit.models import Run, Thread
from agentenkit.models.event import digest
from agentenkit.models.thread import subject_key
from agentenkit.utils.values import clean_text

KEY_CHARS = 255


@on_primary()
def send_from_code(agent: type[Agent], prompt: str, /, **options: Unpack[SendOptions]) -> Run:
    check_call(agent, options, SendOptions)
    user, subject, if_busy = options.get("user"), options.get("subject"), options.get("if_busy", "queue")
    key, once = str(options.get("key") or ""), options.get("idempotency_key")
    if user is None:
        raise TypeError("send() needs the `user` who wrote the message. For a run with no user, use enqueue().")
    if if_busy not in get_args(IfBusy):
        raise TypeError(f"if_busy must be one of {', '.join(get_args(IfBusy))}.")
    if key and options.get("thread"):
        raise TypeError("Give send() a `key` or a `thread`, not both.")
    if len(key) > KEY_CHARS or key != clean_text(key):
        raise Refused(_("A conversation's key must be text of up to %s characters.") % KEY_CHARS, reason="invalid")
    if (user.is_authenticated and not user.is_active) or (key and not user.is_authenticated):
        raise access.forbidden()
    uploads = uploads_from(options.get("attachments"), optional=False)

    def find() -> Thread | None:
        return Thread.objects.filter(user=user, agent=agent.name, key=key).exclude(key="").first() if key else None

    def send_to(thread: Thread | None) -> Run:
        if thread and subject is not None and subject_key(subject) != thread.subject:
            raise Refused(_("This conversation is about something else."), reason="invalid")
        return send(
            user,
            str(prompt),
            agent=agent.name,
            subject=subject,
            thread_id=thread and thread.pk,
            key=key,
            client_message_id=digest(agent.name, once) if once else "",
            uploads=uploads,
            if_busy=if_busy,
        )

    if thread := options.get("thread") or find():
        return send_to(thread)
    try:
        return send_to(None)
    except Refused:
        # Another message with this key may have started the thread in the meantime.
        if thread := find():
            return send_to(thread)
        raise

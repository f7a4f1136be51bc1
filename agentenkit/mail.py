"""E-mails whoever may answer a call that waits: `signals.input_requested.connect(email_approvers)`."""

import logging
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from django.conf import settings
from django.core.mail import send_mail
from django.template.loader import render_to_string
from django.urls import NoReverseMatch, reverse
from django.utils import translation

from agentenkit import access, db
from agentenkit.conf import config
from agentenkit.db.routers import on_primary
from agentenkit.models import ToolCall
from agentenkit.utils.background import event_loop, per_process

logger = logging.getLogger(__name__)

# How many calls may be queued or due for a retry. Further ones get no mail, and are still in the inbox.
MAX_WAITING = 10_000
RETRY_SECONDS = [10, 60, 600, 3600]
SUBJECT_CHARS = 150

sender = per_process(lambda: ThreadPoolExecutor(2, thread_name_prefix="agentenkit-mail"))
slots = per_process(lambda: threading.BoundedSemaphore(MAX_WAITING))


def email_approvers(call: ToolCall, **kwargs: Any) -> None:
    """Returns at once: the run never waits for a mail server."""
    if slots().acquire(blocking=False):
        sender().submit(_attempt, call.pk, call.seq, set(), RETRY_SECONDS)
    else:
        logger.error("Too many e-mails wait to be sent, so there is none about the call %s.", call.pk)


@on_primary()
def _attempt(call_id: uuid.UUID, seq: int, sent: set[str], delays: list[int]) -> None:
    done = False
    try:
        # A call that has been answered since needs no mail, and one that was edited has had its own signal.
        calls = ToolCall.objects.select_related("thread", "run__user").filter(pk=call_id, seq=seq)
        call = db.retry_on_db_error(calls.first, seconds=30)
        done = call is None or _send(call, sent)
    except Exception:
        logger.exception("No e-mail was sent about the call %s.", call_id)
    finally:
        if done or not delays:
            slots().release()
        else:
            retry = partial(sender().submit, _attempt, call_id, seq, sent, delays[1:])
            event_loop().call_soon_threadsafe(event_loop().call_later, delays[0], retry)
        db.close_connections()


def _send(call: ToolCall, sent: set[str]) -> bool:
    """Mail the approvers who are not yet in `sent`, and add them. Returns whether all were reached."""
    people = [person for person in access.approvers(call) if access.can_respond(person, call)]
    addresses = set(filter(None, (getattr(person, person.get_email_field_name(), "") for person in people)))
    with translation.override((call.for_owner and call.run.language) or settings.LANGUAGE_CODE):
        context = {"call": call, "link": _link(call)}
        # A header is one line, whatever a user or a tool is called.
        subject = " ".join(render_to_string("agentenkit/mail/subject.txt", context).split())[:SUBJECT_CHARS]
        body = render_to_string("agentenkit/mail/body.txt", context)
    db.close_connections()
    for address in sorted(addresses - sent):
        try:
            send_mail(subject, body, None, [address])
            sent.add(address)
        except Exception:
            logger.exception("An e-mail about the call %s was not sent.", call.pk)
    return addresses <= sent


def _link(call: ToolCall) -> str:
    if not config().site_url:
        logger.warning('E-mails to approvers have no link, since AGENTENKIT["SITE_URL"] is not set.')
        return ""
    page, query = ("chat", f"thread={call.thread_id}") if call.for_owner else ("inbox", f"call={call.pk}")
    try:
        return f"{config().site_url.rstrip('/')}{reverse(f'agentenkit:{page}')}?{query}"
    except NoReverseMatch:
        # The site has a client of its own, in place of our pages.
        return config().site_url

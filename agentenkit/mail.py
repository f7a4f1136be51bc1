"""Receivers that send e-mail: `email_approvers` for `input_requested`, and `email_operators` for `person_needed`."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from django.conf import settings
from django.core.mail import send_mail
from django.template.loader import render_to_string
from django.urls import NoReverseMatch, reverse
from django.utils import translation

from agentenkit import access, db, web
from agentenkit.conf import config
from agentenkit.db.routers import on_primary
from agentenkit.models import Thread, ToolCall
from agentenkit.utils.background import event_loop, per_process

logger = logging.getLogger(__name__)

# How many calls and threads may be queued or due for a retry. Further ones get no mail, and are still on their page.
MAX_WAITING = 10_000
RETRY_SECONDS = [10, 60, 600, 3600]
SUBJECT_CHARS = 150

sender = per_process(lambda: ThreadPoolExecutor(2, thread_name_prefix="agentenkit-mail"))
slots = per_process(lambda: threading.BoundedSemaphore(MAX_WAITING))


@dataclass(frozen=True)
class Mail:
    people: Iterable[Any]
    # The names of its templates are this, followed by "subject.txt" and "body.txt".
    templates: str
    context: dict[str, Any]
    language: str = ""


def email_approvers(call: ToolCall, **kwargs: Any) -> None:
    _submit(f"the call {call.pk}", partial(_about_call, call.pk, call.seq))


def email_operators(thread: Thread, **kwargs: Any) -> None:
    _submit(f"the thread {thread.pk}", partial(_about_thread, thread.pk, thread.handed_over_at))


def _about_call(call_id: uuid.UUID, seq: int) -> Mail | None:
    # A call that has been answered since needs no mail, and one that was edited has had its own signal.
    if not (call := ToolCall.objects.select_related("thread", "run__user").filter(pk=call_id, seq=seq).first()):
        return None
    people = [person for person in access.approvers(call) if access.can_respond(person, call)]
    context = {"call": call, "link": _link(partial(web.card_path, call))}
    return Mail(people, "agentenkit/mail/", context, call.run.language if call.for_owner else "")


def _about_thread(thread_id: uuid.UUID, since: datetime | None) -> Mail | None:
    waiting = Thread.objects.filter(pk=thread_id, handed_over_at=since, operator=None).exclude(handed_over_at=None)
    if not (thread := waiting.select_related("user").first()):
        return None
    context = {"thread": thread, "link": _link(partial(reverse, "admin:agentenkit_thread_change", args=[thread.pk]))}
    return Mail(access.operators_of(thread), "agentenkit/mail/hand_over_", context)


def _submit(about: str, compose: Callable[[], Mail | None]) -> None:
    """Returns at once: the run never waits for a mail server."""
    if slots().acquire(blocking=False):
        sender().submit(_attempt, about, compose, set(), RETRY_SECONDS)
    else:
        logger.error("Too many e-mails wait to be sent, so there is none about %s.", about)


@on_primary()
def _attempt(about: str, compose: Callable[[], Mail | None], sent: set[str], delays: list[int]) -> None:
    done = False
    try:
        mail = db.retry_on_db_error(compose, seconds=30)
        done = mail is None or _send(about, mail, sent)
    except Exception:
        logger.exception("No e-mail was sent about %s.", about)
    finally:
        if done or not delays:
            slots().release()
        else:
            retry = partial(sender().submit, _attempt, about, compose, sent, delays[1:])
            event_loop().call_soon_threadsafe(event_loop().call_later, delays[0], retry)
        db.close_connections()


def _send(about: str, mail: Mail, sent: set[str]) -> bool:
    """Mail the people who are not yet in `sent`, and add them. Returns whether all were reached."""
    addresses = set(filter(None, (getattr(person, person.get_email_field_name(), "") for person in mail.people)))
    with translation.override(mail.language or settings.LANGUAGE_CODE):
        # A header is one line, whatever a user or a tool is called.
        subject = " ".join(render_to_string(f"{mail.templates}subject.txt", mail.context).split())[:SUBJECT_CHARS]
        body = render_to_string(f"{mail.templates}body.txt", mail.context)
    db.close_connections()
    for address in sorted(addresses - sent):
        try:
            send_mail(subject, body, None, [address])
            sent.add(address)
        except Exception:
            logger.exception("An e-mail about %s was not sent.", about)
    return addresses <= sent


def _link(path: Callable[[], str]) -> str:
    if not config().site_url:
        logger.warning('E-mails have no link, since AGENTENKIT["SITE_URL"] is not set.')
        return ""
    try:
        return f"{config().site_url.rstrip('/')}{path()}"
    except NoReverseMatch:
        # The site has a client of its own, in place of our pages.
        return config().site_url

"""A person sends a message, or edits an earlier one."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db import IntegrityError
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import attachments, browser_tools, busy_threads, run_checks, send_limits
from agentenkit.actions.attachments import Upload
from agentenkit.actions.hand_overs import requeue_if_abandoned
from agentenkit.actions.state import write_shared
from agentenkit.definitions.agents import Agent, IfBusy, registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Message, Run, Thread
from agentenkit.models.event import digest
from agentenkit.models.thread import owner_key
from agentenkit.parts import File, Part, Text
from agentenkit.transitions import hand_overs, rewinding, runs, threads
from agentenkit.transitions.change import Change, create_thread, lock_thread
from agentenkit.utils import values

CLIENT_ID_CHARS = 150


def send(
    user: User,
    prompt: str,
    *,
    agent: str = "",
    subject: Any = None,
    thread_id: object = None,
    create: bool = False,
    key: str = "",
    if_busy: IfBusy = "refuse",
    client_message_id: str = "",
    edit_message_id: object = None,
    remove_files: Collection[str] = (),
    uploads: Sequence[Upload] = (),
    run_id: uuid.UUID | None = None,
    max_steps: int | None = None,
    model: str = "",
    provider_options: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
    page: Any = None,
    state: Mapping[str, Any] | None = None,
) -> Run:
    """Queue a run for a message. Repeating a `client_message_id` returns the first run and stores nothing.

    Without `thread_id`, start a thread with `agent` and `subject`. With `create`, start one with that id if none
    exists, so that a client can choose the id and subscribe before sending. `page` has the tools and context that the
    sender's page offers (see `browser_tools.checked_offer`), and `state` sets writable fields. An edited message
    keeps its files, except those whose id or address is in `remove_files`. A new thread gets the `key`.
    """
    prompt = run_checks.checked_text(prompt, required=not (uploads or edit_message_id))
    if len(client_message_id) > CLIENT_ID_CHARS:
        raise Refused(_("A message's id may have %s characters at most.") % CLIENT_ID_CHARS, reason="invalid")
    client_key = client_message_id and f"{owner_key(user)} {values.clean_text(client_message_id)}"
    try:
        thread, definition = _thread_for(user, agent, subject, thread_id, create)
        if thread._state.adding:
            thread.key = key
        options = values.bounded_json(dict(provider_options or {}), _("The provider options"))
        run_checks.check_choices(definition, model, options)
        if uploads:
            _check_can_upload(user, definition)
        run = run_checks.new_run(
            definition,
            thread,
            user,
            id=run_id or uuid.uuid4(),
            idempotency_key=client_key and _run_key(client_key),
            max_steps=min(definition.max_steps, max_steps or definition.max_steps),
            model=model,
            provider_options=options,
            extra=values.bounded_json(dict(extra or {}), _("The extra fields")),
        )
        offer = (browser_tools.checked_offer(page) if page else {}) if definition.browser_tools else None
        shared = values.bounded_json(dict(state or {}), _("The state"))
        if thread.handed_over:
            # No model will be called, so a pause, a spent budget or a full queue is no reason to refuse.
            requeue_if_abandoned(thread)
        else:
            run_checks.check_admission(definition, run, user)
            send_limits.check_queue()
        return _store(
            run, prompt, uploads, client_key, edit_message_id, remove_files, if_busy, offer=offer, state=shared
        )
    except (Refused, IntegrityError) as error:
        # Duplicates are rare, so look for one only here. Each fails on a busy thread, a limit or the unique key.
        if existing := _existing_run(user, client_key):
            return existing
        if isinstance(error, Refused):
            raise
        if run_id and Run.objects.filter(pk=run_id).exists():
            raise Refused(_("That run id is taken."), reason="conflict") from None
        raise Refused(_("The assistant is still working on the last message."), reason="active_run") from None


def check_upload(user: User, upload: Upload, *, agent: str, subject: Any, thread_id: object, create: bool) -> None:
    """Refuse a file as `send` would, and store nothing."""
    if not (user.is_authenticated or user.key):
        # A visitor gets a key only with their first message.
        user = access.Visitor(user.address, user.address)
    _check_can_upload(user, _thread_for(user, agent, subject, thread_id, create)[1])
    attachments.check(upload, owner_key(user))


def _check_can_upload(user: User, agent: type[Agent]) -> None:
    if not access.can_upload(user, agent):
        raise Refused(_("You cannot attach files here."), reason="forbidden")


def _existing_run(user: User, client_key: str) -> Run | None:
    if not client_key:
        return None
    sent = Message.objects.filter(client_key=client_key).exclude(client_key="").select_related("run").first()
    keyed = Run.objects.filter(idempotency_key=_run_key(client_key)).exclude(idempotency_key="")
    run = sent.run if sent else keyed.first()
    return run if run and access.find_thread(user, run.thread_id) else None


def _run_key(client_key: str) -> str:
    """The run is unique too, since a queued message has no row of its own yet."""
    return digest("message", client_key)


def _thread_for(user: User, name: str, subject: Any, thread_id: object, create: bool) -> tuple[Thread, type[Agent]]:
    if thread_id and not (create and not access.thread_exists(thread_id)):
        thread = access.writable_thread(user, thread_id)
        if name and name != thread.agent:
            raise Refused(_("This conversation is with another assistant."), reason="invalid")
        return thread, run_checks.agent_if_allowed(user, thread)
    agent = _agent_for(user, name, subject)
    thread = run_checks.new_thread(agent, user, subject, id=access.as_uuid(thread_id) if thread_id else uuid.uuid4())
    if not thread.owner:
        raise access.forbidden()
    return thread, agent


def _agent_for(user: User, name: str, subject: Any) -> type[Agent]:
    if name and name not in registry:
        raise Refused(_("There is no assistant of that name."), reason="invalid")
    named = [registry[name]] if name else registry.values()
    found = [agent for agent in named if access.can_start(user, agent, subject)]
    if not found:
        raise access.forbidden()
    if len(found) > 1:
        raise Refused(_("Say which assistant: %s.") % ", ".join(agent.name for agent in found), reason="invalid")
    return found[0]


def _store(
    run: Run,
    prompt: str,
    uploads: Sequence[Upload],
    client_key: str,
    edit_id: object,
    remove_files: Collection[str],
    if_busy: IfBusy,
    *,
    offer: dict[str, Any] | None,
    state: dict[str, Any],
) -> Run:
    thread = run.thread
    if thread._state.adding:
        thread.title = threads.title_from(prompt.strip() or values.clean_text(uploads[0].name if uploads else ""))
    with (
        attachments.stored(thread, uploads) as (files, rows),
        create_thread(thread) if thread._state.adding else lock_thread(thread.pk) as change,
    ):
        must_wait = busy_threads.make_way(change, if_busy, editing=bool(edit_id))
        send_limits.enforce(change, run, queued=must_wait or change.thread.handed_over)
        kept = _rewind_for_edit(change, run, edit_id, prompt, remove_files) if edit_id else []
        if edit_id:
            run_checks.checked_text(prompt, required=not (kept or files))
        if kept and files:
            attachments.check_count(len(kept) + len(files))
        for row in rows:
            change.add(row)
        content: list[Part] = [Text(prompt), *kept, *files]
        message = Message.of(content, role=Message.Role.USER, sender=run.user, client_key=client_key)
        if must_wait:
            return busy_threads.queue_message(change, run, message, offer=offer, state=state)
        if offer is not None:
            change.update(change.thread, page=offer)
        if state:
            write_shared(change, change.thread.shared_state | state)
        if change.thread.handed_over:
            return hand_overs.accept(change, run, message)
        # Notifying followers can wait: the sender's page shows the message already, and the answer starts soon.
        change.delay_notice = True
        return runs.queue(change, run, message)


def _rewind_for_edit(
    change: Change, run: Run, message_id: object, text: str, remove_files: Collection[str]
) -> list[File]:
    """Rewind to before one of the sender's own messages. Return the files that the edited message keeps."""
    try:
        own = Message.objects.filter(thread=change.thread, role=Message.Role.USER, parent_call=None, sender=run.user)
        message = own.get(pk=access.as_uuid(message_id), superseded=False, redacted=False)
    except (Message.DoesNotExist, Refused):
        raise Refused(_("That is not a message of yours in this conversation."), reason="invalid") from None
    rewinding.for_edit(change, message, text)
    removed = {*remove_files, *(address.rstrip("/").rpartition("/")[2] for address in remove_files)}
    return [part for part in message.content if isinstance(part, File) and (part.attachment or part.url) not in removed]

"""Starts runs from the host's code. Access checks and per-person limits do not apply."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from django.db import IntegrityError
from django.db.models.fields.files import FieldFile
from django.utils import timezone
from django.utils.translation import gettext as _

from agentenkit import access
from agentenkit.actions import attachments, run_checks
from agentenkit.context.state import dump_state, merge_state, upgraded
from agentenkit.db.routers import on_primary
from agentenkit.definitions.agents import Agent, RunOptions, registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.models import Event, Message, Run, Thread
from agentenkit.models.event import digest
from agentenkit.models.thread import load_subject
from agentenkit.parts import Text
from agentenkit.transitions import runs, threads
from agentenkit.transitions.change import create_thread, lock_thread
from agentenkit.utils.values import clean_text

MAX_BATCH_CHARS = 100
# More than any model reads. A shorter prompt that does not fit the model fails its run, where it can be seen.
MAX_PROMPT_CHARS = 10_000_000


def check_call(agent: type[Agent], options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"A run has no option {min(unknown)!r}. Choose from {', '.join(known.__annotations__)}.")
    if not agent.name or registry.get(agent.name) is not agent:
        raise TypeError(f"{agent.__name__} needs a `name` of its own before it can run.")


def uploads_from(files: Iterable[Any] | None, *, optional: bool) -> list[attachments.Upload]:
    # A model's file field may be blank.
    given = [file for file in files or () if file or not isinstance(file, FieldFile)]
    return [attachments.upload_from(file, optional=optional) for file in given]


@on_primary()
def enqueue(agent: type[Agent], prompt: str, caller_waits: bool = False, /, **options: Unpack[RunOptions]) -> Run:
    check_call(agent, options, RunOptions)
    # A job is often queued by a signal handler, where an exception would undo the host's own save.
    uploads = uploads_from(options.get("attachments"), optional=not caller_waits)
    prompt = run_checks.checked_text(str(prompt), required=not uploads, limit=MAX_PROMPT_CHARS)
    title = threads.title_from(prompt.strip() or clean_text(uploads[0].name))
    user, given, run_at = options.get("user"), options.get("state"), options.get("run_at")
    trial = run_checks.current_trial()
    thread = options.get("thread") or run_checks.new_thread(
        agent, user, options.get("subject"), options.get("scope"), given, title=title, **trial
    )
    if thread.agent != agent.name:
        raise Refused(_("This conversation is with another assistant."), reason="invalid")
    if len(batch := clean_text(str(options.get("batch") or ""))) > MAX_BATCH_CHARS:
        raise Refused(_("A batch's name may have %s characters at most.") % MAX_BATCH_CHARS, reason="invalid")
    # A trial must neither find a real run by its key, nor use the key up.
    key = "" if trial else options.get("idempotency_key") or ""
    key = key and digest(agent.name, thread.scope, key)
    if existing := _existing_run(key):
        return existing
    run = run_checks.new_run(agent, thread, user, background=True, idempotency_key=key, batch=batch)
    run.had_access = bool(run.user) and access.can_start(
        user, agent, options.get("subject") or load_subject(thread.subject)
    )
    run_checks.check_admission(agent, run, user, can_hold=not caller_waits)
    try:
        with (
            attachments.stored(thread, uploads) as (parts, rows),
            create_thread(thread) if thread._state.adding else lock_thread(thread.pk) as change,
        ):
            for row in rows:
                change.add(row)
            state = merge_state(agent, upgraded(agent, change.thread.state), given)
            later = run_at and run_at.timestamp() > timezone.now().timestamp()
            if later or (change.thread.handed_over and not caller_waits):
                changed = {name: state[name] for name in dump_state(given or {}) if name in state}
                runs.schedule(change, run, prompt, parts, changed, run_at or timezone.now())
            else:
                runs.refuse_if_busy(change)
                run_checks.check_unlocked(change.thread)
                threads.set_state(change, state)
                runs.queue(change, run, Message.of([Text(prompt), *parts], role=Message.Role.USER, sender=run.user))
    except (Refused, IntegrityError):
        if existing := _existing_run(key):
            return existing
        raise
    return run


@on_primary()
def import_history(
    agent: type[Agent], messages: Iterable[Mapping[str, Any]], user: User, subject: Any, scope: str | None
) -> Thread:
    thread = run_checks.new_thread(agent, user, subject, scope)
    rows = []
    for seq, given in enumerate(messages, 1):
        role, text = given.get("role"), given.get("text")
        if role not in (Message.Role.USER, Message.Role.ASSISTANT) or not isinstance(text, str):
            raise Refused(_("Message %s needs a role, user or assistant, and a text.") % seq, reason="invalid")
        author = {"sender": thread.user} if role == Message.Role.USER else {"agent": agent.name}
        at = given.get("created_at") or thread.created_at
        rows.append(Message.of([Text(clean_text(text))], thread=thread, seq=seq, role=role, created_at=at, **author))
    thread.seq, thread.title = len(rows), threads.title_from(rows[0].text if rows else "")
    with create_thread(thread) as change:
        Message.objects.bulk_create(rows, batch_size=500)
        change.record(Event.Type.HISTORY_CHANGED)
    return thread


def _existing_run(key: str) -> Run | None:
    return Run.objects.filter(idempotency_key=key).exclude(idempotency_key="").first() if key else None

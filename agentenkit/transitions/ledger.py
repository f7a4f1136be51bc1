"""Writes the rows that outlive a thread. It happens at the deletion, so that a chat makes no extra queries."""

import uuid
from typing import Any

from django.db.models import F
from django.db.models.functions import Coalesce

from agentenkit.models import AuditRecord, Feedback, LedgerEntry, Run, Step, Thread
from agentenkit.models.audit import TYPED, DeletedThread
from agentenkit.models.run import NO_AGENT
from agentenkit.transitions import sent_events, steps
from agentenkit.transitions.change import Change

BATCH = 500
FIGURES = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "cost_micros")


def record(change: Change) -> None:
    thread = change.thread
    runs = Run.objects.filter(thread=thread)
    # A plain `delete()` stops nothing first, and a running step holds part of a budget.
    for run in runs.filter(steps__status=Step.Status.RUNNING):
        steps.end_running(change, run)
    # The deletion may already have listed the events that it will remove.
    change.events.clear()
    if thread.trial:
        return

    about = {
        "thread_id": thread.pk,
        "scope": thread.scope,
        "thread_agent": thread.agent,
        "thread_user_id": thread.user_id,
        "thread_created_at": thread.created_at,
    }
    roots = runs.filter(~NO_AGENT, root=None).values(
        "id", "agent", "user_id", "ended_at", "status", root_run=F("id"), began=F("created_at")
    )
    calls = (
        Step.objects.filter(run__thread=thread)
        .exclude(model="")
        .values(
            *("id", "agent", "model", "ended_at", "status", *FIGURES),
            user_id=F("run__user"),
            root_run=Coalesce("run__root", "run"),
            began=F("started_at"),
        )
    )
    entries, versions = [], _versions_by_turn(thread)
    for kind, rows in [(LedgerEntry.Kind.RUN, roots), (LedgerEntry.Kind.MODEL_CALL, calls)]:
        for found in rows:
            row: dict[str, Any] = dict(found)
            row["failed"] = row.pop("status") in (Run.Status.FAILED, Step.Status.FAILED)
            row["versions"] = versions.get(row["id"], {})
            entries.append(
                LedgerEntry(kind=kind, run_id=row.pop("root_run"), started_at=row.pop("began"), **row, **about)
            )
    for pk, run_id, agent, rating, at in thread.feedback.values_list("pk", "run", "run__agent", "rating", "updated_at"):
        fields = {"run_id": run_id, "agent": agent, "failed": rating == Feedback.Rating.DOWN, "started_at": at}
        entries.append(LedgerEntry(pk, LedgerEntry.Kind.RATING, **fields, **about))
    # A cascade can reach one thread twice before its rows are gone.
    LedgerEntry.objects.bulk_create(entries, BATCH, ignore_conflicts=True)
    _record_users(thread)


def _versions_by_turn(thread: Thread) -> dict[uuid.UUID, dict[str, str]]:
    """A network's members have no runs of their own, so steps tell who took part."""
    runs = Run.objects.filter(thread=thread, direct=False, started_at__isnull=False)
    found: dict[uuid.UUID, dict[str, str]] = {}
    for turn, versions, *agents in runs.values_list(Coalesce("root", "pk"), "versions", "agent", "steps__agent"):
        took_part = found.setdefault(turn, {})
        took_part |= {agent: took_part.get(agent) or versions.get(agent, "") for agent in agents if agent}
    return found


def _record_users(thread: Thread) -> None:
    """Erasure needs these rows to find the thread's events, and the scope of its audit records."""
    runs = Run.objects.filter(thread=thread)
    audited = AuditRecord.objects.filter(thread_id=thread.pk).exclude(content={})
    requesters = {str(pk) for pk in [thread.user_id, *runs.values_list("user", flat=True).distinct()] if pk is not None}
    for user in requesters | set(audited.filter(action__in=TYPED).values_list("actor", flat=True)) - {""}:
        is_owner = user == str(thread.user_id)
        events = sent_events.keys_of(runs if is_owner else runs.filter(user__pk=user))
        if events or audited.exists():
            DeletedThread.objects.create(
                thread_id=thread.pk, user=user, is_owner=is_owner, scope=thread.scope, event_keys=events
            )

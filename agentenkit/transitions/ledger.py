"""Copies a thread's figures to the ledger as it is deleted, so that a chat pays nothing for keeping them."""

from django.db.models import F
from django.db.models.functions import Coalesce

from agentenkit.models import LedgerEntry, Run, Step
from agentenkit.transitions import steps
from agentenkit.transitions.change import Change

BATCH = 500
FIGURES = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "cost_micros")


def record(change: Change) -> None:
    thread = change.thread
    runs = Run.objects.filter(thread=thread)
    # A plain `delete()` stops nothing first, and a running step holds part of a budget.
    for run in runs.filter(steps__status=Step.Status.RUNNING):
        steps.close_open(change, run)
    # The deletion may already have listed the events that it will remove.
    change.events.clear()

    about = {"thread_id": thread.pk, "scope": thread.scope, "thread_agent": thread.agent}
    about["thread_user_id"] = thread.user_id
    roots = runs.filter(root=None).values("id", "agent", "user_id", "ended_at", "status", "created_at")
    entries = [
        LedgerEntry(
            kind=LedgerEntry.Kind.RUN,
            id=root["id"],
            run_id=root["id"],
            user_id=root["user_id"],
            agent=root["agent"],
            failed=root["status"] == Run.Status.FAILED,
            started_at=root["created_at"],
            ended_at=root["ended_at"],
            **about,
        )
        for root in roots
    ]
    calls = Step.objects.filter(run__thread=thread).exclude(model="")
    copied = ("id", "agent", "model", "started_at", "ended_at", *FIGURES)
    for row in calls.values(*copied, "status", user_id=F("run__user"), root=Coalesce("run__root", "run")):
        call = dict(row)
        failed, root = call.pop("status") == Step.Status.FAILED, call.pop("root")
        entries.append(LedgerEntry(kind=LedgerEntry.Kind.MODEL_CALL, run_id=root, failed=failed, **call, **about))
    # A cascade can reach one thread twice before its rows are gone.
    LedgerEntry.objects.bulk_create(entries, BATCH, ignore_conflicts=True)

"""`Policy.moderated` may give any queryset of threads."""

import pytest
from django.db.models import Count

from agentenkit import Policy, access
from agentenkit.actions import moderation
from agentenkit.models import Thread
from tests.agents.console import Clerk
from tests.support.console import url

NORTH = {
    "difference": lambda threads: threads.difference(threads.filter(scope="south")),
    "intersection": lambda threads: threads.intersection(threads.filter(scope="north")),
    "union": lambda threads: threads.filter(scope="north").union(threads.filter(scope="east")),
    "ordered union": lambda threads: threads.filter(scope="north").union(threads.filter(scope="e")).order_by("title"),
    "sliced union": lambda threads: threads.union(threads).order_by("scope")[:1],
    "slice": lambda threads: threads.order_by("scope")[:1],
    "slice with joins": lambda threads: threads.select_related("run").order_by("scope")[:1],
    "join": lambda threads: threads.filter(runs__messages__text="north").distinct(),
    "aggregate": lambda threads: threads.annotate(count=Count("runs")).filter(count=1, scope="north"),
    "extra": lambda threads: threads.extra(where=["agentenkit_thread.scope = %s"], params=["north"]),
}
NOTHING = {
    "none": lambda threads: threads.none(),
    "empty slice": lambda threads: threads[:0],
    "empty table": lambda threads: threads.extra(tables=["agentenkit_pause"]),
    "extra and none": lambda threads: threads.extra(where=["1 = 1"]).none(),
}
EVERYTHING = {"all": lambda threads: threads, "arranged": lambda threads: threads.distinct().order_by("title")}


@pytest.mark.parametrize("kind", NORTH | NOTHING | EVERYTHING)
def test_whatever_queryset_a_policy_gives_narrows_the_console(console, operator, monkeypatch, kind):
    runs = {scope: Clerk.enqueue(scope, scope=scope) for scope in ("north", "south")}
    narrow = (NORTH | NOTHING | EVERYTHING)[kind]
    monkeypatch.setattr(Policy, "moderated", lambda self, user: narrow(Thread.objects.all()))
    allowed = {"north"} if kind in NORTH else set(runs) if kind in EVERYTHING else set()

    assert {row.scope for row in console.get(url("thread_changelist")).context["cl"].result_list} == allowed
    assert {row.thread.scope for row in console.get(url("run_changelist")).context["cl"].result_list} == allowed
    for scope, run in runs.items():
        export = console.get(url("thread_export", run.thread_id, "json"))
        assert export.status_code == (200 if scope in allowed else 404)
    for page in ("overview", "usagereport", "auditrecord", "toolcall"):
        assert console.get(url(f"{page}_changelist")).status_code == 200
    assert moderation.can_pause(operator) == (kind in EVERYTHING)


@pytest.mark.parametrize("kind", NORTH)
def test_whatever_queryset_a_policy_gives_narrows_a_user_s_threads(user, monkeypatch, kind):
    runs = {scope: Clerk.enqueue(scope, scope=scope) for scope in ("north", "south")}
    monkeypatch.setattr(Policy, "threads", lambda self, user: NORTH[kind](Thread.objects.all()))
    assert [scope for scope, run in runs.items() if access.find_thread(user, run.thread_id)] == ["north"]

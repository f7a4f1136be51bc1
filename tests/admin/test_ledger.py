"""What a thread used stays in Usage and Overview after the thread is gone."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models.signals import pre_delete
from django.test.utils import isolate_apps
from django.utils import timezone

from agentenkit import Policy, actions
from agentenkit.actions import data, erasure, ledger, pruning
from agentenkit.models import Counter, LedgerEntry, Run, Step, Thread
from agentenkit.models.thread import load_subject
from tests.admin.test_reports import spend
from tests.agents.console import Assistant, Clerk
from tests.support.console import TENANTS, make_operator, url
from tests.support.engine import in_thread
from tests.support.users import make_user

pytestmark = pytest.mark.django_db


def chat(user, micros=2_000_000, *, scope="north", **options):
    """A failed run with a subagent, a priced call and an unpriced one."""
    run = Clerk.enqueue("Hi", user=user, scope=scope, **options)
    now = timezone.now()
    Run.objects.filter(pk=run.pk).update(status="FAILED", ended_at=now)
    Thread.objects.filter(pk=run.thread_id).update(user=user)
    child = Run.objects.create(
        thread=run.thread, root=run, user=user, agent=Assistant.name, depth=1, status="COMPLETED", ended_at=now
    )
    spend(run, micros, seconds=3)
    spend(run, 0, model="", kind="route")
    spend(child, None, model="small", at=now - timedelta(days=1))
    return Thread.objects.get(pk=run.thread_id)


def usage(console, group="agent"):
    return console.get(url("usagereport_changelist"), {"by": group}).context


def cost(console):
    return usage(console)["total"][-1]


def reports(console):
    charts = console.get(url("overview_changelist")).context["charts"]
    return {
        "charts": {chart.name: [bar.label for bar in chart.bars] for chart in charts},
        "total": usage(console)["total"],
        **{group: usage(console, group)["rows"] for group in ("agent", "model", "scope")},
        **{group: sorted(row[1] for row in usage(console, group)["rows"]) for group in ("user", "thread", "run")},
    }


def prune(thread, operator):
    Thread.objects.filter(pk=thread.pk).update(updated_at=timezone.now() - timedelta(days=9))
    list(pruning.prune(pruning.prunable(timezone.now() - timedelta(days=8))["threads"]))


def delete_through_a_proxy(thread, operator):
    with isolate_apps("tests.testapp"):

        class Chat(Thread):
            class Meta:
                proxy, app_label = True, "testapp"

    Chat.objects.filter(pk=thread.pk).delete()


def delete_within_its_own_deletion(thread, operator):
    """As when a subject has a foreign key to its thread."""

    def again(**kwargs):
        pre_delete.disconnect(again, Thread)
        Thread.objects.filter(pk=thread.pk).delete()

    pre_delete.connect(again, Thread)
    thread.delete()


WAYS = {
    "its user": lambda thread, operator: actions.delete_thread(thread.user, thread.pk),
    "an operator": lambda thread, operator: data.delete_thread(operator, thread.pk),
    "prune": prune,
    "erasure": lambda thread, operator: erasure.erase_user(thread.user, operator=operator),
    "a deleted user": lambda thread, operator: thread.user.delete(),
    "a deleted subject": lambda thread, operator: load_subject(thread.subject).delete(),
    "an instance": lambda thread, operator: thread.delete(),
    "a queryset": lambda thread, operator: Thread.objects.filter(pk=thread.pk).delete(),
    "a queryset with few columns": lambda thread, operator: Thread.objects.filter(pk=thread.pk).only("pk").delete(),
    "a proxy": delete_through_a_proxy,
    "twice at once": delete_within_its_own_deletion,
}


@pytest.mark.parametrize("way", WAYS)
def test_the_reports_are_the_same_however_a_thread_goes(console, operator, user, way):
    thread = chat(user, subject=make_user())
    chat(make_user(), 500_000)
    key, before = thread.pk, reports(console)
    assert (before["total"][-1], before["charts"]["failures"][-1]) == ("2.50 USD + unpriced", "2")

    WAYS[way](thread, operator)

    assert not Thread.objects.filter(pk=key).exists()
    assert reports(console) == before


def test_a_deletion_that_is_rolled_back_counts_nothing_twice(console, user):
    thread, before = chat(user), reports(console)
    with transaction.atomic():
        thread.delete()
        transaction.set_rollback(True)
    assert reports(console) == before


def test_a_call_that_still_streams_is_estimated_and_gives_back_its_reservation(console, user):
    run = Clerk.enqueue("Hi", user=user)
    Counter.objects.create(key="m1", used=9_000_000, expires=2**40)
    held = {"reservation": {"m1": 9_000_000}, "draft_text": "four" * 100, "output_price": 10_000}
    Step.objects.create(run=run, model="big", input_tokens=10, cost_micros=500_000, **held)

    Thread.objects.all().delete()

    assert cost(console) == "1.50 USD"
    assert Counter.objects.get(key="m1").used == 1_500_000


@pytest.mark.parametrize("group", ["thread", "run"])
def test_what_was_deleted_is_marked_and_has_no_link(console, user, group):
    chat(user, 1_000_000)
    chat(user, 3_000_000).delete()
    (gone, _figures), (kept, _figures) = usage(console, group)["rows"]
    assert "(deleted)" in gone
    assert "href" not in gone
    assert "href" in kept


def test_a_user_s_live_and_deleted_threads_make_one_row(console, user):
    chat(user, 1_000_000)
    chat(user, 3_000_000).delete()
    assert [(name, row[-1]) for name, row in usage(console, "user")["rows"]] == [(user.username, "4.00 USD + unpriced")]


def test_forgetting_a_user_keeps_the_sums(console, user):
    chat(user).delete()
    chat(other := make_user()).delete()
    before = reports(console)

    ledger.forget_user(user)

    assert set(LedgerEntry.objects.values_list("user", "thread_user")) == {(None, None), (other.pk, other.pk)}
    assert reports(console) == before


def test_a_tenant_s_operator_forgets_a_user_only_in_their_tenant(configure, user):
    configure(POLICY=TENANTS)
    chat(user, scope="north").delete()
    chat(user, scope="south").delete()
    ledger.forget_user(user, operator=make_operator(last_name="north"))
    assert set(LedgerEntry.objects.values_list("scope", "user")) == {("north", None), ("south", user.pk)}


class Narrowed(Policy):
    rule = None

    def moderated(self, user):
        return type(self).rule(Thread.objects.all())


@pytest.fixture
def narrow(configure, monkeypatch):
    configure(POLICY=f"{__name__}.Narrowed")
    return lambda rule: monkeypatch.setattr(Narrowed, "rule", rule)


@pytest.fixture
def tenants():
    Group.objects.create(name="north")
    north = chat(make_user(email="a@north.test"), 1_000_000, scope="north")
    south = chat(make_user(email="b@south.test"), 20_000_000, scope="south")
    Thread.objects.filter(pk=south.pk).update(agent="other", title="Southern")
    return north, south


BY_WHAT_THE_LEDGER_KEEPS = {
    "scope": lambda threads: threads.filter(scope="north").order_by("-updated_at"),
    "subquery": lambda threads: threads.filter(scope__in=Group.objects.values("name")),
    "difference": lambda threads: threads.filter(scope="north").difference(threads.filter(agent="other")),
    "agent": lambda threads: threads.exclude(agent="other"),
    "user": lambda threads: threads.filter(user__email__endswith="@north.test").select_related("user"),
    "other users": lambda threads: threads.exclude(user__email__endswith="@south.test"),
}
BY_WHAT_IS_GONE = {
    "title": lambda threads: threads.exclude(title="Southern"),
    "id": lambda threads: threads.exclude(pk__in=Thread.objects.filter(title="Southern")),
    "runs": lambda threads: threads.exclude(runs__steps__cost_micros__gt=5_000_000),
    "other threads": lambda threads: threads.exclude(scope__in=Thread.objects.filter(agent="marker").values("scope")),
}


@pytest.mark.parametrize("rule", BY_WHAT_THE_LEDGER_KEEPS)
def test_an_operator_keeps_their_tenant_s_figures_and_gains_no_other_s(console, narrow, tenants, rule):
    narrow(BY_WHAT_THE_LEDGER_KEEPS[rule])
    before = reports(console)
    assert before["total"][-1] == "1.00 USD + unpriced"
    Thread.objects.all().delete()
    assert reports(console) == before


@pytest.mark.parametrize("rule", BY_WHAT_IS_GONE)
def test_a_policy_that_asks_about_what_is_gone_sees_no_deleted_thread(console, narrow, tenants, rule):
    narrow(BY_WHAT_IS_GONE[rule])
    Thread.objects.create(scope="south", agent="marker")
    before = reports(console)
    tenants[1].delete()
    assert reports(console) == before


def test_an_erased_user_s_figures_do_not_move_to_another_tenant(console, narrow, tenants):
    narrow(BY_WHAT_THE_LEDGER_KEEPS["other users"])
    tenants[1].user.delete()
    assert cost(console) == "1.00 USD + unpriced"


def test_an_operator_of_no_threads_sees_no_figures(console, narrow, tenants):
    narrow(lambda threads: threads.none())
    Thread.objects.all().delete()
    assert cost(console) == "0.00 USD"


def test_a_reused_thread_id_brings_no_figures_of_the_thread_that_had_it(console, narrow, tenants):
    narrow(BY_WHAT_THE_LEDGER_KEEPS["scope"])
    key = tenants[1].pk
    tenants[1].delete()
    Thread.objects.create(pk=key, scope="north", agent=Clerk.name)
    assert cost(console) == "1.00 USD + unpriced"


@pytest.mark.django_db(transaction=True)
def test_a_thread_that_many_delete_at_once_counts_once(console, user):
    thread, before = chat(user), reports(console)
    for deleting in [in_thread(Thread.objects.filter(pk=thread.pk).delete) for _ in range(4)]:
        deleting.result(30)
    assert reports(console) == before

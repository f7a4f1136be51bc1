"""Nobody waits for somebody else: each test holds up some work, and requires other work to finish meanwhile."""

import pytest
from django.db import connection
from django.utils import timezone

from agentenkit import actions
from agentenkit.models import Run, ToolCall, Worker
from tests.agents.fairness import Clerk, SlowHook
from tests.agents.faults import Trace
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect
from tests.worker.test_sites import clone

pytestmark = pytest.mark.once

# The size of the pool in the tests' settings.
POOL = 16
SETTINGS = {"WORKER_THREADS": 40, "BACKGROUND_THREADS": 20, "TOOL_CONNECTIONS": 24, "LEASE_SECONDS": 4}


@pytest.fixture(scope="module")
def shared_site(new_site):
    with new_site(mode="production", agentenkit=SETTINGS) as site:
        yield site


@pytest.fixture
def site(shared_site, attach):
    return attach(shared_site)


@pytest.fixture
def held(site):
    yield (trace := Trace(held=True))
    Run.objects.filter(status="QUEUED").update(status="CANCELLED", ended_at=timezone.now())
    trace.release()
    eventually(lambda: not Run.objects.exclude(worker="").exists())


def calls(count, name, **args):
    return {"calls": call(name, **args)["calls"] * count}


def send(site, *steps, agent=Clerk, user=None):
    body = {"agent": agent.name, "prompt": script(*steps)}
    return Run.objects.get(pk=site.http(user or make_user()).post("/api/agent/run", json=body).json()["runId"])


def completes(run):
    return eventually(lambda: Run.objects.get(pk=run.pk).status == "COMPLETED")


def another_person_is_answered(site):
    run = send(site, call("slow", label=Trace().label), "Done")
    completes(run)
    assert ToolCall.objects.get(run=run).result == "done"


def make_due():
    """This process has no broker, so its runs would wait for three seconds."""
    Run.objects.filter(status="QUEUED").update(next_wake_at="2020-01-01T00:00Z")


def test_slow_tools_hold_up_nobody_else(site, held):
    slow = send(site, calls(30, "slow", label=held.label), "Done")
    eventually(lambda: len(held.starts) >= POOL)
    another_person_is_answered(site)
    assert len(held.starts) == 18
    held.release()
    completes(slow)
    assert [each.result for each in ToolCall.objects.filter(run=slow)] == ["done"] * 30


def test_tools_that_hang_past_their_timeout_lose_their_connections_to_others(site, held):
    user = make_user()
    hung = send(site, calls(24, "hung", label=held.label, query_again=True), "Done", user=user)
    # Six of them wait for a connection first, and that time does not count against their timeout.
    eventually(lambda: len(held.starts) == 24 and Run.objects.get(pk=hung.pk).status == Run.Status.WAITING)
    completes(send(site, call("slow", label=Trace().label), "Done", user=user))
    another_person_is_answered(site)

    # Those that kept their connection settle their cards. What the others did stays unknown.
    held.release()
    eventually(lambda: ToolCall.objects.filter(run=hung, result="done").count() == 17)
    assert ToolCall.objects.filter(run=hung, status="waiting", reason="interrupted").count() == 7


def test_a_query_that_hangs_is_cancelled_and_rolled_back_when_its_connection_is_needed(site, held):
    hung = send(site, calls(19, "long_query", label=held.label), "Done")
    completes(hung)
    assert all("did not finish within 1 s" in each.result["error"] for each in ToolCall.objects.filter(run=hung))
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(120)'")
        assert cursor.rowcount <= 18
    assert not Effect.objects.filter(name=held.label).exists()


def test_background_runs_and_their_tools_hold_up_no_person(site, held):
    clone(Clerk.enqueue(script(calls(2, "slow", label=held.label), "Done")), 59)
    make_due()
    eventually(lambda: len(held.starts) >= POOL and Run.objects.filter(status="RUNNING").count() == 20)
    another_person_is_answered(site)


def test_the_hooks_of_background_runs_hold_up_no_person(site, held):
    for _ in range(20):
        SlowHook.enqueue(held.label)
    make_due()
    eventually(lambda: len(held.starts) >= 9)
    another_person_is_answered(site)
    assert len(held.starts) == 9


def test_one_persons_subagents_leave_room_for_other_people_and_their_subagents(site, held):
    many = send(site, calls(45, "fair_helper", task=script(call("slow", label=held.label), "Done")), "Done")
    eventually(lambda: many.descendants.count() == 45 and many.descendants.filter(status="RUNNING").count() >= 20)
    completes(send(site, call("fair_helper", task=script(call("slow", label=Trace().label), "Done")), "Done"))
    assert many.descendants.filter(status="QUEUED").exists()
    held.release()
    completes(many)


def test_one_tenants_ten_thousand_runs_do_not_starve_another_tenants_one(site, held):
    clone(Clerk.enqueue(script(call("slow", label=held.label), "Done"), scope="big"), 9_999)
    make_due()
    eventually(lambda: held.starts)
    small = Clerk.enqueue(script(call("slow", label=Trace().label), "Done"), scope="small")
    Run.objects.filter(pk=small.pk).update(next_wake_at="2021-01-01T00:00Z")
    completes(small)


def test_a_stuck_worker_says_so_and_takes_no_runs_until_it_recovers(site, held):
    stuck = [actions.send(make_user(), held.label, agent=SlowHook.name) for _ in range(POOL)]
    make_due()
    eventually(lambda: Worker.objects.get().stuck == Worker.Stuck.CONNECTIONS)
    assert "This worker is stuck" in site.logs()["worker-0"]
    assert site.http().get("/health/").json() == {"ok": False, "cause": "worker"}
    assert "Stuck" in site.http(make_user(is_staff=True, is_superuser=True)).get("/admin/agentenkit/overview/").text

    waiting = send(site, "Done")
    other = site.start_worker()
    completes(waiting)
    other.stop()
    held.release()
    eventually(lambda: not Worker.objects.exclude(stuck=""))
    assert all(map(completes, stuck))
    another_person_is_answered(site)

"""PostgreSQL and Redis go away, wake-ups come twice, and answers race with the run that waits for them."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery
from django.db import connection, transaction

from agentenkit import send_event
from agentenkit.db.site_id import site_id
from agentenkit.models import Event, Run, Thread, Worker
from agentenkit.tasks import TASK
from tests.agents.faults import KINDS, Trace
from tests.faults.fleets import FLOWS, LEASE, STALLS, Fleet
from tests.faults.plans import plan, use
from tests.support.engine import in_thread
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.once


def wake(site, run, times=1):
    queue = f"agentenkit.{site_id.__wrapped__()}"
    with Celery(broker=site.redis.url, set_as_current=False, fixups=[]) as app:
        for _ in range(times):
            app.send_task(TASK, (str(run.thread_id), str(run.pk), False), queue=queue)


def check_undisturbed(fleet):
    assert not Event.objects.filter(thread__user=fleet.user, data__reason="interrupted")
    assert not fleet.abandoned_steps()
    assert {member.calls.get().attempt for member in fleet.in_tools if "atomic" not in member.plan.calls} == {1}


def spread_over_both(site, workers):
    """A fleet on each of two workers."""
    workers(1)
    first = Fleet(site).launch(FLOWS)
    one, _two = workers(2)
    second = Fleet(site)
    second.in_tools = []
    while len({start["pid"] for start in second.trace.starts} - {one.pid}) == 0:
        second.in_tools.append(second.send(use(second.trace, "plain"), "Done"))
        eventually(lambda: len(second.trace.starts) == len(second.in_tools))
    return first, second


def test_workers_keep_their_runs_while_the_database_is_away_for_three_leases(site, workers):
    first, second = spread_over_both(site, workers)
    streaming = first.send(FLOWS)
    eventually(lambda: "depot" in str(streaming.watcher.entries.copy()))
    connection.close()
    site.postgres.stop()
    # These tools finish during the outage and keep their results. The others are still running after it.
    first.trace.release()
    time.sleep(3 * LEASE)
    site.postgres.start()
    back_at = Worker.objects.latest("seen_at").seen_at
    first.land()
    eventually(
        lambda: sum((each.seen_at - back_at).total_seconds() > 4.5 * LEASE for each in Worker.objects.all()) == 2
    )
    second.land()
    for fleet in (first, second):
        check_undisturbed(fleet)
    assert (streaming.run.epoch, {member.run.epoch for member in second.members}) == (1, {1})


@pytest.mark.parametrize("fault", ["postgres.restart", "redis.restart", "redis.flush"])
def test_a_service_that_starts_afresh_loses_nothing(site, workers, fault):
    workers(2)
    fleet = Fleet(site).launch(FLOWS | {"words": 100})
    fleet.send("Sent just before")
    connection.close()
    service, action = fault.split(".")
    getattr(getattr(site, service), action)()
    eventually(lambda: fleet.http.get("/api/threads").ok)
    fleet.send("Sent just after")
    fleet.land()
    check_undisturbed(fleet)


@pytest.mark.parametrize("down", ["stop", "freeze"])
def test_a_send_is_accepted_while_the_broker_is_down_and_runs_later(site, workers, down):
    workers(2)
    fleet = Fleet(site)
    getattr(site.redis, down)()
    try:
        # A request that waited for the broker would run into the client's timeout.
        members = [fleet.send("Done") for _ in range(3)]
        assert {member.run.status for member in members} == {"QUEUED"}
    finally:
        site.redis.start() if down == "stop" else site.redis.thaw()
    fleet.land()


def test_a_send_in_a_transaction_that_rolls_back_starts_nothing(site, workers, mock_model):
    workers(2)
    fleet, undone = Fleet(site), plan(use(trace := Trace(), "plain"), "Done")
    with transaction.atomic():
        wake(site, run := undone.send(make_user()))
        in_thread(lambda: fleet.land([fleet.send("Meanwhile")])).result()
        transaction.set_rollback(True)
    wake(site, run)
    fleet.land([fleet.send("Afterwards")])
    assert (Thread.objects.filter(pk=run.thread_id).count(), mock_model.requests(undone.prompt), trace.starts) == (
        0,
        [],
        [],
    )


def test_a_tool_far_longer_than_the_lease_runs_once_however_often_it_is_woken(site, workers):
    workers(2)
    fleet = Fleet(site)
    # An atomic tool that takes `ctx` runs beside no other that does.
    member, atomic = (fleet.send(use(fleet.trace, *kinds), "Done") for kinds in (["idempotent", "plain"], ["atomic"]))
    for each in (member, atomic):
        wake(site, each.run, times=10)
    eventually(lambda: len(fleet.trace.starts) == 3)
    for each in (member, atomic):
        wake(site, each.run, times=10)
    eventually(lambda: (member.run.next_wake_at - member.run.started_at).total_seconds() > 4 * LEASE)
    fleet.land()
    wake(site, member.run)
    fleet.land([fleet.send("Afterwards"), member, atomic])
    assert (len(fleet.trace.starts), member.run.epoch, atomic.run.epoch) == (3, 1, 1)


def test_a_run_goes_on_whose_answer_event_or_child_arrives_just_as_it_is_suspended(site, workers):
    workers(2)
    fleet = Fleet(site)

    def race(number):
        """Each answers as early as it can, and the tool beside the wait varies when the run is suspended."""
        beside = use(Trace(), "idempotent", seconds=number * 0.01)["calls"]
        key = f"{fleet.user.pk} {number}"
        waits = [use(Trace(), "approved_atomic"), call("wait_for", key=key), call("faults_helper", task=script("Hi"))]
        member = fleet.send({"calls": waits[number % 3]["calls"] + beside}, "Done")
        eventually(member.calls.exists, interval=0.002)
        if number % 3 == 0:
            member.calls.get(position=0).respond(fleet.user)
        elif number % 3 == 1:
            send_event("faults", key=key, data="arrived")
        else:
            member.plan.answers["faults_helper"] = 1
        connection.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(race, range(18)))
    fleet.land()


def test_a_waiting_run_holds_nothing_and_a_streaming_run_no_connection(site, workers):
    """There are more of each than the worker's pool has connections."""
    (worker,) = workers(1)

    def threads():
        return Worker.objects.get(name__contains=f":{worker.pid}:").busy

    def finish_another():
        other = Fleet(site)
        other.land([other.send(use(Trace(), "atomic"), "Done")])

    waiting, streaming = Fleet(site), Fleet(site)
    for _ in range(18):
        waiting.send(use(Trace(), "approved_plain"), "Done", place="subagent")
    eventually(lambda: all(member.run.status == Run.Status.WAITING for member in waiting.members))
    eventually(lambda: threads() == 0)
    finish_another()
    for _ in range(18):
        streaming.send(STALLS)
    eventually(lambda: threads() == 18 and all(member.run.steps.exclude(draft_text="") for member in streaming.members))
    finish_another()
    waiting.land()
    for member in streaming.members:
        member.run.stop()


def test_everything_restarts_while_runs_are_queued_streaming_in_tools_and_waiting(site, workers):
    workers(1)
    fleet = Fleet(site).launch()
    workers(0)
    queued = fleet.send("Done", place="network")
    eventually(lambda: fleet.history(queued)["activity"]["label"] == "No worker is running")
    connection.close()
    services = [site.web, site.redis, site.postgres]
    for service in services:
        service.stop()
    for service in services[::-1]:
        service.start(wait=service is not site.web)
    workers(1)
    site.web.wait_until_ready()
    eventually(lambda: fleet.cards("interrupted").count() == 3)
    fleet.answer("interrupted", approved=True)
    fleet.land()
    assert fleet.tool_starts() == {kind: {2} for kind in KINDS}

"""Real workers are killed, frozen and replaced."""

import json

import psutil
import pytest
from django.utils import timezone

from agentenkit.contrib.evals.models import Evaluation, Result
from agentenkit.models import Delivery, Event, Outage, Pause, Run, Step, Thread, ToolCall, Worker
from tests.agents.courier import Courier
from tests.agents.faults import Saver, Trace
from tests.faults.fleets import FLOWS, LEASE, STALLS, Fleet
from tests.faults.plans import plan, use
from tests.faults.promises import check_promises, check_ran_as_planned
from tests.support.models import call, script
from tests.support.processes import Process
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.once

ONCE = {"atomic": {1}, "idempotent": {1}, "plain": {1}}
ALL_BUT_PLAIN_TWICE = {"atomic": {2}, "idempotent": {2}, "plain": {1}}


def held_by(worker):
    return Run.objects.filter(worker__contains=f":{worker.pid}:")


def taken_over(fleet):
    """Streams and tools have begun again, but for the plain tools, which wait for a person."""
    streamed = all(member.run.status == "COMPLETED" for member in fleet.streaming)
    return streamed and fleet.tool_starts() == ALL_BUT_PLAIN_TWICE and fleet.cards("interrupted").count() == 3


def is_frozen(worker):
    return psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED


def drain(worker):
    worker.terminate()
    assert worker.wait() == 0


def test_with_default_settings_a_killed_workers_runs_go_on_within_15_seconds(site, workers):
    workers(0)
    first = site.start_worker(env={"DJANGO_SETTINGS_MODULE": "tests.settings"})
    fleet = Fleet(site).launch()
    site.start_worker(env={"DJANGO_SETTINGS_MODULE": "tests.settings"})
    held = list(held_by(first).values_list("pk", flat=True))
    first.kill()
    killed_at = timezone.now()

    eventually(lambda: taken_over(fleet))
    claims = Event.objects.filter(run_id__in=held, data__state="RUNNING", created_at__gt=killed_at).order_by("-seq")
    resumed = {each.run_id: (each.created_at - killed_at).total_seconds() for each in claims}
    assert len(resumed) == 12
    assert 5 < min(resumed.values()) <= max(resumed.values()) < 15
    assert fleet.abandoned_steps().count() == len(fleet.streaming)
    fleet.answer("interrupted", approved=False)
    fleet.land()
    assert fleet.tool_starts() == ALL_BUT_PLAIN_TWICE


def test_a_frozen_worker_writes_nothing_more_but_a_plain_tools_result(site, workers):
    (first,) = workers(1)
    fleet = Fleet(site).launch()
    workers(2)
    first.freeze()
    eventually(lambda: taken_over(fleet))
    plain = [member for member in fleet.in_tools if "plain" in member.plan.calls]
    others = [member for member in fleet.members if member not in plain]
    fleet.land(others)
    threads = Thread.objects.filter(pk__in=[member.thread_id for member in others])
    before = set(threads.values_list("pk", "seq"))

    first.thaw()
    fleet.land(plain)
    assert [(call.status, call.attempt) for member in plain for call in member.calls] == [("done", 1)] * 3
    drain(first)
    assert set(threads.values_list("pk", "seq")) == before
    fleet.land()


def test_a_worker_frozen_inside_a_transaction_loses_its_locks_and_its_writes(site, workers):
    by_pid = {worker.pid: worker for worker in workers(2)}
    fleet, trace = Fleet(site), Trace()
    fleet.send(use(trace, "freeze_worker"), "Done")
    fleet.land()
    frozen, other = [by_pid[start["pid"]] for start in trace.starts]
    assert frozen is not other
    frozen.thaw()
    drain(frozen)
    fleet.land()


def test_a_worker_that_stood_still_in_a_transaction_and_still_has_its_run_tries_again(site, workers):
    (worker,) = workers(1)
    fleet, trace = Fleet(site), Trace()
    fleet.send(use(trace, "freeze_worker"), "Done")
    eventually(lambda: is_frozen(worker))
    # PostgreSQL ends the tool's idle transaction by ending the process that serves its connection.
    eventually(lambda: not psutil.pid_exists(trace.starts[0]["backend"]))
    worker.thaw()
    fleet.land()
    assert [start["pid"] for start in trace.starts] == [worker.pid] * 2


def test_without_the_fence_the_checks_fail(site, workers):
    workers(0)
    unfenced = site.start_worker(command=["tests.faults.unfenced"])
    fleet = Fleet(site)
    member = fleet.send(use(fleet.trace, "atomic"), "Done")
    eventually(lambda: fleet.trace.starts)
    unfenced.freeze()
    workers.add()
    fleet.land()
    seq = Thread.objects.get(pk=member.thread_id).seq
    unfenced.thaw()
    eventually(lambda: Thread.objects.get(pk=member.thread_id).seq > seq)
    drain(unfenced)
    with pytest.raises(AssertionError, match=r"after its end|2 results|2 effects"):
        check_promises(member.thread_id)


def test_a_rolling_deploy_lets_tools_finish_and_fails_no_run(site, workers):
    (old,) = workers(1)
    fleet = Fleet(site).launch()
    old.terminate()
    workers.add()
    # Longer than a lease, which a worker that drains must go on renewing.
    eventually(lambda: all(member.run.status == "COMPLETED" for member in fleet.streaming))
    assert old.alive
    fleet.land()
    assert old.wait() == 0
    assert fleet.tool_starts() == ONCE
    assert not Event.objects.filter(thread__user=fleet.user, data__reason="interrupted")
    assert not Worker.objects.filter(name__contains=f":{old.pid}:")


def test_background_runs_wait_through_a_pause_a_deploy_and_a_failing_model(site, workers):
    (old,) = workers(1)
    pause = Pause.objects.create(kind="agent", name=Saver.name)
    plans = [plan({"text": "Bug", "fault": fault, "times": 2}, place="saver") for fault in (429, 503, None, None)]
    runs = [Saver.enqueue(each.prompt) for each in plans]
    eventually(lambda: Run.objects.filter(hold="paused").count() == len(runs))
    drain(old)
    workers(1)
    pause.delete()
    eventually(lambda: not Run.objects.filter(agent=Saver.name, ended_at=None).exists())
    for run, planned in zip(runs, plans, strict=True):
        check_ran_as_planned(run.thread_id, planned)
    Outage.objects.all().delete()


def test_a_run_that_keeps_killing_its_worker_fails_and_the_runs_beside_it_do_not(site, workers, mock_model):
    (worker,) = workers(1)
    fleet = Fleet(site)
    killer = fleet.send(use(fleet.trace, "kill_worker"), "Never")
    # Their first two answers never end, and the third takes its time, so that they gain no step between crashes.
    slow = {"words": 40, "rate": 20, "fault": "stall", "times": 2}
    innocents = [fleet.send(slow) for _ in range(3)]

    def crash_with(count):
        eventually(lambda: len(fleet.trace.starts) == count)
        eventually(lambda: all(len(mock_model.requests(each.plan.prompt)) == count for each in innocents))
        fleet.trace.release()
        worker.wait()

    crash_with(1)
    fleet.trace.hold()
    worker.start()
    crash_with(2)
    worker.start(wait=False)
    worker.wait()
    worker.start()
    fleet.land(innocents)
    eventually(lambda: not killer.run.active)
    assert (killer.run.status, killer.run.error_code, len(fleet.trace.starts)) == ("FAILED", "crashed", 3)
    check_promises(killer.thread_id)


def test_a_run_whose_agent_or_tool_the_new_code_lacks_says_so(site, workers):
    workers(0)
    old = site.start_worker(env={"TEST_OLD_RELEASE": "1"})
    fleet = Fleet(site)
    members = [
        fleet.send(use(Trace(), "retired"), "Done"),
        fleet.send(use(Trace(), "approved_plain"), "Done", place="network"),
    ]
    eventually(lambda: all(member.run.status == Run.Status.WAITING for member in members))
    drain(old)
    fleet.answer("approval", approved=True)
    workers(1)
    eventually(lambda: not any(member.run.active for member in members))
    assert [(member.run.error_code, member.run.error) for member in members] == [
        ("unknown_tool", "The tool “retired” no longer exists on this site."),
        ("unknown_agent", "The assistant “faults_retired” no longer exists on this site."),
    ]
    for member in members:
        check_promises(member.thread_id)


def test_a_hosts_own_prefork_worker_runs_recovers_and_drains(site, workers):
    workers(0)
    command = ["celery", "-A", "tests.faults.host_celery", "worker", "--concurrency=2", "--loglevel=INFO"]
    # The site's web process has no Celery app of its own, and so sends to another queue. Only sweepers wake these.
    host = site.start_worker(command=command, wait=False)
    try:
        host.wait_until_ready()
        fleet = Fleet(site)
        killer = fleet.send(use(trace := Trace(), "kill_worker"), "Never")
        nested = fleet.send(use(Trace(), "atomic"), FLOWS | {"words": 20}, place="subagent")
        fleet.land([nested])
        eventually(lambda: not killer.run.active, timeout=90)
        assert (killer.run.error_code, len({start["pid"] for start in trace.starts})) == ("crashed", 3)

        fleet = Fleet(site)
        member = fleet.send(use(fleet.trace, "plain"), "Done")
        eventually(lambda: fleet.trace.starts)
        host.terminate()
        eventually(lambda: "Warm shutdown" in host.log)
        fleet.trace.release()
        assert host.wait() == 0
    finally:
        # A kill would leave its children behind.
        Fleet.disband_all()
        host.terminate()
        host.wait()
    assert (member.run.status, member.calls.get().status) == ("QUEUED", "done")
    assert not Step.objects.filter(run=member.run, status="running")


def test_the_embedded_worker_goes_on_when_its_killed_server_is_back(make_site):
    site = make_site(mode="embedded", agentenkit={"LEASE_SECONDS": LEASE})
    fleet = Fleet(site)
    # SQLite has one writer, so an atomic tool that is held up would hold up the others.
    fleet.send(use(Trace(), "atomic"), use(fleet.trace, "idempotent", "plain"), "Done", place="subagent")
    streaming = fleet.send(STALLS, place="network")
    eventually(lambda: len(fleet.trace.starts) == 2 and "depot" in str(streaming.watcher.entries.copy()))
    site.web.restart()
    eventually(lambda: fleet.cards("interrupted"))
    fleet.answer("interrupted", approved=True)
    fleet.land()
    assert len(fleet.trace.starts) == 4


def test_queued_messages_and_deliveries_outlast_a_killed_worker(site, workers):
    (first,), user = workers(1), make_user()
    delivered = Effect.objects.filter(name__startswith="delivered").order_by("pk")
    prompts = [script("One"), script({"text": "Two more", "fault": "stall", "times": 1}), script("Three")]
    runs = [Courier.send(prompt, user=user, key="chat") for prompt in prompts]
    eventually(lambda: delivered.exists() and Step.objects.filter(run=runs[1]).exclude(draft_text="").exists())
    first.kill()
    Effect.objects.create(name="gate", key=str(runs[0].thread_id))
    workers(1)
    eventually(lambda: delivered.count() == 4 and not Delivery.objects.exists())
    assert [each.name.removeprefix("delivered ") for each in delivered] == ["One", "One", "Two more", "Three"]
    assert len({each.key for each in delivered}) == 3
    check_promises(runs[0].thread_id)


def test_an_evaluation_outlives_its_command_and_then_a_worker(site, workers, tmp_path):
    workers(0)
    prompt = script(call("noop", n=1), {"text": "Done", "delay": 2})
    case = {"prompt": prompt, "tools": [{"name": "noop"}], "expect": {"calls": "noop", "contains": "Done"}}
    (file := tmp_path / "cases.jsonl").write_text("\n".join(json.dumps(case | {"name": str(n)}) for n in range(6)))
    command = site.spawn(Process, "eval", ["django", "agentenkit_eval", "plain", f"--cases={file}", "--concurrency=2"])
    eventually(Result.objects.filter(status="passed").exists)
    command.kill()
    evaluation = Evaluation.objects.get()
    assert evaluation.counts().pending

    (worker,) = workers(1)
    eventually(held_by(worker).exists)
    worker.kill()
    workers(1)
    eventually(Evaluation.objects.exclude(ended_at=None).exists)
    assert evaluation.counts().passed == Run.objects.filter(trial=True).count() == 6
    assert list(ToolCall.objects.filter(run__trial=True).values_list("replay", flat=True)) == ["recorded"] * 6

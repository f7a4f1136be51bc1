"""Background jobs: saving the output, retrying, and waiting through pauses, used-up budgets and outages."""

import threading
from datetime import timedelta

import pytest
from django.db import OperationalError, connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from pydantic import BaseModel

from agentenkit import Network, Refused, RunFailed, actions, testing, tool
from agentenkit.actions.erasure import erase_user
from agentenkit.db.clock import database_time
from agentenkit.engine import completion, fault_points, tool_attempts
from agentenkit.engine.runner import advance
from agentenkit.feed.status import status_of
from agentenkit.llm.types import ModelFailure
from agentenkit.models import Counter, Outage, Pause, Run, Step, Thread
from agentenkit.testing import ScriptedModel, call
from agentenkit.transitions import holds
from agentenkit.worker import sweeper
from tests.support import models as mock
from tests.support.engine import agent_with, in_thread
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db
commits = pytest.mark.django_db(transaction=True)


class Label(BaseModel):
    label: str = ""


def saver(*errors, **attributes):
    """An agent whose `on_output` writes everything that it can, and then raises the next of these errors."""
    errors = list(errors)

    def on_output(self, ctx, output):
        Effect.objects.create(name="output", key=str(output))
        if ctx.subject:
            ctx.subject.value += 1
            ctx.subject.save()
        if ctx.state:
            ctx.state.label += "x"
        ctx.emit("saved", durable=True)
        if errors:
            raise errors.pop(0)

    return agent_with(on_output=on_output, **attributes)


def saved():
    return list(Effect.objects.filter(name="output").order_by("pk").values_list("key", flat=True))


@pytest.mark.parametrize(
    ("attributes", "answer", "output"),
    [({}, "Bug", "Bug"), ({"output_model": Label}, '{"label": "bug"}', "label='bug'"), ({"allow_empty": True}, "", "")],
)
def test_a_failed_on_output_commits_nothing_and_its_retry_asks_no_model(attributes, answer, output):
    agent, ticket = (
        saver(ValueError("no"), state_model=Label, **attributes),
        Effect.objects.create(name="ticket", value=0),
    )
    with ScriptedModel(answer):
        with pytest.raises(RunFailed) as failed:
            agent.run("Go", subject=ticket, batch="january")
        run = failed.value.run
        assert (run.error_code, "ValueError: no" in run.error_detail, saved()) == ("on_output", True, [])
        again = testing.finish(run.retry())
    ticket.refresh_from_db()
    thread = Thread.objects.get()
    assert (again.status, again.batch, saved(), ticket.value) == ("COMPLETED", "january", [output], 1)
    assert (thread.state, thread.events.filter(data__name="saved").count()) == ({"label": "x"}, 1)


def test_on_output_is_for_the_agent_of_each_run():
    helper = saver()
    member = saver(tools=[helper])
    network = saver(base=Network, agents=[member], route=lambda self, ctx: None if ctx.turn_count else member)
    with ScriptedModel(call(helper.name, task="Look"), "Found", "Done"):
        network.run("Go")
    assert saved() == ["Found", "Done"]


@commits
def test_on_output_begins_again_with_a_fresh_subject_after_a_transient_error(configure):
    configure(RETRY_SECONDS=0.001)
    agent, ticket = saver(OperationalError("database is locked")), Effect.objects.create(name="ticket", value=0)
    with ScriptedModel("Bug"):
        agent.run("Go", subject=ticket)
    ticket.refresh_from_db()
    assert (saved(), ticket.value) == (["Bug"], 1)


@commits
def test_a_run_stays_completed_when_a_callback_of_on_output_raises():
    ended = []
    agent = agent_with(
        on_output=lambda self, ctx, output: transaction.on_commit(lambda: 1 / 0),
        on_run_end=lambda self, ctx: ended.append(ctx.run.status),
    )
    with ScriptedModel("Bug"):
        assert (agent.run("Go").status, ended) == ("COMPLETED", ["COMPLETED"])


@commits
@pytest.mark.parametrize(("first", "status", "outputs"), [(Run.stop, "CANCELLED", []), (None, "COMPLETED", ["Bug"])])
def test_a_stop_or_takeover_that_comes_first_undoes_on_output(monkeypatch, first, status, outputs):
    run = saver().enqueue("Go")

    def hook(point, held):
        if point == "output_starting":
            fault_points.hooks.clear()
            in_thread(first or testing.resume, run).result()

    monkeypatch.setattr(fault_points, "hooks", [hook])
    with ScriptedModel("Bug"):
        assert (testing.finish(run).status, saved()) == (status, outputs)


@commits
@pytest.mark.parametrize("deleted", ["subject", "thread"])
def test_on_output_may_delete_what_the_run_is_about(deleted):
    def on_output(self, ctx, output):
        Effect.objects.create(name="output", key=output)
        getattr(ctx, deleted).delete()

    run = agent_with(on_output=on_output).enqueue("Go", subject=Effect.objects.create(name="ticket", value=0))
    with ScriptedModel("Spam"):
        testing.finish(run)
    assert saved() == ["Spam"]


@commits
@pytest.mark.skipif(connection.vendor == "sqlite", reason="The hook would hold the only write lock.")
def test_an_on_output_that_hangs_fails_its_run_and_never_commits(monkeypatch):
    release = threading.Event()

    def on_output(self, ctx, output):
        Effect.objects.create(name="output", key=output)
        release.wait(10)

    run = agent_with(on_output=on_output).enqueue("Go")
    with ScriptedModel("Bug"):
        with monkeypatch.context() as patch:
            patch.setattr(completion, "TIMEOUT", 0.3)
            testing.finish(run)
        assert (run.error_code, "did not return" in run.error_detail) == ("on_output", True)
        release.set()
        eventually(lambda: not tool_attempts.abandoned())
        assert saved() == []
        assert (testing.finish(run.retry()).status, saved()) == ("COMPLETED", ["Bug"])


def test_a_run_is_retried_once_and_only_while_it_is_the_last(user):
    agent = agent_with()
    run = agent.enqueue("Go", user=user)
    with pytest.raises(Refused, match="no failed or stopped"):
        run.retry()
    actions.stop_run(run)
    again = run.retry()
    assert (again.status, again.background, again.user, run.retry()) == ("QUEUED", True, user, again)
    again.stop()
    agent.enqueue("Next", thread=run.thread).stop()
    assert run.retry() == again
    with pytest.raises(Refused, match="moved on"):
        again.retry()


def work(*runs):
    """Do what a worker does when it is woken for each of these runs."""
    for run in runs:
        advance(run.thread_id, run.pk)
        run.refresh_from_db()
    return [run.hold or run.status for run in runs]


def label(run):
    return status_of(Thread.objects.get(pk=run.thread_id), None, thorough=False).label


def released():
    """The runs that a sweeper stops holding."""
    held = list(Run.objects.exclude(hold="").values_list("pk", flat=True))
    holds.release()
    return list(sweeper.due().filter(pk__in=held, hold=""))


def test_a_paused_agent_takes_background_work_and_holds_it_until_it_is_resumed():
    agent = saver()
    early = agent.enqueue("Early")
    pause = Pause.objects.create(kind="agent", name=agent.name)
    runs = [early, agent.enqueue("Late"), agent.enqueue("Stopped")]
    with pytest.raises(Refused, match="paused"):
        agent.run("Now")
    assert (work(*runs), released(), label(early)) == (["paused"] * 3, [], "Waiting to be resumed")
    assert (testing.finish(early).status, early.worker) == ("QUEUED", "")
    assert (runs[2].stop(), runs[2].status, runs[2].hold) == (True, "CANCELLED", "")
    pause.delete()
    with ScriptedModel("One", "Two"):
        assert work(*released()) == ["COMPLETED"] * 2


@pytest.mark.parametrize("kind", ["agent", "tool"])
def test_an_approved_call_of_a_background_run_waits_for_the_end_of_a_pause(user, kind):
    agent = agent_with(tool(lambda: "sent", name="send", approval=True))
    with ScriptedModel(call("send"), "Done"):
        run = testing.finish(agent.enqueue("Go", user=user))
        pause = Pause.objects.create(kind=kind, name=agent.name if kind == "agent" else "send")
        assert (testing.approve(run, user).hold, run.calls.get().status) == ("paused", "ready")
        pause.delete()
        assert (work(*released()), run.calls.get().result) == (["COMPLETED"], "sent")


def test_a_run_says_why_its_subagent_is_held():
    helper = agent_with()
    run = agent_with(helper).enqueue("Go")
    with ScriptedModel(call(helper.name, task="Look"), "Found", "Done"):
        work(run)
        pause = Pause.objects.create(kind="agent", name=helper.name)
        assert (testing.finish(run).status, label(run)) == ("RUNNING", "Waiting to be resumed")
        pause.delete()
        assert testing.finish(run).text == "Done"


def test_background_work_waits_for_a_budget_that_renews():
    agent = agent_with(budgets=[{"PER": "agent", "TOKENS": 10_000}])
    with ScriptedModel("One", "Two"):
        agent.run("First")
        Counter.objects.update(used=10_000)
        with pytest.raises(Refused, match="used up"):
            agent.run("Now")
        assert work(run := agent.enqueue("Later")) == ["budget"]
        Counter.objects.all().delete()
        assert work(run) == ["COMPLETED"]


@pytest.mark.parametrize("per", ["run", "agent"])
def test_background_work_that_no_renewal_makes_room_for_fails(per):
    run = agent_with(budgets=[{"PER": per, "TOKENS": 10}]).enqueue("Go")
    assert (work(run), run.error_code) == (["FAILED"], "billing")


def end_the_wait():
    Outage.objects.update(until=database_time(-1))


def test_a_run_backs_off_through_an_outage_at_no_cost_in_steps(configure, settings):
    configure(MODELS=settings.AGENTENKIT["MODELS"], RETRY_SECONDS=0.001)
    run = agent_with(max_steps=1).enqueue(mock.script({"text": "Bug", "fault": 503, "times": 12}))
    for _attempt in range(10):
        assert (work(run), run.status, run.worker, run.crashes) == (["outage"], "QUEUED", "", 0)
        end_the_wait()
    assert (label(run), run.steps.count()) == ("Waiting for the model to be available", holds.KEPT_FAILURES)
    assert not sweeper.due().exists()
    assert (work(run), run.failures) == (["COMPLETED"], 0)


def test_a_run_gives_up_after_an_hour_whether_or_not_it_got_a_turn():
    agent = agent_with()
    runs = [agent.enqueue(mock.script({"fault": 429})) for _each in range(2)]
    assert work(*runs) == ["rate_limit"] * 2
    long_ago = timezone.now() - timedelta(seconds=3601)
    Run.objects.update(failing_since=long_ago)
    Outage.objects.update(since=long_ago)
    end_the_wait()
    assert (work(*runs), {run.error_code for run in runs}) == (["FAILED"] * 2, {"model_rate_limited"})


def test_background_runs_respect_a_rate_limit_together_and_come_back_gradually(configure, mock_model, user):
    configure(RETRY_SECONDS=60)
    tenant = {"MODEL": "openai-chat:mock", "BASE_URL": mock_model.url, "API_KEY": "another-key"}
    agent, other = agent_with(), agent_with(get_model=lambda self, ctx: tenant)
    first = agent.enqueue(mock.script({"text": "Bug", "fault": 429, "times": 1}))
    runs = [agent.enqueue(mock.script("Bug")) for _each in range(7)]
    assert (work(first, *runs), Step.objects.count(), released()) == (["rate_limit"] * 8, 1, [])

    assert work(other.enqueue("Hello")) == ["COMPLETED"]
    with CaptureQueriesContext(connection) as queries:
        assert work(actions.send(user, "Hello", agent=agent.name)) == ["COMPLETED"]
    assert "agentenkit_outage" not in str(queries.captured_queries)
    assert agent.run("Hello").status == "COMPLETED"

    end_the_wait()
    assert [work(*released()) for _each in range(3)] == [["COMPLETED"] * count for count in (1, 2, 4)]


def test_a_run_that_keeps_failing_holds_up_no_others(configure):
    configure(RETRY_SECONDS=0.001)
    agent = agent_with()
    assert work(bad := agent.enqueue(mock.script({"fault": 500}))) == ["outage"]
    Outage.objects.all().delete()
    assert (work(bad), Outage.objects.count()) == (["outage"], 0)


def test_background_runs_go_straight_to_the_fallback_of_a_limited_model(configure, settings):
    with_fallback = settings.AGENTENKIT["MODELS"]["default"] | {"FALLBACKS": [testing.FunctionModel(lambda _: "Spare")]}
    configure(MODELS={"default": with_fallback}, RETRY_SECONDS=60)
    runs = [agent_with().enqueue(mock.script({"fault": 429})) for _each in range(2)]
    assert (work(*runs), [run.steps.count() for run in runs]) == (["COMPLETED"] * 2, [2, 1])


def test_a_long_retry_after_is_waited_for_without_a_worker():
    run = agent_with().enqueue("Go")
    with ScriptedModel(ModelFailure("unavailable", "Down", retry_after=600)):
        assert work(run) == ["outage"]
    assert run.next_wake_at > timezone.now() + timedelta(seconds=500)


def test_erasure_takes_the_time_zone_from_a_run_in_anothers_thread(user):
    agent = agent_with()
    with timezone.override("Asia/Tokyo"):
        run = agent.enqueue("Go", user=user, thread=agent.import_history([]))
    erase_user(user)
    run.refresh_from_db()
    assert (run.user, run.time_zone) == (None, "")

"""Background jobs: saving the output, retrying, and waiting through pauses, used-up budgets and outages."""

import pytest
from django.db import OperationalError, transaction
from pydantic import BaseModel

from agentenkit import Network, Refused, RunFailed, actions, testing
from agentenkit.engine import fault_points
from agentenkit.models import Run, Thread
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, in_thread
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

"""A worker writes using its own copy of the thread, and must notice when that copy is out of date."""

import pytest
from django.db import OperationalError, connection

from agentenkit import actions, signals, testing, tool
from agentenkit.db.writes import BatchedWrites
from agentenkit.engine import fault_points
from agentenkit.engine.runner import advance
from agentenkit.models import Event, Run, Step, Thread
from agentenkit.testing import ScriptedModel, call
from tests.support.engine import agent_with, in_thread, transcript

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_worker_writes_nothing_to_a_new_thread_that_took_the_id_of_its_deleted_one(monkeypatch, user):
    agent = agent_with()
    old = actions.send(user, "Old", agent=agent.name)

    def begin_again():
        seq = Thread.objects.get().seq
        actions.delete_thread(user, old.thread_id)
        actions.send(user, "New", agent=agent.name, thread_id=old.thread_id, create=True)
        for at in range(Thread.objects.get().seq, seq):
            actions.rename_thread(user, old.thread_id, f"Title {at}")
        assert Thread.objects.get().seq == seq

    monkeypatch.setattr(
        fault_points, "hooks", [lambda name, run: name == "claimed" and in_thread(begin_again).result()]
    )
    advance(old.thread_id, old.pk)
    assert not Event.objects.filter(run_id=old.pk).exists()
    assert Run.objects.get().status == "QUEUED"


def test_a_subagents_turn_begins_at_its_task_although_it_was_queued_twice(monkeypatch, user):
    insert, failed = BatchedWrites.insert, []

    def fail_once(writes, *rows):
        if isinstance(rows[0], Run) and rows[0].root_id and not failed:
            failed.append(rows[0])
            raise OperationalError("database is locked")
        insert(writes, *rows)

    monkeypatch.setattr(BatchedWrites, "insert", fail_once)
    helper = agent_with(description="Helps.")
    renamed = []

    def rename_before_the_retry():
        if failed and not renamed and not connection.in_atomic_block:
            renamed.append(actions.rename_thread(user, failed[0].thread_id, "Renamed"))

    monkeypatch.setattr("agentenkit.db.retries.close_connections", rename_before_the_retry)
    with ScriptedModel(call(helper.name, task="Help"), "Helped", "Done"):
        agent_with(helper).run("Go", user=user)
    child = Run.objects.get(root__isnull=False)
    assert renamed
    assert child.turn_seq == child.messages.get(role="user").seq


@pytest.mark.parametrize("lands", [True, False])
def test_each_step_and_signal_comes_once_although_every_first_commit_seems_to_fail(monkeypatch, user, lands):
    agent, heard, commits = agent_with(tool(lambda: "ok", name="look")), [], []
    run, commit = agent.enqueue("Go", user=user), connection.commit

    def every_other():
        commits.append(None)
        if len(commits) % 2 == 0:
            return commit()
        commit() if lands else connection.rollback()
        raise OperationalError("database is locked")

    def hear(signal, **kwargs):
        heard.append(signal)

    expected = [signals.run_started, signals.message_added, signals.call_finished, signals.message_added]
    for signal in [*expected, signals.run_ended]:
        signal.connect(hear)
    with ScriptedModel(call("look"), "Done"), monkeypatch.context() as patch:
        patch.setattr(connection, "commit", every_other)
        advance(run.thread_id, run.pk)
    thread = testing.finish(run).thread
    assert (heard, len(commits)) == ([*expected, signals.run_ended], 12)
    assert (transcript(thread), Step.objects.count()) == ([("user", "Go"), ("assistant", "Done")], 2)
    assert Event.objects.count() == Thread.objects.get().seq

from datetime import timedelta

import pytest
from celery import Celery
from celery.beat import Scheduler

from agentenkit import testing
from agentenkit.models import Run
from agentenkit.testing import ScriptedModel
from tests.support.engine import agent_with

pytestmark = pytest.mark.django_db


def test_beat_starts_a_recurring_run_once_for_each_key():
    agent, days = agent_with(), ["monday", "monday", "tuesday"]
    with Celery("host", broker="memory://localhost/", set_as_current=False, fixups=[]) as app:
        app.conf.task_always_eager = True
        app.conf.beat_schedule = {"nightly": {"task": "nightly", "schedule": timedelta(0)}}

        @app.task(name="nightly", shared=False)
        def nightly():
            agent.enqueue("Check the accounts.", idempotency_key=days.pop(0))

        beat = Scheduler(app)
        for _ in range(20):
            if days:
                beat.tick()
        beat.connection.release()

    assert days == []
    with ScriptedModel("Checked.", "Checked."):
        assert [testing.finish(run).text for run in Run.objects.all()] == ["Checked.", "Checked."]

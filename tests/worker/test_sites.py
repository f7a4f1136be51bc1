import pytest
from django.db import connection

from agentenkit.models import Message, Run, Thread
from tests.agents.plain import Elsewhere, Plain
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually


def clone(run, times):
    """Copies of a queued run, each with its own thread and message. Enqueuing so many would take a minute."""
    thread, own = f"md5('thread{run.pk}' || n)::uuid", f"md5('run{run.pk}' || n)::uuid"
    for model, pk, changed in [
        (Thread, run.thread_id, {"id": thread, "run_id": own}),
        (Run, run.pk, {"id": own, "thread_id": thread}),
        (Message, run.messages.get(role="user").pk, {"id": own, "thread_id": thread, "run_id": own}),
    ]:
        columns = [field.column for field in model._meta.concrete_fields]
        values, table = ", ".join(changed.get(column, f'"{column}"') for column in columns), model._meta.db_table
        names = ", ".join(f'"{column}"' for column in columns)
        with connection.cursor() as cursor:
            select = f"SELECT {values} FROM {table}, generate_series(1, %s) n WHERE id = %s"
            cursor.execute(f"INSERT INTO {table} ({names}) {select}", [times, pk])


def test_a_worker_finds_a_run_whose_wake_up_never_came(live_site):
    # This process has no broker, so it can wake nobody.
    run = Plain.enqueue(script(call("noop", n=1), "Done"))
    eventually(lambda: Run.objects.get(pk=run.pk).text == "Done")


@pytest.mark.once
def test_ten_thousand_background_runs_keep_no_chat_waiting_and_queues_are_kept_apart(make_site):
    site = make_site(mode="production", workers=0)
    apart, first = Elsewhere.enqueue("Hello"), Plain.enqueue(script({"text": "Slow", "delay": 1}))
    clone(first, 9_999)
    site.start_worker("--threads=4", "--queues=agentenkit")
    eventually(lambda: Run.objects.filter(status="COMPLETED").exists())

    sent = site.http(make_user()).post("/api/agent/run", json={"agent": "plain", "prompt": "Hello"}).json()
    eventually(lambda: Run.objects.get(pk=sent["runId"]).status == "COMPLETED")
    assert Run.objects.filter(status="QUEUED").count() > 9_000
    assert Run.objects.filter(status="RUNNING").count() <= 2
    assert Run.objects.get(pk=apart.pk).status == "QUEUED"
    site.start_worker("--queues=elsewhere")
    eventually(lambda: Run.objects.get(pk=apart.pk).status == "COMPLETED")

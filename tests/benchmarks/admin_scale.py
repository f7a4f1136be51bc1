"""Times the admin on a PostgreSQL of its own, with 1,000,000 messages and 100,000 runs.

python -m tests.benchmarks.admin_scale
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import django

from tests.support.services import Postgres

THREADS, RUNS, MESSAGES, STEPS, CALLS, USERS = 20_000, 100_000, 1_000_000, 500_000, 400_000, 2_000
DAYS = 30
FILLER = "Thank you for asking about your order. It left our warehouse on Monday and should arrive within three days. "


def key(kind, number):
    return f"md5('{kind}' || ({number}))::uuid"


def moment(count):
    """Rows come in the order of their time, evenly over the days."""
    return f"now() - interval '{DAYS} days' * (1 - n::float / {count})"


def insert(model, count, /, **columns):
    """`count` rows, with SQL in terms of `n` for these fields, and their defaults for the others."""
    from django.db import connection

    fields = [field for field in model._meta.concrete_fields if field.name in columns or not field.primary_key]
    values = [columns.get(field.name, "%s").replace(" % ", " %% ") for field in fields]
    defaults = [
        field.get_db_prep_save(field.get_default(), connection) for field in fields if field.name not in columns
    ]
    names = ", ".join(f'"{field.column}"' for field in fields)
    with connection.cursor() as cursor:
        rows = f"SELECT {', '.join(values)} FROM generate_series(0, {count - 1}) n"
        cursor.execute(f"INSERT INTO {model._meta.db_table} ({names}) {rows}", defaults)


def seed():
    from django.contrib.auth.models import User
    from django.db import connection

    from agentenkit.models import AuditRecord, Feedback, Message, Run, Step, Thread, ToolCall

    def of_run(count):
        return key("run", f"n / {count // RUNS}")

    def of_thread(count):
        return key("thread", f"n / {count // THREADS}")

    agent = "'agent-' || n % 5"
    insert(User, USERS, username="'user-' || n", email="'user-' || n || '@example.com'")
    insert(
        Thread,
        THREADS,
        id=key("thread", "n"),
        user=f"1 + n % {USERS}",
        scope="'tenant-' || n % 50",
        agent=agent,
        title="'About order ' || n",
        run=key("run", f"n * {RUNS // THREADS} + {RUNS // THREADS - 1}"),
        seq="100",
        flags="1 + n % 127",
        flagged_at=moment(THREADS),
        flagged_run_id=key("run", f"n * {RUNS // THREADS}"),
        updated_at=moment(THREADS),
    )
    insert(
        Run,
        RUNS,
        id=key("run", "n"),
        thread=of_thread(RUNS),
        user=f"1 + n / {RUNS // THREADS} % {USERS}",
        agent=agent,
        status="CASE WHEN n % 1000 = 4 THEN 'WAITING_FOR_INPUT' WHEN n % 50 = 0 THEN 'FAILED' ELSE 'COMPLETED' END",
        text=f"'{FILLER}'",
        **dict.fromkeys(["created_at", "started_at", "ended_at"], moment(RUNS)),
    )
    text = f"'{FILLER * 2}' || 'Parcel p' || n"
    insert(
        Message,
        MESSAGES,
        id=key("message", "n"),
        thread=of_thread(MESSAGES),
        run=of_run(MESSAGES),
        seq=f"n % {MESSAGES // THREADS}",
        role="CASE WHEN n % 2 = 0 THEN 'user' ELSE 'assistant' END",
        text=text,
        parts=f"jsonb_build_array(jsonb_build_object('type', 'text', 'text', {text}))",
    )
    insert(
        Step,
        STEPS,
        id=key("message", "2 * n + 1"),
        run=of_run(STEPS),
        seq="n",
        status="'done'",
        agent=agent,
        model="'model-' || n % 3",
        input_tokens="1000 + n % 700",
        output_tokens="n % 300",
        cost_micros="n % 9000",
        started_at=moment(STEPS),
        ended_at=f"{moment(STEPS)} + interval '2 seconds'",
    )
    insert(
        ToolCall,
        CALLS,
        id=key("call", "n"),
        thread=of_thread(CALLS),
        run=of_run(CALLS),
        message=key("message", f"n * {MESSAGES // RUNS}::bigint / {CALLS // RUNS}"),
        agent=agent,
        name="'tool-' || n % 20",
        status="CASE WHEN n % 4000 = 16 THEN 'waiting' ELSE 'done' END",
        approval_timeout="interval '1 day'",
        created_at=moment(CALLS),
    )
    insert(
        Feedback,
        RUNS,
        id=key("feedback", "n"),
        thread=of_thread(RUNS),
        run=of_run(RUNS),
        message=key("message", f"n * {MESSAGES // RUNS} + 1"),
        rating="CASE WHEN n % 4 = 0 THEN 'down' ELSE 'up' END",
        comment="'Too slow'",
        updated_at=moment(RUNS),
    )
    insert(AuditRecord, RUNS, action="'approved'", actor=f"1 + n % {USERS}", thread_id=of_thread(RUNS))
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")


def measure():
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    from agentenkit.models import Run
    from tests.support.users import client_for, make_user

    client, run = client_for(make_user(is_staff=True, is_superuser=True)), Run.objects.earliest("created_at")
    pages = ["run/", "run/?p=2000", "run/?status__exact=FAILED&agent=agent-0", "run/?login=user-7", "run/?q=user-77"]
    pages += ["run/?q=p123456", "run/?q=warehouse", "run/?q=absent", "run/?q=warehouse&login=user-7"]
    pages += ["run/?q=warehouse+absent", "run/?q=absent&status__exact=COMPLETED", f"run/{run.pk}/change/"]
    pages += ["thread/", "thread/?q=p123456", f"thread/{run.thread_id}/change/"]
    pages += ["toolcall/", "toolcall/?p=8000", "toolcall/?status__exact=waiting", "toolcall/?q=absent", "auditrecord/"]
    pages += ["auditrecord/?q=user-77", "overview/", "overview/live/", "overview/?days=30"]
    pages += [f"{model}/?q={str(run.pk)[:8]}" for model in ("run", "thread", "toolcall", "auditrecord")]
    pages += ["reviewqueue/", "reviewqueue/?reason=failed&agent=agent-0&p=30"]
    pages += ["run/states/", "thread/?q=p123456+warehouse", "thread/?q=überraschung"]
    pages += [f"usagereport/?by={by}&days={days}" for days in (7, 30) for by in ("agent", "user", "scope", "run")]
    for page in pages:
        times = []
        for _ in range(3):
            with CaptureQueriesContext(connection) as queries:
                began = time.perf_counter()
                assert client.get(f"/admin/agentenkit/{page}").status_code == 200, page
                times.append(time.perf_counter() - began)
        slowest = max(float(query["time"]) for query in queries)
        print(
            f"{statistics.median(times) * 1000:6.0f} ms {len(queries):3} queries, the slowest {slowest:.3f} s  {page}"
        )


def main(seed, measure):
    from django.core.management import call_command

    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory)) as postgres:
        os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", TEST_DATABASE_URL=postgres.url)
        django.setup()
        call_command("migrate", verbosity=0)
        seed()
        measure()


if __name__ == "__main__":
    main(seed, measure)

"""What `find_records` adds to the time of its queries, on a PostgreSQL of its own with 1,000,000 rows.

python -m tests.benchmarks.records_scale
"""

import time
from types import SimpleNamespace

from tests.benchmarks.admin_scale import insert, main, moment

ROWS, BENCHES, REPEATS = 1_000_000, 100, 7
FIELDS = ["title", "status", "price", "due", "started", "bench__name"]


def seed():
    from django.db import connection

    from tests.contrib.workshop.models import Bench, Job

    insert(Bench, BENCHES, owner="'me'", name="'Bench ' || n")
    insert(
        Job,
        ROWS,
        owner="CASE WHEN n % 10 = 0 THEN 'other' ELSE 'me' END",
        title="'Job ' || n",
        status="CASE WHEN n % 7 = 0 THEN 'o' ELSE 'd' END",
        price="n % 10000 / 100.0",
        started=moment(ROWS),
        bench=f"1 + n % {BENCHES}",
    )
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")


def cases():
    """Each find's arguments, and the queryset that a developer would write for it."""
    from tests.contrib.workshop.models import Job

    mine = Job.objects.filter(owner="me").order_by("pk")
    return {
        "one record": ({"filters": [{"field": "id", "value": 500_002}]}, mine.filter(pk=500_002)),
        "first page": ({}, mine),
        "filtered and ordered": (
            {"filters": [{"field": "status", "value": "o"}], "order_by": ["-price"]},
            mine.filter(status="o").order_by("-price", "pk"),
        ),
        "through a relation": (
            {"filters": [{"field": "bench__name", "value": "Bench 3"}]},
            mine.filter(bench__name="Bench 3", bench__owner="me"),
        ),
    }


def timed(work):
    """Milliseconds in all, milliseconds of this process's CPU, and the number of queries."""
    from django.db import connection

    from agentenkit.db.routers import on_primary

    queries = []
    with on_primary(), connection.execute_wrapper(lambda execute, *query: queries.append(1) or execute(*query)):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        return (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000, len(queries)


def measure():
    from agentenkit.contrib.records import ModelAccess, Records
    from tests.agents.records import Benches
    from tests.contrib.workshop.models import Job

    class Jobs(ModelAccess):
        model = Job
        fields = FIELDS

        def get_queryset(self, ctx):
            return Job.objects.filter(owner="me")

    ctx = SimpleNamespace(user=SimpleNamespace(pk=1, username="me", has_perm=lambda permission: False))
    find = Records(Jobs, Benches).list_tools(ctx)[0]
    print("| find | queryset, ms | find, ms | CPU added, ms | queries |\n| --- | --- | --- | --- | --- |")
    for name, (arguments, rows) in cases().items():
        contenders = [
            lambda rows=rows: (rows.count(), list(rows.values("id", *FIELDS)[:20])),
            lambda arguments=arguments: find.invoke(ctx, {"model": "workshop.job", **arguments}),
        ]
        turns = [[timed(work) for work in contenders] for _ in range(REPEATS)]
        plain, ours = ([min(each) for each in zip(*own, strict=True)] for own in zip(*turns, strict=True))
        print(f"| {name} | {plain[0]:.1f} | {ours[0]:.1f} | {ours[1] - plain[1]:.1f} | {ours[2]} |")


if __name__ == "__main__":
    main(seed, measure)

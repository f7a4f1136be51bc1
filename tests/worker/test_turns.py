"""Which queued runs a sweeper wakes next."""

from collections import Counter

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit.models import Run
from agentenkit.worker.sweeper import overdue
from agentenkit.worker.turns import Turns
from tests.agents.plain import Plain
from tests.support.users import make_user
from tests.worker.test_sites import clone

pytestmark = pytest.mark.django_db


def make_due():
    Run.objects.update(next_wake_at="2020-01-01T00:00Z")


def wake(turns, room):
    return overdue(None, Run.Priority.BACKGROUND, turns, room)


@pytest.mark.parametrize("room", [1, 12])
def test_tenants_take_turns_and_so_do_the_people_in_each(room):
    ann, bob = make_user(), make_user()
    for scope, user in [("", None), ("a", ann), ("a", bob), ("b", bob)] * 6:
        Plain.enqueue("Hello", scope=scope, user=user)
    make_due()
    turns = Turns(lambda *owner: 100)
    woken = Counter((run.scope, run.user) for _ in range(12 // room) for run in wake(turns, room))
    assert woken == {("", None): 4, ("a", ann): 2, ("a", bob): 2, ("b", bob): 4}


def test_a_tenant_that_has_its_share_is_passed_over():
    for scope in "aabb":
        Plain.enqueue("Hello", scope=scope)
    make_due()
    assert [run.scope for run in wake(Turns(lambda scope, *account: 0 if scope == "a" else 9), 2)] == ["b", "b"]


@pytest.mark.skipif(connection.vendor != "postgresql", reason="It reads PostgreSQL's plans")
def test_choosing_among_ten_thousand_runs_reads_only_a_few():
    def rows_read(plan):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        return max([own, *map(rows_read, plan.get("Plans", ()))])

    big, _small = Plain.enqueue("Hello", scope="big"), Plain.enqueue("Hello", scope="small")
    make_due()
    clone(big, 9_999)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE agentenkit_run")
        turns = Turns(lambda *owner: 100)
        with CaptureQueriesContext(connection) as queries:
            assert {run.scope for _ in range(2) for run in wake(turns, 4)} == {"big", "small"}
            assert not overdue(None, Run.Priority.PERSON, Turns(lambda *owner: 100), 4)
        reads = [query["sql"] for query in queries if query["sql"].startswith("SELECT")]
        assert len(reads) <= 20
        for sql in reads:
            cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")
            assert rows_read(cursor.fetchone()[0][0]["Plan"]) < 20, sql

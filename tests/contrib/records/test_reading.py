import csv
import io
import json
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import Count, Manager, Q
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentenkit import Agent, Refused, ToolError
from agentenkit.contrib.records import ModelAccess, Records
from agentenkit.db.routers import on_primary
from agentenkit.testing import ScriptedModel
from agentenkit.testing import call as calls
from tests.agents.records import Benches, Foreman, Jobs, Slots
from tests.contrib.records.support import JOB, ME, ask, find, records_with, run_call, summarize, titles, where
from tests.contrib.workshop.models import Bench, Job, Note, Slot, Tag
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db


def job(title="a", owner="me", **values):
    return Job.objects.create(title=title, owner=owner, **values)


def error(query, **arguments):
    with pytest.raises((ToolError, Refused)) as raised:
        query(**arguments)
    return str(raised.value)


def test_values_have_one_form_on_every_database():
    values = {"price": 3, "due": date(2024, 1, 2), "effort": timedelta(minutes=90), "details": {"a": [1]}}
    job(started=datetime(2024, 6, 30, 22, 30, tzinfo=UTC), **values)
    with timezone.override("Europe/Berlin"):
        (row,) = find(filters=where("started", "exact", "2024-07-01T00:30") + where("status", "in", ["open"]))["rows"]
    expected = {"price": "3.00", "due": "2024-01-02", "effort": "01:30:00", "details": {"a": [1]}, "urgent": False}
    assert row.items() >= (expected | {"started": "2024-07-01T00:30:00+02:00", "status": "o", "tags": []}).items()
    measures = [{"fn": "avg", "field": "effort"}, {"fn": "max", "field": "due"}, {"fn": "avg", "field": "price"}]
    assert summarize(group_by=["due__week", "due__quarter", "urgent"], measures=measures) == [
        {"due__week": "2024-W01", "due__quarter": "2024-Q1", "urgent": False, "count": 1}
        | {"effort__avg": "01:30:00", "due__max": "2024-01-02", "price__avg": "3.00"}
    ]


@pytest.mark.parametrize(
    "name", ["secret", "bench__secret", "bench__owner", "title__length", "details__a", "notes", "?", "secret__month"]
)
@pytest.mark.once
def test_an_undeclared_field_gets_the_error_of_one_that_does_not_exist(name):
    for query, arguments in [
        (find, lambda name: {"filters": where(name, "exact", "x")}),
        (find, lambda name: {"order_by": [name]}),
        (summarize, lambda name: {"group_by": [name]}),
        (summarize, lambda name: {"measures": [{"fn": "max", "field": name}]}),
    ]:
        message = error(query, **arguments(name))
        assert message == error(query, **arguments("nothing")).replace("nothing", name)
        assert "title, code, status" in message


@pytest.mark.parametrize(
    ("filters", "says"),
    [
        (where("status", "exact", "late"), '"o" (Open), "d" (Done)'),
        (where("title", "regex", "a"), "icontains"),
        (where("price", "icontains", "1"), "exact, in, isnull, lt"),
        (where("details", "exact", "1"), "isnull"),
        (where("price", "gt", "NaN"), "a number"),
        (where("price", "gt", "1e999999"), "a number"),
        (where("id", "in", [2**70]), "a whole number"),
        (where("id", "exact", 1.5), "a whole number"),
        (where("due", "lt", "tomorrow"), "2030-12-31"),
        (where("due", "lt", None), "2030-12-31"),
        (where("started", "lte", "9999-12-31"), "2030-12-31"),
        (where("started", "lte", "2024-02-30"), "2030-12-31"),
        (where("effort", "gt", "999999999 00:00:00"), "a duration"),
        (where("urgent", "exact", "perhaps"), "true or false"),
        (where("price", "range", [1]), "two values"),
    ],
)
def test_a_wrong_value_is_explained(filters, says):
    assert says in error(find, filters=filters)


def test_a_related_value_is_not_summed_for_each_row_that_points_to_it():
    assert "summarize that model" in error(summarize, measures=[{"fn": "sum", "field": "bench__budget"}])


def test_a_model_that_may_not_be_viewed_does_not_exist():
    job(bench=Bench.objects.create(owner="me", name="Oak"))
    records = records_with(Benches, has_permission=lambda *given: False)
    assert "workshop.bench" not in error(find, model="nothing", records=records)
    assert "There is no model" in error(find, model="workshop.bench", records=records)
    assert find(records=records)["rows"][0]["bench__name"] is None


def test_each_step_of_a_path_is_checked():
    theirs = job(owner="other", bench=Bench.objects.create(owner="me", name="Oak"))
    note = Note.objects.create(owner="me", job=theirs, text="Hello")
    assert find("workshop.note", filters=where("id", "exact", str(note.pk)))["rows"] == [
        {"id": str(note.pk), "text": "Hello", "job": None, "job__bench__name": None}
    ]


def test_a_field_can_be_readable_in_some_rows_only():
    job("a", price=1), job("b", price=2, urgent=True)
    records = records_with(get_field_filter=lambda self, ctx, name: Q(urgent=True) if name == "price" else None)
    assert [row["price"] for row in find(records=records)["rows"]] == [None, "2.00"]
    assert titles(records=records, filters=where("price", "lt", 5)) == ["b"]
    assert summarize(records=records, measures=[{"fn": "sum", "field": "price"}]) == [
        {"price__sum": "2.00", "count": 2}
    ]


def test_an_annotation_is_a_field():
    first = job("a")
    job("b")
    Note.objects.bulk_create([Note(job=first), Note(job=first)])
    first.tags.add(*Tag.objects.bulk_create([Tag(owner="me", name="x"), Tag(owner="me", name="x")]))
    rows = Job.objects.annotate(n=Count("notes"))
    records = records_with(fields=["title", "n", "tags__name"], get_queryset=lambda self, ctx: rows[:5])
    assert titles(records=records, filters=where("n", "gt", 1) + where("tags__name", "exact", "x")) == ["a"]
    assert titles(records=records, order_by=["n"]) == ["b", "a"]
    assert summarize(records=records, group_by=["n"]) == [{"n": 0, "count": 1}, {"n": 2, "count": 1}]
    assert summarize(records=records, measures=[{"fn": "sum", "field": "n"}]) == [{"n__sum": 2, "count": 2}]


@pytest.mark.parametrize(
    "shape", [lambda rows: rows, lambda rows: rows.distinct(), lambda rows: rows[:5], lambda rows: rows.union(rows)]
)
def test_a_composite_key_is_a_list(shape):
    bench = Bench.objects.create(owner="me", name="Oak")
    job("a", bench=bench), job("hidden", owner="other", bench=bench)
    for number, owner in enumerate(["me", "me", "other"]):
        Slot.objects.create(day=date(2024, 1, 2), number=number, owner=owner, hours=3, bench=bench)
    records = records_with(Slots, get_queryset=lambda self, ctx: shape(Slot.objects.filter(owner="me")))
    asked = {"model": "workshop.slot", "records": records}
    filters = where("id", "in", [["2024-01-02", 1], ["2024-01-02", 2]]) + where("bench__job__title", "exact", "a")
    (row,) = find(filters=filters, order_by=["-id"], **asked)["rows"]
    assert (row["id"], row["bench__job__title"]) == (["2024-01-02", 1], ["a"])
    assert summarize(group_by=["bench__job__title"], **asked) == [{"bench__job__title": "a", "count": 2}]


def test_distinct_on_keeps_the_rows_that_its_order_picks():
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has no DISTINCT ON")
    job("a", price=1), job("a", price=2)
    records = records_with(get_queryset=lambda self, ctx: Job.objects.order_by("title", "-price").distinct("title"))
    assert [row["price"] for row in find(records=records)["rows"]] == ["2.00"]
    assert titles(records=records, filters=where("price", "exact", 1)) == []


def test_the_number_of_queries_is_constant():
    def count():
        with CaptureQueriesContext(connection) as queries:
            find(limit=50)
        return len(queries)

    job()
    few = count()
    Job.objects.bulk_create(Job(owner="me", bench=Bench.objects.create(owner="me")) for _ in range(30))
    assert count() == few


def test_limits_are_reported():
    Job.objects.bulk_create(Job(owner="me", title=str(number), details="x" * 5000) for number in range(60))
    records = records_with(max_rows=2)
    found = find(records=records, limit=50)
    assert (found["total"], len(found["rows"])) == (60, 2)
    assert "row limit" in found["note"]
    assert "2 of 60 groups" in ask("summarize_records", records=records, group_by=["title"])["note"]
    long = find(limit=60)
    assert len(json.dumps(long)) < 32_000
    assert f"use offset {len(long['rows'])}" in long["note"]
    assert "[Cut" in long["rows"][0]["details"]
    assert find(limit=1)["rows"][0]["details"] == "x" * 5000


def test_the_database_stops_a_slow_query():
    job()
    slow = "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000000) SELECT max(i) FROM n)"
    records = records_with(timeout=0.05, get_queryset=lambda self, ctx: Job.objects.filter(pk__lt=RawSQL(slow, [])))
    assert "time limit of 0.05 seconds" in error(find, records=records)
    assert "time limit of 0.05 seconds" in error(summarize, records=records)
    assert find()["total"] == 1
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            assert cursor.execute("SHOW statement_timeout").fetchone() == ("0",)


@on_primary()
@pytest.mark.once
def test_many_models_are_named_and_described_on_request():
    described = Foreman.tools[0].list_tools(ME)[0].description
    assert '- status: text; one of "o" (Open), "d" (Done); writable' in described
    assert "What the customer asked for" in described
    assert "secret" not in described
    many = Records(*(type("Many", (Jobs,), {"label": f"app.model{number}"}) for number in range(100)))
    described = many.list_tools(ME)[0].description
    assert "app.model99" in described
    assert len(described) < 3000
    assert "Open" in find("app.model99", records=many, limit=0)["fields"]["status"]


@pytest.mark.parametrize(
    ("attributes", "says"),
    [
        ({"get_queryset": ModelAccess.get_queryset}, "no get_queryset"),
        ({"fields": []}, "no fields"),
        ({"fields": "__all__"}, "a list of names"),
        ({"fields": ["bench__nmae"]}, "no field 'nmae'"),
        ({"writable": ["bench__name"]}, "cannot write"),
        ({"allow": ["update"]}, "add, change, delete"),
    ],
)
@pytest.mark.once
def test_a_mistake_in_a_declaration_is_refused(attributes, says):
    with pytest.raises(ImproperlyConfigured, match=says):
        records_with(**attributes)


@pytest.mark.once
def test_a_card_has_a_table_with_links_and_a_chart(user):
    made = job("<b>Hinge</b>", user.username, price=-2)
    job("Lid", user.username, price=6, status="d")
    call = run_call(user, "find_records")
    page = client_for(user).get("/chat/", {"thread": call.thread_id}).text
    assert f'<a href="/jobs/{made.pk}/">' in page
    assert "&lt;b&gt;Hinge" in page
    assert f"/records/{call.pk}.csv" in page
    call = run_call(user, "summarize_records", group_by=["status"], measures=[{"fn": "sum", "field": "price"}])
    page = client_for(user).get("/chat/", {"thread": call.thread_id}).text
    assert '<bdi>Done</bdi><svg width="100%" height="14"><rect x="25.00%" width="75.00%"' in page


def download(user, call):
    return client_for(user).get(f"/records/{call.pk}.csv")


def csv_rows(user, call):
    return list(csv.DictReader(io.StringIO(download(user, call).content.decode("utf-8-sig"))))


def test_a_download_has_the_whole_result_and_text_stays_text(user):
    texts = ["=1+1", " @SUM(A1)", "-2+3", "\tx", "007", "a;=1+1", 'ü, "b"\n- c']
    for text in texts:
        job(text, user.username, price=Decimal("-1.50"), started=datetime(2024, 1, 1, tzinfo=UTC))
    with timezone.override("Asia/Tokyo"):
        call = run_call(user, "find_records", limit=1, offset=1)
    rows = csv_rows(user, call)
    assert [row["title"] for row in rows] == [*(f"'{text}" for text in texts[:5]), "a;'=1+1", texts[6]]
    assert (rows[0]["price"], rows[0]["started"]) == ("-1.50", "2024-01-01T09:00:00+09:00")
    assert csv_rows(user, run_call(user, "summarize_records", group_by=["status"])) == [{"status": "o", "count": "7"}]


@pytest.mark.once
def test_a_subagents_download_runs_inside_its_parents_around_step(user, monkeypatch):
    tenant = ContextVar("tenant", default="")

    class Office(Agent):
        name = "office"
        tools = [Foreman]

        @contextmanager
        def around_step(self, ctx):
            token = tenant.set("north")
            yield
            tenant.reset(token)

    job("a", "north"), job("b", "")
    monkeypatch.setattr(Jobs, "get_queryset", lambda self, ctx: Job.objects.filter(owner=tenant.get()))
    with ScriptedModel(calls("foreman", task="List"), calls("find_records", model=JOB), "One.", "One."):
        run = Office.run("Go", user=user)
    assert [row["title"] for row in csv_rows(user, run.thread.calls.get(name="find_records"))] == ["a"]


@pytest.mark.once
def test_a_download_asks_for_access_again(user, monkeypatch, client):
    job("a", user.username), job("b", user.username)
    call = run_call(user, "find_records")
    assert download(make_user(is_superuser=True), call).status_code == 404
    assert client.get(f"/records/{call.pk}.csv").status_code == 404
    monkeypatch.setattr(Jobs, "max_export_rows", 1)
    assert "limit of 1 rows" in download(user, call).text
    Job.objects.filter(title="a").update(owner="other")
    assert [row["title"] for row in csv_rows(user, call)] == ["b"]
    monkeypatch.setattr(Foreman, "access", "staff")
    assert download(user, call).status_code == 403


def test_a_list_leaves_out_what_its_models_default_manager_hides(monkeypatch):
    class Live(Manager):
        def get_queryset(self):
            return super().get_queryset().exclude(owner="deleted")

    row = Job.objects.create(owner="me")
    row.tags.set(Tag.objects.create(owner=owner, name=owner) for owner in ("kept", "deleted"))
    manager = Live()
    manager.model = Tag
    monkeypatch.setattr(Tag._meta, "default_manager", manager)
    assert find(records=Records(Jobs))["rows"][0]["tags__name"] == ["kept"]
    assert find(records=Records(Jobs), search="deleted")["total"] == 0

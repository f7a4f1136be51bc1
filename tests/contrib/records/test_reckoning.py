"""Finds and summaries equal a reckoning in plain Python over what the user may see, whatever else the tables hold."""

import operator
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from zoneinfo import ZoneInfo

import pytest
from django.db import transaction
from django.db.models import Count, F, Q, Window
from django.db.models.functions import RowNumber
from django.utils import timezone
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.contrib.records.support import find, records_with, summarize
from tests.contrib.workshop.models import Bench, Job, Note, Tag

pytestmark = pytest.mark.django_db

BERLIN = ZoneInfo("Europe/Berlin")
# Around the ends of 31 March 2024 in Berlin, which had 23 hours and ended a month.
MOMENTS = [datetime(2024, 3, day, hour, 30, tzinfo=UTC) for day in (30, 31) for hour in (21, 22, 23)]
PRICES = [Decimal(each) for each in ("0.10", "0.20", "-3.05", "1234567.89")]
WORDS = ["a", "b", "ab"]


def mine():
    return Job.objects.filter(owner="me")


# All have the same rows.
QUERYSETS = {
    "plain": mine,
    "joined": lambda: mine().filter(Q(notes__text__gte="") | Q(notes=None)),
    "distinct": lambda: mine().filter(Q(tags__name__gte="") | Q(tags=None)).distinct(),
    "aggregated": lambda: mine().annotate(n=Count("notes")),
    "repeated by an annotation": lambda: mine().annotate(n=F("notes__text")),
    "repeated by its order": lambda: mine().order_by("notes__text"),
    "window": lambda: mine().annotate(n=Window(RowNumber(), partition_by="pk")).filter(n=1),
    "sliced": lambda: Job.objects.order_by("owner")[: mine().count()],
    "distinct and sliced": lambda: mine().distinct()[:99],
    "union": lambda: mine().order_by().union(mine().filter(status="o").order_by(), all=True),
    "values": lambda: mine().values("title"),
    "deferred": lambda: mine().only("secret"),
}
RECORDS = {name: records_with(get_queryset=lambda self, ctx, make=make: make()) for name, make in QUERYSETS.items()}

words, owners = st.sampled_from(WORDS), st.sampled_from(["me", "me", "other"])
named = st.lists(st.tuples(owners, words), min_size=3, max_size=3)
jobs = st.fixed_dictionaries(
    {
        "owner": owners,
        "secret": words,
        "title": words,
        "price": st.sampled_from([None, *PRICES]),
        "started": st.sampled_from([None, *MOMENTS]),
        "bench": st.sampled_from([None, 0, 1, 2]),
        "tags": st.sets(st.integers(0, 2)),
        "notes": st.lists(st.tuples(owners, words), max_size=3),
    }
)
worlds = st.tuples(named, named, st.lists(jobs, min_size=3, max_size=7))

TESTS = {
    "exact": operator.eq,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "icontains": operator.contains,
    "in": lambda value, given: value in given,
}
OPERANDS = {
    **dict.fromkeys(["title", "bench__name", "tags__name", "notes__text"], WORDS),
    "price": PRICES,
    "started": [date(2024, 3, 30) + timedelta(days) for days in range(3)],
    "bench": [1, 2, 3],
    "tags": [1, 2, 3],
}


@st.composite
def conditions(draw):
    field = draw(st.sampled_from(list(OPERANDS)))
    operands = st.sampled_from(OPERANDS[field])
    op = draw(st.sampled_from([op for op in [*TESTS, "isnull"] if op != "icontains" or OPERANDS[field] is WORDS]))
    value = draw({"isnull": st.booleans(), "in": st.lists(operands, max_size=2)}.get(op, operands))
    return {"field": field, "op": op, "value": value, "exclude": draw(st.booleans())}


def store(world):
    """Returns what the user may see: for each job, each field's values that are not null."""
    benches, tags, jobs = world
    for model, rows in ((Bench, benches), (Tag, tags)):
        model.objects.bulk_create(model(pk=pk, owner=owner, name=name) for pk, (owner, name) in enumerate(rows, 1))
    seen = []
    for pk, job in enumerate(jobs, 1):
        own = {name: job[name] for name in ("owner", "secret", "title", "price", "started")}
        row = Job.objects.create(pk=pk, bench_id=None if job["bench"] is None else job["bench"] + 1, **own)
        row.tags.add(*(index + 1 for index in job["tags"]))
        Note.objects.bulk_create(Note(job=row, owner=owner, text=text) for owner, text in job["notes"])
        bench = [index for index in [job["bench"]] if index is not None and benches[index][0] == "me"]
        tagged = [index for index in job["tags"] if tags[index][0] == "me"]
        days = [job["started"].astimezone(BERLIN).date()] if job["started"] else []
        visible = {
            "id": [pk],
            "title": [job["title"]],
            "price": [] if job["price"] is None else [job["price"]],
            "started": days,
            "started__day": [day.isoformat() for day in days],
            "started__month": [day.isoformat()[:7] for day in days],
            "bench": [index + 1 for index in bench],
            "bench__name": [benches[index][1] for index in bench],
            "tags": sorted(index + 1 for index in tagged),
            "tags__name": sorted(tags[index][1] for index in tagged),
            "notes__text": sorted(text for owner, text in job["notes"] if owner == "me"),
        }
        seen += [visible] * (job["owner"] == "me")
    return seen


def matches(row, condition):
    found, op, value = row[condition["field"]], condition["op"], condition["value"]
    holds = (not found) == value if op == "isnull" else any(TESTS[op](each, value) for each in found)
    return holds != condition["exclude"]


def check_find(rows, order, search, **arguments):
    texts = ("title", "bench__name", "tags__name", "notes__text")
    rows = [row for row in rows if not search or any(search in text for name in texts for text in row[name])]
    if name := order.removeprefix("-"):
        present = sorted((row for row in rows if row[name]), key=lambda row: row[name], reverse=order != name)
        rows = present + [row for row in rows if not row[name]]
    found = find(order_by=[order] if order else [], search=search, limit=3, offset=1, **arguments)
    assert found["total"] == len(rows)
    single, lists = ("id", "bench", "bench__name"), ("tags", "tags__name", "notes__text")
    assert [{name: row[name] for name in single + lists} for row in found["rows"]] == [
        {name: next(iter(row[name]), None) for name in single} | {name: row[name] for name in lists}
        for row in rows[1:4]
    ]


def check_summary(rows, group_by, **arguments):
    groups = defaultdict(list, {} if group_by else {(): []})
    for row in rows:
        for key in product(*(set(row[name]) or {None} for name in group_by)):
            groups[key].append(row)
    measures = [{"fn": fn, "field": "price"} for fn in ("sum", "avg", "min", "count")]
    found = summarize(group_by=group_by, measures=measures, **arguments)
    keys = sorted(groups, key=lambda key: [(each is None, each) for each in key])
    assert [tuple(row[name] for name in group_by) for row in found] == keys
    for row, key in zip(found, keys, strict=True):
        prices = [price for member in groups[key] for price in member["price"]]
        assert (row["count"], row["price__count"]) == (len(groups[key]), len(prices))
        if prices:
            assert (row["price__sum"], row["price__min"]) == (str(sum(prices)), str(min(prices)))
            assert abs(Decimal(row["price__avg"]) - sum(prices) / len(prices)) <= Decimal("1e-6")
        else:
            assert row["price__sum"] is row["price__avg"] is row["price__min"] is None


GROUPS = ["title", "started__day", "started__month", "bench", "bench__name", "tags", "tags__name", "notes__text"]


@pytest.mark.parametrize("queryset", QUERYSETS)
@settings(
    max_examples=8, deadline=None, database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(
    world=worlds,
    filters=st.lists(conditions(), max_size=2),
    order=st.sampled_from(["", "-id", "title", "-price", "bench", "-bench__name"]),
    search=st.sampled_from(["", "", "b"]),
    group_by=st.lists(st.sampled_from(GROUPS), max_size=2, unique=True),
)
def test_results_equal_the_reckoning(queryset, world, filters, order, search, group_by):
    with transaction.atomic(), timezone.override(BERLIN):
        rows = [row for row in store(world) if all(matches(row, each) for each in filters)]
        check_find(rows, order, search, records=RECORDS[queryset], filters=filters)
        check_summary(rows, group_by, records=RECORDS[queryset], filters=filters)
        transaction.set_rollback(True)

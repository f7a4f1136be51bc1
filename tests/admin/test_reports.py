from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from agentenkit import Agent, Network, tool
from agentenkit.actions import overview
from agentenkit.models import Run, Step, Worker
from tests.agents.console import Assistant, Clerk
from tests.support.console import talk, url
from tests.support.models import call
from tests.support.users import make_user


def spend(run, micros, *, model="big", seconds=1, at=None, **fields):
    at = at or timezone.now()
    tokens = {"input_tokens": 100, "cached_tokens": 40, "output_tokens": 10, "reasoning_tokens": 3}
    times = {"started_at": at, "ended_at": at + timedelta(seconds=seconds)}
    fields = {"status": "done", "agent": run.agent} | tokens | times | fields
    Step.objects.create(run=run, model=model, cost_micros=micros, **fields)


def test_the_overview_charts_runs_failures_latency_and_cost_by_day(console):
    yesterday = timezone.now() - timedelta(days=1)
    old, new, _third = (Clerk.enqueue("Hi") for _ in range(3))
    Run.objects.filter(pk=old.pk).update(created_at=yesterday, status="FAILED", ended_at=yesterday)
    spend(old, None, seconds=8, at=yesterday)
    spend(new, 1_500_000, seconds=1)
    spend(new, 500_000, seconds=2)

    response = console.get(url("overview_changelist"))
    charts = {chart.name: chart for chart in response.context["charts"]}
    assert {name: [bar.label for bar in chart.bars[-3:]] for name, chart in charts.items()} == {
        "runs": ["0", "1", "2"],
        "failures": ["0", "1", "0"],
        "latency": ["-", "8.0 s", "1.5 s"],
        "cost": ["0.00 USD", "unpriced", "2.00 USD"],
        "satisfaction": ["-", "-", "-"],
    }
    assert [bar.height for bar in charts["runs"].bars[-3:]] == ["0.0", "60.0", "120.0"]
    assert response.text.count('<svg class="ak-chart') == 5
    assert len(console.get(url("overview_changelist"), {"days": 30}).context["charts"][0].bars) == 30


def test_a_day_is_the_operator_s_local_day(operator):
    zone = ZoneInfo("Pacific/Auckland")
    midnight = datetime.now(zone).replace(hour=0, minute=0, second=0, microsecond=0)
    for at in [midnight - timedelta(seconds=1), midnight, midnight]:
        Run.objects.filter(pk=Clerk.enqueue("Hi").pk).update(created_at=at)
    with timezone.override(zone):
        assert [day.runs for day in overview.by_day(operator, 2)] == [1, 2]


def test_the_overview_shows_the_queue_the_workers_and_the_longest_waits(console, user):
    waits = [talk(user, call("pay", note="a")).calls.get(), talk(user, call("inquire", question="b")).calls.get()]
    Clerk.enqueue("Now")
    Clerk.enqueue("Later", run_at=timezone.now() + timedelta(days=1))
    Worker.objects.all().delete()
    for name, seen in [("alive", 1), ("dead", -1)]:
        Worker.objects.create(name=name, threads=8, busy=2, seen_at=timezone.now() + timedelta(minutes=seen))

    for page in ["overview_changelist", "overview_live"]:
        shown = console.get(url(page)).context
        assert shown["counts"] == overview.RunCounts(queued=1, scheduled=1, running=0, waiting=2)
        assert [worker.name for worker in shown["workers"]] == ["alive"]
        assert [row[0] for row in shown["waits"]] == waits


@pytest.fixture
def spent(db):
    ann = Clerk.enqueue("Hi", user=make_user(username="ann"), scope="north")
    child = Run.objects.create(thread=ann.thread, root=ann, user=ann.user, agent=Assistant.name, depth=1)
    night = Clerk.enqueue("Hi")
    spend(ann, 2_000_000)
    spend(child, 1_000_000, model="small")
    spend(night, None, model="small")
    spend(night, 7, status="running")
    spend(night, 0, model="", kind="route")
    spend(night, 7, at=timezone.now() - timedelta(days=100))
    return ann, child, night


@pytest.mark.parametrize(
    ("group", "sums"),
    [
        ("agent", [(Clerk.name, "2.00 USD + unpriced"), (Assistant.name, "1.00 USD")]),
        ("model", [("big", "2.00 USD"), ("small", "1.00 USD + unpriced")]),
        ("user", [("ann", "3.00 USD"), ("None", "unpriced")]),
        ("scope", [("north", "3.00 USD"), ("None", "unpriced")]),
        ("thread", [("/thread/", "3.00 USD"), ("/thread/", "unpriced")]),
        ("run", [("/run/", "3.00 USD"), ("/run/", "unpriced")]),
    ],
)
def test_tokens_and_cost_are_summed_and_an_unknown_price_is_never_zero(console, spent, group, sums):
    shown = console.get(url("usagereport_changelist"), {"by": group}).context
    for (name, figures), (expected, cost) in zip(shown["rows"], sums, strict=True):
        assert expected in name
        assert figures[-1] == cost
    assert shown["total"] == ["3", "300", "120", "40%", "30", "9", "3.00 USD + unpriced"]


def test_a_run_s_cost_includes_its_subagents(console, spent):
    root, child, _night = spent
    rows = console.get(url("run_changelist")).context["cl"].result_list
    assert {run: run.usage.micros for run in rows}.items() >= {root: 3_000_000, child: 1_000_000}.items()
    assert dict(console.get(url("thread_change", root.thread_id)).context["facts"])["Cost"] == "3.00 USD"


def test_each_agent_s_tools_and_rules_can_be_read(console):
    def over_the_limit(ctx, amount):
        return amount > 100

    @tool(idempotent=True, retries=2, permission="testapp.request_refund", approval=over_the_limit)
    def wire(amount: int) -> str:
        """Wire money."""

    class Remote:
        def list_tools(self, ctx):
            raise AssertionError("The page must not call a server.")

    class Teller(Agent):
        name, access, instructions = "teller", "anyone", "Count twice."
        tools = [wire, Remote()]

        def get_tools(self, ctx):
            return self.tools

    class Bank(Network):
        name, agents = "bank", [Teller]

    page = console.get(url("catalogue_changelist")).text
    teller = page[page.index('id="agent-teller"') :]
    for fact in ["Count twice.", "Wire money.", "Idempotent", "testapp.request_refund", "amount &gt; 100", "Remote"]:
        assert fact in teller
    assert "500,000 tokens / user / day" in teller
    assert "<dd>get_tools</dd>" in teller
    assert "<dd>teller</dd>" in page
    assert "testapp.approve_refund, within 24.0 h" in page

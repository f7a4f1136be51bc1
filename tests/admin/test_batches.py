"""Batches in the admin, and cancelling or retrying many runs."""

from datetime import timedelta
from unittest.mock import patch

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.html import escape
from django.utils.http import urlencode
from playwright.sync_api import expect

from agentenkit import actions, testing
from agentenkit.actions import batches, usage
from agentenkit.llm.types import ModelFailure
from agentenkit.models import AuditRecord, Pause, Run, Step
from agentenkit.testing import ScriptedModel, call
from tests.agents.console import Clerk
from tests.support.console import MODERATE, READ, TENANTS, make_operator, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user

NAME = " <b>2027/01 & ?"


def page(view, name=NAME):
    return f"{url(f'batch_{view}')}?{urlencode({'name': name})}"


def finished(*steps, agent=Clerk, batch=NAME, **options):
    with ScriptedModel(*steps):
        return testing.finish(agent.enqueue("Classify", batch=batch, **options))


def failed(code="rejected", **options):
    return finished(ModelFailure(code, "No"), **options)


def confirmation(client, operation):
    return {"progress": client.get(page(operation)).context["progress"]}


def post_until_done(client, address, data):
    """Returns the last page's messages, and how many requests it took."""
    for requests in range(1, 20):
        response = client.post(address, data, follow=True)
        if response.redirect_chain:
            return [str(message) for message in response.context["messages"]], requests
        data = {}
        for name, value in response.context["fields"]:
            data.setdefault(name, []).append(value)
    raise AssertionError("It does not end.")


@pytest.fixture
def one_run_a_request(monkeypatch):
    monkeypatch.setattr(batches, "SLICE_SECONDS", 0)


def test_each_record_counts_once_and_every_attempt_and_subagent_is_paid_for(console, operator, configure):
    configure(MODELS={"default": "anthropic:claude-sonnet-4-6"})
    helper = agent_with(description="Helps.")
    agent = agent_with(helper)
    first = finished(call(helper.name, task="Help"), "Helped", ModelFailure("rejected", "No"), agent=agent)
    with ScriptedModel("Done"):
        testing.finish(actions.retry(operator, first.thread_id, operator=True))
    finished("A second record in the same thread", agent=agent, thread=first.thread)
    failed(), failed(), failed("credentials"), Clerk.enqueue("Later", batch=NAME)
    spent = usage.total(usage.model_calls())
    finished("Elsewhere", batch="other"), finished("In none", agent=agent, thread=first.thread, batch="")

    shown = console.get(page("show")).context
    assert shown["batch"].counts == {"COMPLETED": 2, "FAILED": 3, "QUEUED": 1}
    assert (shown["batch"].ended, shown["batch"].total, shown["batch"].ended_at) == (5, 6, None)
    assert shown["batch"].used == spent
    assert Step.objects.filter(run__root=first, cost_micros__gt=0).exists()
    causes = [(cause["error_code"], cause["count"]) for cause, _link in shown["failures"]]
    assert causes == [("model_rejected", 2), ("model_credentials", 1)]
    links = [(cause["count"], link) for cause, link in shown["failures"]] + [each[1:] for each in shown["states"]]
    for count, link in links:
        assert console.get(link).context["cl"].result_count == count

    assert list(console.get(url("run_changelist"), {"attempt": "retried"}).context["cl"].result_list) == [first]

    listing = console.get(url("batch_changelist"))
    assert [batch.name for batch, *_rest in listing.context["rows"]] == ["other", NAME]
    assert listing.context["rows"][1][0] == shown["batch"]
    assert escape(NAME) in listing.text
    assert len(console.get(url("batch_changelist"), {"q": "OTH"}).context["rows"]) == 1
    assert escape(page("show")) in console.get(url("run_change", first.pk)).text
    assert {console.get(page("show", name)).status_code for name in ("", "unknown", "\0")} == {404}


def test_the_pages_say_why_runs_are_held(console):
    Pause.objects.create(kind=Pause.Kind.AGENT, name=Clerk.name)
    run = finished()
    assert ("Waiting to be resumed", "1") in console.get(page("show")).context["facts"]
    assert "Waiting to be resumed" in console.get(url("run_change", run.pk)).text


def test_the_pages_take_a_fixed_number_of_queries(console):
    def count():
        with CaptureQueriesContext(connection) as queries:
            for address in (url("batch_changelist"), page("show"), page("cancel"), page("retry")):
                assert console.get(address).status_code == 200
        return len(queries)

    failed(), count()
    before = count()
    failed("credentials"), finished("Done"), failed(batch="other")
    assert count() == before


@pytest.mark.usefixtures("one_run_a_request")
def test_a_batch_is_cancelled_over_several_requests_and_says_when_that_stopped_halfway(console, operator):
    runs = [Clerk.enqueue("Wait", batch=NAME) for _ in range(4)]
    other = Clerk.enqueue("Wait", batch="other")
    assert "3 runs are left" in console.post(page("cancel"), confirmation(console, "cancel")).text
    assert "Cancelling has not finished: 3 runs are left" in console.get(page("show")).text

    form = confirmation(console, "cancel")
    assert post_until_done(console, page("cancel"), form) == (["3 runs were cancelled."], 3)
    assert post_until_done(console, page("cancel"), form) == (["0 runs were cancelled."], 1)
    assert "has not finished" not in console.get(page("show")).text
    assert list(Run.objects.exclude(status="CANCELLED")) == [other]
    audited = AuditRecord.objects.filter(action="cancelled", actor=operator.pk).values_list("run_id", flat=True)
    assert sorted(audited) == sorted(run.pk for run in runs)


@pytest.mark.usefixtures("one_run_a_request")
def test_a_second_click_retries_nothing_although_the_retries_failed_again(console):
    failed(), Clerk.enqueue("Wait", batch=NAME).stop(), finished("Done")
    form = confirmation(console, "retry")
    assert post_until_done(console, page("retry"), form) == (["2 runs are being tried again."], 2)
    for run in Run.objects.filter(status="QUEUED"):
        with ScriptedModel(ModelFailure("rejected", "No")):
            testing.finish(run)
    assert post_until_done(console, page("retry"), form) == (["0 runs are being tried again."], 1)
    assert (Run.objects.count(), AuditRecord.objects.filter(action="retried").count()) == (5, 2)


@pytest.mark.usefixtures("one_run_a_request")
@pytest.mark.parametrize("where", ["batch", "list"])
def test_runs_that_cannot_be_retried_are_reported_and_do_not_hold_up_the_rest(console, where):
    runs = [failed() for _ in range(3)]
    for run in runs[:2]:
        type(run.thread).objects.filter(pk=run.thread_id).update(agent="removed")
    everything = {"action": "retry_runs", "select_across": "1", "index": "0", "_selected_action": runs[0].pk}
    address, form = (page("retry"), {}) if where == "batch" else (url("run_changelist"), everything)
    assert post_until_done(console, address, form) == (
        ["1 run is being tried again.", "2 runs were skipped: This conversation's assistant no longer exists."],
        3,
    )
    assert "has not finished" not in console.get(page("show")).text


def test_the_list_retries_only_the_selected_runs(console):
    chosen, _other, done = failed(), failed(), finished("Done")
    form = {"action": "retry_runs", "_selected_action": [chosen.pk, done.pk]}
    for said in ("1 run is being tried again.", "0 runs are being tried again."):
        assert post_until_done(console, url("run_changelist"), form) == ([said], 1)
    assert Run.objects.get(status="QUEUED").thread == chosen.thread


@pytest.mark.django_db
def test_a_tenant_sees_and_changes_only_its_part_of_a_batch(configure):
    configure(POLICY=TENANTS)
    for scope in ("north", "south"):
        failed(scope=scope), Clerk.enqueue("Wait", batch=NAME, scope=scope)
    finished("Done", scope="south")
    north, east = (client_for(make_operator(last_name=scope)) for scope in ("north", "east"))
    shown = north.get(page("show")).context
    assert (shown["batch"].total, shown["batch"].used.calls, shown["failures"][0][0]["count"]) == (2, 1, 1)
    assert east.get(url("batch_changelist")).context["rows"] == []
    assert east.get(page("show")).status_code == 404
    for operation in ("cancel", "retry"):
        assert east.post(page(operation)).status_code == 404
        north.post(page(operation))
    assert Run.objects.filter(thread__scope="north").count() == 4
    south = Run.objects.filter(thread__scope="south").values_list("status", flat=True)
    assert sorted(south) == ["COMPLETED", "FAILED", "QUEUED"]


def test_each_part_needs_its_permission(console):
    run = failed()
    assert run.error in console.get(page("show")).text
    assert run.error not in client_for(make_operator(without=[READ])).get(page("show")).text
    reader, staff = client_for(make_operator(without=[MODERATE])), client_for(make_user(MODERATE, is_staff=True))
    assert escape(page("retry")) not in reader.get(page("show")).text
    assert staff.get(page("show")).status_code == 403
    for client in (reader, staff):
        assert {client.post(page(operation)).status_code for operation in ("cancel", "retry")} == {403}
        client.post(url("run_changelist"), {"action": "retry_runs", "_selected_action": run.pk})
    assert console.post(page("retry"), {"progress": "wrong"}).status_code == 400
    assert (Run.objects.count(), AuditRecord.objects.count()) == (1, 0)


def test_the_browser_goes_on_by_itself_until_no_run_is_left(live_site, browser):
    operator = make_operator()
    for _ in range(2):
        Clerk.enqueue("Later", batch=operator.username, run_at=timezone.now() + timedelta(days=1))
    tab = browser.open(live_site, page("show", operator.username), operator)
    tab.get_by_role("link", name="Cancel batch").click()
    address = tab.url

    def answer_with_a_slice(route):
        """The site would finish two runs in one request, so the first is answered by this process."""
        route.fulfill(body=first_slice, content_type="text/html")

    with patch.object(batches, "SLICE_SECONDS", 0):
        client = client_for(operator)
        client.cookies["csrftoken"] = next(c["value"] for c in tab.context.cookies() if c["name"] == "csrftoken")
        first_slice = client.post(page("cancel", operator.username)).text
    assert "1 run is left" in first_slice
    tab.route(lambda each: each == address, answer_with_a_slice, times=1)
    tab.get_by_role("button", name="Yes").click()
    expect(tab.get_by_text("2 runs were cancelled.")).to_be_visible()
    expect(tab.locator("#ak-facts")).to_contain_text("2 of 2 ended")

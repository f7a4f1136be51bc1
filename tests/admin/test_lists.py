from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentenkit.actions import admin_search
from agentenkit.models import Run, Thread, Worker
from tests.agents.console import Assistant, Clerk
from tests.support.console import talk, url
from tests.support.models import call
from tests.support.users import make_user

LISTS = ["thread", "run", "toolcall", "auditrecord"]


def listed(console, model, **query):
    response = console.get(url(f"{model}_changelist"), query)
    assert response.status_code == 200
    return set(response.context["cl"].result_list)


def test_runs_are_filtered_by_state_agent_user_and_date(console, user):
    done, queued, other = talk(user, "Hello"), Clerk.enqueue("Hi", user=make_user()), Assistant.enqueue("Hi")
    Run.objects.filter(pk=other.pk).update(created_at=timezone.now() - timedelta(days=10))
    week_ago = timezone.now() - timedelta(days=7)

    assert listed(console, "run") == {done, queued, other}
    assert listed(console, "run", status__exact="QUEUED") == {queued, other}
    assert listed(console, "run", agent=Assistant.name) == {other}
    assert listed(console, "run", login=user.username.upper()) == {done}
    assert listed(console, "run", login=user.email, status__exact="QUEUED") == set()
    assert listed(console, "run", created_at__gte=week_ago) == {done, queued}
    assert listed(console, "run", thread=other.thread_id) == {other}


def test_threads_and_calls_are_filtered(console, user):
    paying, scoped = talk(user, call("pay", note="rent")), Clerk.enqueue("Hi", scope="north")
    talk(user, call("look_up", query="a"), "Done")

    assert listed(console, "thread", scope="north") == {scoped.thread}
    assert listed(console, "toolcall", name="pay") == listed(console, "toolcall", q="pay") == {paying.calls.get()}
    assert listed(console, "toolcall", status__exact="waiting", reason__exact="approval") == {paying.calls.get()}


def test_search_finds_ids_users_and_words(console, user):
    found = Clerk.enqueue("The parcel from Zürich never came", user=user)
    Clerk.enqueue("The invoice never came", user=make_user())

    for term in [found.pk, found.thread_id, user.username, user.email, "parcel", "CAME Zürich"]:
        assert listed(console, "run", q=term) == {found}, term
    for term in [found.thread_id, user.username, "parce", "never parcel"]:
        assert listed(console, "thread", q=term) == {found.thread}, term


def test_a_search_with_too_many_matches_says_so_and_a_filter_reaches_the_rest(console, user, monkeypatch):
    monkeypatch.setattr(admin_search, "MAX_MESSAGES", 2)
    runs = [Clerk.enqueue("A parcel") for _ in range(3)] + [Clerk.enqueue("A parcel", user=user)]

    assert "More than 2 messages match" in console.get(url("run_changelist"), {"q": "parcel"}).text
    assert listed(console, "run", q="parcel", login=user.username) == {runs[-1]}


@pytest.mark.parametrize("model", LISTS)
@pytest.mark.parametrize("name", ["q", "login", "agent", "scope", "name", "action", "p", "o", "thread", "thread_id"])
def test_odd_input_in_a_url_is_no_server_error(console, model, name):
    for value in ["\x00", "'\"%_\\ & | ! :*", "9" * 40, "x" * 3000]:
        assert console.get(url(f"{model}_changelist"), {name: value}).status_code in (200, 302, 400)


@pytest.mark.parametrize("page", [*LISTS, "overview", "usagereport", "catalogue"])
def test_a_list_makes_as_many_queries_for_many_rows_as_for_few(console, page):
    def queries_after(rows):
        for _ in range(rows):
            talk(make_user(), call("console-assistant", task="Look"), call("pay", note="rent"))
        with CaptureQueriesContext(connection) as queries:
            assert console.get(url(f"{page}_changelist")).status_code == 200
        return len(queries)

    assert queries_after(1) == queries_after(4) <= 13


def test_a_list_s_states_are_live(console):
    run = Clerk.enqueue("Hi")
    page = console.get(url("run_changelist")).text
    assert f'data-live="{url("run_states")}?id={run.pk}"' in page

    run.stop()
    assert "Stopped" in console.get(url("run_states"), {"id": run.pk}).text
    assert "Stopped" in console.get(url("thread_states"), {"id": run.thread_id}).text


def test_a_thread_with_no_run_is_idle(console):
    thread = Thread.objects.create(agent="gone")
    assert "Idle" in console.get(url("thread_changelist")).text
    assert "Idle" in console.get(url("thread_change", thread.pk)).text


def test_every_page_says_when_no_worker_is_running(console):
    run = Clerk.enqueue("Hi")
    pages = [url("run_changelist"), url("run_change", run.pk), url("overview_changelist"), url("run_states")]
    Worker.objects.create(name="dead", threads=1, busy=0, seen_at=timezone.now() - timedelta(minutes=1))
    assert all("No worker is running" in console.get(page).text for page in pages)

    Worker.objects.create(name="alive", threads=1, busy=0, seen_at=timezone.now() + timedelta(minutes=1))
    assert not any("No worker is running" in console.get(page).text for page in pages)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("model", LISTS)
def test_a_filter_that_the_database_cannot_hold_lists_nothing_or_is_dropped(console, model):
    moments = ["9999-12-31 23:59:59-23:00", "0001-01-01 00:00:00+23:00"]
    queries = [{"created_at__gte": moment} for moment in moments] + [{"user__in": "9" * 30}, {"user__exact": "9" * 30}]
    for query in queries:
        assert console.get(url(f"{model}_changelist"), query).status_code in (200, 302, 400), query


@pytest.mark.django_db
def test_a_poll_that_crosses_a_login_does_not_undo_it(client):
    client.cookies["sessionid"] = "the-key-from-before-the-login"
    assert not client.get(url("run_states")).cookies

"""What the other tests rely on: sites and the pytest process do not disturb each other."""

import asyncio

import pytest
import requests
from django.db import connection
from playwright.sync_api import expect

from tests.support.models import script
from tests.support.users import make_user
from tests.testapp.models import Effect


def test_a_site_knows_the_users_that_a_test_makes(live_site):
    operator = make_user(is_staff=True)
    assert operator.username in live_site.http(operator).get("/admin/").text
    assert live_site.http().get("/admin/", allow_redirects=False).status_code == 302
    assert live_site.http(operator).post("/admin/logout/").status_code == 200


def test_a_browser_test_may_query(live_site, browser):
    operator = make_user(is_staff=True)
    page = browser.open(live_site, "/admin/", operator)
    expect(page.locator("#user-tools")).to_contain_text(operator.username)
    assert make_user().pk > operator.pk


def test_a_browser_leaves_no_event_loop_behind(_chromium):  # noqa: PT019
    assert asyncio.run(asyncio.sleep(0, "ran")) == "ran"


@pytest.mark.django_db(transaction=True)
def test_a_sites_rows_are_apart_from_pytests_own(_shared_site):  # noqa: PT019
    with _shared_site.attached():
        Effect.objects.create(name="apart")
    assert not Effect.objects.exists()
    assert "apart" in _shared_site.manage("dumpdata", "testapp")
    assert "memory" not in str(connection.settings_dict["NAME"])


def test_the_mock_model_records_what_it_was_sent(mock_model):
    prompt = script("Hello there")
    body = {"model": "mock", "messages": [{"role": "user", "content": prompt}]}
    answer = requests.post(f"{mock_model.url}/chat/completions", json=body, timeout=30).json()
    assert answer["choices"][0]["message"]["content"] == "Hello there"
    assert [request["body"] for request in mock_model.requests(prompt)] == [body]


@pytest.mark.once
def test_a_wsgi_site_serves_static_files(make_site):
    answer = make_site(mode="wsgi").http().get("/static/admin/css/base.css")
    assert answer.status_code == 200
    assert "WSGIServer" in answer.headers["Server"]

"""A subject's token serves one person for a while, and is in no URL."""

import html
import re
import time
import uuid

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core import signing

from agentenkit import testing, web
from agentenkit.models import Run, Thread
from tests.browser.chats import host
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db

SCRIPTED = {"Agentenkit": "en"}
AGENT = "chat_greeter"


@pytest.fixture
def order():
    return Effect.objects.create(name="order")


@pytest.fixture
def a_day_later(monkeypatch):
    now = time.time
    return lambda: monkeypatch.setattr(signing.time, "time", lambda: now() + 24 * 3600)


def page_about(order, options=""):
    return host(f'{{% agent_chat "{AGENT}" subject=subject {options} %}}', subject=order.pk)


def fields_in(page):
    form = re.search(r'data-ak-form="send".*?</form>', page, re.DOTALL)[0]
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))


def token_for(client, order):
    return fields_in(client.get(page_about(order)).text)["subject"]


def attribute(name, page):
    return html.unescape(re.search(f'{name}="([^"]*)"', page)[1])


def by_page(client, token, thread=None):
    form = {"prompt": "Hello", "thread": thread or uuid.uuid4(), "agent": AGENT, "subject": token}
    form["new"] = "" if Thread.objects.filter(pk=thread).exists() else "1"
    return client.post("/chat/send/", form, headers=SCRIPTED)


def by_api(client, token, thread=None):
    body = {"prompt": "Hello", "subject": token, "threadId": thread}
    return client.post("/api/agent/run", body, content_type="application/json")


def by_agui(client, token, thread=None):
    said = {"id": uuid.uuid4().hex, "role": "user", "content": "Hello"}
    body = {"threadId": thread or uuid.uuid4(), "runId": "r", "messages": [said], "forwardedProps": {"subject": token}}
    return client.post(f"/agui/{AGENT}/", body, content_type="application/json")


every_interface = pytest.mark.parametrize("send", [by_page, by_api, by_agui])


@every_interface
@pytest.mark.parametrize("viewer", ["user", "new visitor", "known visitor"])
def test_a_pages_token_serves_only_its_viewer(order, send, viewer):
    client = client_for(make_user() if viewer == "user" else None)
    if viewer == "known visitor":
        by_page(client, "")
    token = token_for(client, order)
    visitor = client_for(None)
    token_for(visitor, order)
    for other in [client_for(make_user()), client_for(None), visitor]:
        assert send(other, token).status_code == 403
    assert not Thread.objects.exclude(subject="").exists()
    # Twice, since a visitor's first message gives them a key.
    assert all(send(client, token).status_code < 300 for _ in range(2))
    assert Thread.objects.filter(subject=f"testapp.effect:{order.pk}").count() == 2


@every_interface
def test_a_token_signed_for_a_user_serves_only_them(user, order, send):
    token = web.sign_subject(AGENT, order, user=user)
    assert send(client_for(make_user()), token).status_code == 403
    assert send(client_for(user), token).status_code < 300


def test_an_anonymous_user_does_not_quietly_give_a_token_for_everyone(order):
    with pytest.raises(ValueError, match="request="):
        web.sign_subject(AGENT, order, user=AnonymousUser())


@every_interface
@pytest.mark.parametrize("bound", [True, False])
def test_an_expired_token_starts_no_thread_and_ends_none(user, order, send, bound, a_day_later):
    client = client_for(user)
    token = token_for(client, order) if bound else web.sign_subject(AGENT, order)
    assert send(client, token).status_code < 300
    run = testing.finish(Run.objects.get())
    a_day_later()
    assert send(client, token).status_code == 403
    assert send(client, token, run.thread_id).status_code < 300
    assert (Thread.objects.count(), Run.objects.count()) == (1, 2)


def test_a_token_without_a_time_is_refused(user, order):
    token = signing.Signer(salt=web.subjects.SUBJECT_SALT).sign_object([AGENT, f"testapp.effect:{order.pk}"])
    assert by_page(client_for(user), token).status_code == 400


def test_a_token_is_only_where_a_post_or_a_header_takes_it_from(user, order):
    client = client_for(user)
    Thread.objects.bulk_create(Thread(user=user, agent=AGENT, subject=f"testapp.effect:{order.pk}") for _ in range(60))
    page = client.get(page_about(order) + "&thread=new").text
    token = fields_in(page)["subject"]
    assert "Show more" in page
    assert re.findall(rf'([\w-]+)="[^"]*{token.rpartition(":")[2]}', page) == ["data-subject", "value"]
    assert client.get("/chat/", {"subject": token}).status_code == 400


def test_the_chats_query_lists_and_opens_threads_but_gives_no_token(user, order, a_day_later):
    client = client_for(user)
    page = client.get(page_about(order)).text
    token, query = fields_in(page)["subject"], attribute("data-query", page)
    by_page(client, token, about := uuid.uuid4())
    by_page(client, "", other := uuid.uuid4())
    assert client.get(f"/chat/open/?{query}", headers=SCRIPTED).status_code == 400
    assert not fields_in(client.get(f"/chat/?{query}").text)["subject"]

    # The same token comes back: only the host's page, which checks access to the subject, gives a later one.
    headers = SCRIPTED | {"Agentenkit-Subject": token}
    assert fields_in(client.get(f"/chat/open/?{query}", headers=headers).text)["subject"] == token
    a_day_later()
    assert client.get(f"/chat/open/?{query}", headers=headers).status_code == 403
    listed = client.get(f"/chat/threads/?{query}", headers=headers).text
    assert (str(about) in listed, str(other) in listed) == (True, False)
    opened = [client.get(f"/chat/open/?{query}&thread={each}", headers=headers) for each in (about, other)]
    assert [response.status_code for response in opened] == [200, 404]


@pytest.mark.parametrize("about", ["x", "auth.user:x", "auth.user:1", "\x00"])
def test_a_subject_in_a_query_only_narrows_the_list(user, about):
    Thread.objects.create(user=user, agent=AGENT)
    assert "No conversations yet" in client_for(user).get("/chat/threads/", {"agent": AGENT, "about": about}).text


@pytest.mark.parametrize("options", ["", "url=False"])
def test_without_javascript_a_second_thread_is_started_and_found_on_the_hosts_page(user, order, options):
    client = client_for(user)
    by_page(client, token_for(client, order))
    link = attribute('class="ak-button" href', client.get(page_about(order, options)).text)
    form = fields_in(client.get(link).text) | {"prompt": "Another matter"}
    sent = client.post("/chat/send/", form, headers={"Referer": f"http://testserver{link}"}, follow=True)
    assert "/host/chat/" in sent.redirect_chain[0][0]
    assert attribute("data-thread", sent.text) == form["thread"]
    assert Thread.objects.get(pk=form["thread"]).subject == f"testapp.effect:{order.pk}"

    search = re.search(r'<form class="ak-search".*?</form>', sent.text, re.DOTALL)[0]
    fields = {name: html.unescape(value) for name, value in re.findall(r'name="([\w-]+)" value="([^"]*)"', search)}
    found = client.get(attribute("action", search), fields | {"ak-search": "matter"}).text
    assert found.count('class="ak-thread"') == 1

"""A tab that is left open outlives its subject's token."""

import time
from unittest.mock import patch

import pytest
from django.core import signing
from playwright.sync_api import expect

from agentenkit import web
from agentenkit.models import Thread
from tests.browser.chats import Chat, host
from tests.support.models import script
from tests.support.users import cookies_for, make_user
from tests.testapp.models import Effect

TAG = '{% agent_chat "chat_greeter" subject=subject %}'


@pytest.fixture
def order(live_site):
    return Effect.objects.create(name="order")


def expire(chat, order, user):
    """Gives the page the token that it would have had if it had been opened a day ago."""
    with patch.object(signing.TimestampSigner, "timestamp", lambda self: signing.b62_encode(int(time.time()) - 86400)):
        token = web.sign_subject("chat_greeter", order, user)
    age = """(chat, token) => {
        chat.dataset.subject = token;
        chat.querySelector("[name=subject]")?.setAttribute("value", token);
    }"""
    chat.root.evaluate(age, token)


def threads_about(order):
    return Thread.objects.filter(subject=f"testapp.effect:{order.pk}")


def test_an_open_tab_renews_its_token_and_puts_none_in_a_url(open_chat, order):
    user, urls = make_user(), []
    chat = open_chat(host(TAG, subject=order.pk), user)
    chat.page.on("request", lambda request: urls.append(request.url))
    chat.page.on("websocket", lambda socket: urls.append(socket.url))
    expire(chat, order, user)
    chat.root.get_by_label("Attach files").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    chat.ask(script("One"))
    expect(chat.log).to_contain_text("a.txt")
    expire(chat, order, user)
    chat.ask(script("Two"))
    chat.new()
    chat.ask(script("Three"))
    expect(chat.threads).to_have_count(2)
    expect(chat.error).to_be_empty()
    assert threads_about(order).count() == 2
    start = chat.root.get_attribute("data-subject")[:20]
    assert [url for url in urls if url.startswith("ws")]
    assert not [url for url in urls if start in url]


def test_a_token_is_not_renewed_once_the_hosts_page_refuses(open_chat, order):
    user = make_user()
    chat = open_chat(host(TAG, subject=order.pk), user)
    expire(chat, order, user)
    chat.page.route("**/host/chat/?*", lambda route: route.fulfill(status=403))
    chat.send("Hello")
    expect(chat.error).to_contain_text("This page has expired")
    expect(chat.box).to_have_value("Hello")
    assert not threads_about(order).exists()


def test_a_visitors_tab_starts_threads_after_their_first_message_and_after_a_login(live_site, browser, order):
    chat = Chat(browser.open(live_site, host(TAG, subject=order.pk)), connection="idle")
    for answer in ["One", "Two"]:
        chat.ask(script(answer))
        chat.new()
    user = make_user()
    chat.page.context.add_cookies([{"name": k, "value": v, "url": live_site.url} for k, v in cookies_for(user).items()])
    chat.root.evaluate("chat => chat.open()")
    chat.ask(script("Three"))
    assert [thread.user for thread in threads_about(order).order_by("created_at")] == [None, None, user]

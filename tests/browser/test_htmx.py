"""What htmx loads and swaps, in version 2 and 4: the search, pages of threads and messages, memories and the inbox."""

import uuid
from pathlib import Path

import pytest
from django.contrib.auth.models import Permission
from django.contrib.staticfiles import finders
from playwright.sync_api import expect

from agentenkit.models import Memory, Message, Thread, ToolCall
from agentenkit.parts import Text
from agentenkit.ui.inbox import PAGE_CALLS
from tests.browser.chats import Chat, host
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

each_version = pytest.mark.parametrize("version", [2, 4])
LOGIN_PAGE = {"status": 200, "content_type": "text/html", "body": "<h1>Log in</h1>"}


@pytest.fixture
def open_page(live_site, browser, version):
    """With version 2 the page loads htmx itself, and with 4 it finds the host's."""

    def open_page(path, user):
        page = browser.context(live_site, user).new_page()
        if version == 4:
            page.add_init_script(Path(finders.find("django_htmx/htmx-4.min.js")).read_text() + "; window.htmx = htmx")
        page.goto(path)
        page.wait_for_function("() => window.htmx")
        assert page.evaluate("window.samePage = true, htmx.version")[0] == str(version)
        return page

    return open_page


def user_with_threads():
    user = make_user()
    Thread.objects.bulk_create(Thread(user=user, agent="helper", title=f"Pears & figs {n}") for n in range(35))
    thread = Thread.objects.create(user=user, agent="helper", title="Apples", seq=50)
    Message.objects.bulk_create(Message.of([Text(f"m{n}")], thread=thread, seq=n, role="user") for n in range(1, 51))
    return user


def chat_among_hostile_defaults(version):
    inherited = 'hx-boost="true" hx-target="#out" hx-select="#out" hx-confirm="Sure?" hx-push-url="/elsewhere/"'
    if version == 4:
        inherited = inherited.replace("=", ":inherited=")
    body = f'<div {inherited}>{{% agent_chat "helper" %}}</div><p id="out"></p>{{% htmx_script version={version} %}}'
    return host(body, lax=1)


@each_version
def test_a_thumb_posts_its_own_rating(open_chat, version):
    chat = open_chat(chat_among_hostile_defaults(version))
    chat.ask(script("Hello"))
    chat.button("Bad answer").click()
    expect(chat.root.get_by_role("textbox", name="What could be better?")).to_be_visible()
    chat.button("Bad answer").click()
    expect(chat.button("Bad answer")).to_have_attribute("aria-pressed", "false")


@each_version
def test_search_and_paging_ignore_the_hosts_defaults(open_chat, version):
    chat = open_chat(chat_among_hostile_defaults(version), user_with_threads())
    url, search = chat.page.url, chat.root.get_by_role("searchbox")
    search.fill("Apples")
    expect(chat.threads).to_have_text(["Apples"])
    search.fill("& figs")
    search.press("Enter")
    expect(chat.threads).to_have_count(30)
    chat.root.get_by_role("link", name="Show more").click()
    expect(chat.threads).to_have_count(35)
    expect(chat.threads.nth(30)).to_be_focused()
    with chat.page.expect_response("**/threads/?*") as repeated:
        search.press("Enter")
    repeated.value.finished()
    chat.page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
    expect(chat.threads).to_have_count(35)
    search.fill("Apples")
    expect(chat.root.locator("[aria-current]")).to_have_text("Apples")

    earlier, first = chat.root.get_by_role("link", name="Show earlier"), chat.log.get_by_text("m11", exact=True)
    with chat.page.context.expect_page():
        earlier.click(modifiers=["Control"])
    top = first.bounding_box()["y"]
    earlier.click()
    expect(chat.messages).to_have_text([f"m{n}" for n in range(1, 51)])
    assert abs(first.bounding_box()["y"] - top) < 2
    assert chat.page.url == url


@each_version
def test_an_error_or_a_login_page_is_reported_and_not_swapped_in(open_chat, version):
    chat = open_chat(chat_among_hostile_defaults(version), user_with_threads())
    earlier = chat.root.get_by_role("link", name="Show earlier")
    for answer, message in [
        (lambda route: route.fulfill(**LOGIN_PAGE), "Your session has ended"),
        (lambda route: route.fulfill(status=500, body="Traceback"), "Something went wrong"),
        (lambda route: route.abort(), "could not be reached"),
    ]:
        chat.page.route("**/older/?*", answer, times=1)
        earlier.click()
        expect(chat.error).to_contain_text(message)
    earlier.click()
    expect(chat.messages).to_have_count(50)


def test_a_poll_that_finds_no_change_leaves_the_rows_alone(live_site, browser):
    page = browser.context(live_site, user_with_threads()).new_page()
    page.add_init_script("window.WebSocket = class { constructor() { throw new Error() } }")
    page.add_init_script("{ const wait = setTimeout; setTimeout = (work, ms) => wait(work, ms / 10) }")
    page.add_init_script("window.loads = 0; addEventListener('agentenkit:load', () => loads++)")
    page.goto(host('{% agent_chat "helper" %}', lax=1))
    chat = Chat(page, connection="polling")
    page.wait_for_function("() => loads > 1")
    row, loads = chat.threads.first.element_handle(), page.evaluate("loads")
    page.wait_for_function("count => loads > count + 1", arg=loads)
    assert row.evaluate("row => row.isConnected")
    Thread.objects.filter(pk=chat.thread.pk).update(title="Renamed")
    expect(chat.threads.first).to_have_text("Renamed")


@each_version
def test_memories_are_paged_and_deleted_without_a_page_load(open_page):
    user = make_user()
    Memory.objects.bulk_create(Memory(user=user, text=str(number)) for number in range(53))
    page = open_page("/chat/memories/", user)
    rows, delete = page.get_by_role("listitem"), page.get_by_role("button", name="Delete", exact=True).first
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(3)
    assert page.url.endswith("?page=2")
    page.route("**/forget/?*", lambda route: route.abort(), times=1)
    delete.click()
    expect(page.get_by_role("alert")).to_contain_text("could not be reached")
    delete.click()
    expect(rows).to_have_count(2)
    expect(page.get_by_role("alert")).to_be_empty()
    assert page.evaluate("window.samePage")
    assert "ak-memory" not in page.evaluate("JSON.stringify(sessionStorage)")
    page.go_back()
    expect(rows).to_have_count(50)
    expect(page.get_by_role("heading", name="Memories")).to_be_visible()


def test_memories_are_deleted_without_javascript(live_site, browser):
    user = make_user()
    Memory.objects.create(user=user, text="Likes tea")
    page = browser.open(live_site, "/chat/memories/", user, java_script_enabled=False)
    page.get_by_role("button", name="Delete", exact=True).press("Enter")
    expect(page.get_by_text("Nothing is remembered about you.")).to_be_visible()


def approver_with_two_pages(live_site):
    """Also gives the one call on the second page."""
    # The site is shared, so this inbox has a permission of its own.
    like = Permission.objects.get(codename="approve_refund", content_type__app_label="testapp")
    own = Permission.objects.create(codename=f"p{uuid.uuid4().hex}", content_type=like.content_type)
    name = f"testapp.{own.codename}"
    for count in (PAGE_CALLS // 2, PAGE_CALLS // 2, 1):
        step = {"calls": call("inquire", kind="text", to=name)["calls"] * count}
        body = {"agent": "cards_clerk", "prompt": script(step, "Ok")}
        thread = live_site.http(make_user()).post("/api/agent/run", json=body).json()["threadId"]
        waiting = ToolCall.objects.filter(thread=thread, status="waiting")
        eventually(lambda waiting=waiting, count=count: waiting.count() == count)
    return make_user(name), waiting.get()


@each_version
def test_the_inbox_turns_its_pages_in_place_and_follows_the_new_one(live_site, open_page):
    approver, last = approver_with_two_pages(live_site)
    page = open_page("/chat/inbox/", approver)
    inbox, cards = page.locator("agent-inbox"), page.get_by_role("article")
    expect(inbox).to_have_attribute("data-connection", "live")
    page.get_by_role("link", name="Next page").click()
    expect(cards).to_have_count(1)
    expect(page.get_by_role("heading", name="Approvals")).to_be_focused()
    expect(inbox).to_have_attribute("data-hold", "")
    last.run.stop()
    expect(cards).to_contain_text("It was withdrawn.")
    assert page.evaluate("window.samePage")
    assert "ak-request" not in page.evaluate("JSON.stringify(sessionStorage)")
    page.go_back()
    expect(cards).to_have_count(PAGE_CALLS)

    page.go_forward()
    expect(inbox).to_have_attribute("data-query", page.url.partition("?")[2])
    expect(inbox).to_have_attribute("data-connection", "live")
    page.context.clear_cookies()
    page.get_by_role("link", name="All approvals").click()
    page.wait_for_url("**/accounts/login/**")


def test_back_and_forward_are_followed_while_the_inbox_still_loads(live_site, browser):
    page = browser.context(live_site, approver_with_two_pages(live_site)[0]).new_page()
    cards, held = page.get_by_role("article"), []
    page.route("**/endless.png", lambda route, _request: None)
    page.add_init_script(
        "addEventListener('DOMContentLoaded', () => (window.picture = new Image()).src = '/endless.png')"
    )
    page.goto("/chat/inbox/", wait_until="commit")
    expect(page.locator("agent-inbox")).to_have_attribute("data-connection", "live")
    assert page.evaluate("document.readyState") == "interactive"
    page.get_by_role("link", name="Next page").click()
    expect(cards).to_have_count(1)

    page.route("**/htmx-2.min.js", lambda route, _request: held.append(route), times=1)
    with page.expect_request("**/htmx-2.min.js"):
        page.evaluate("history.back()")
    expect(cards).to_have_count(PAGE_CALLS)
    page.evaluate("new Promise(done => { addEventListener('popstate', () => done()); history.forward() })")
    held[0].continue_()
    expect(cards).to_have_count(1)

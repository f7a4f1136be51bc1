"""The URL, the list and the errors say what is so, and the keyboard reaches everything."""

import re

from playwright.sync_api import expect

from agentenkit.models import Pause, Thread
from tests.browser.chats import Chat, host, numbered
from tests.support.models import script
from tests.support.users import make_user

GONE = "That conversation is no longer available."


def user_with_threads(count):
    user = make_user()
    Thread.objects.bulk_create(Thread(user=user, agent="helper", title=f"T{n}", seq=1) for n in range(count))
    return user


def test_back_follows_the_url_after_a_reload_and_a_deleted_threads_url_says_so(open_chat):
    chat = open_chat(host('{% agent_chat "helper" %}'), user_with_threads(3))
    title = chat.root.locator(".ak-title")
    second = chat.threads.nth(1).inner_text()
    chat.threads.nth(1).click()
    expect(title).to_have_text(second)
    chat.reload()
    chat.page.go_back()
    expect(title).not_to_have_text(second)
    first, gone = title.inner_text(), chat.thread
    url = chat.page.url
    chat.page.go_forward()
    expect(title).to_have_text(second)
    assert f"thread={gone.pk}" in url
    gone.delete()
    for arrive in (chat.page.go_back, lambda: chat.page.goto(url), lambda: chat.page.goto("/chat/?" + url[-43:])):
        arrive()
        expect(chat.error).to_have_text(GONE)
        expect(title).to_have_text("New chat")
        expect(chat.page).to_have_url(re.compile("thread=new"))
        expect(chat.threads.filter(has_text=first)).to_have_count(0)


def test_back_is_followed_when_it_comes_before_the_scripts_have_loaded(open_chat):
    chat = open_chat(host('{% agent_chat "helper" %}'), user_with_threads(2))
    title = chat.root.locator(".ak-title")
    first, second = chat.threads.all_inner_texts()
    key = chat.root.get_attribute("data-thread")
    chat.threads.nth(1).click()
    expect(title).to_have_text(second)
    held = []
    chat.page.route("**/navigation.js", lambda route, _request: held.append(route))
    with chat.page.expect_request("**/navigation.js"):
        chat.page.reload(wait_until="commit")
    expect(title).to_have_text(second)
    chat.page.evaluate("new Promise(done => { addEventListener('popstate', () => done()); history.back() })")
    held[0].continue_()
    expect(title).to_have_text(first)
    expect(chat.page).to_have_url(re.compile(key))


def test_a_paged_list_stays_current_and_is_one_tab_stop(open_chat):
    chat = open_chat(user=(user := user_with_threads(35)))
    keys = chat.page.keyboard
    keys.press("Tab")
    keys.press("Enter")
    expect(chat.box).to_be_focused()
    chat.root.get_by_role("searchbox").press("Tab")
    keys.press("ArrowDown")
    expect(chat.threads.nth(1)).to_be_focused()
    keys.press("Tab")
    expect(chat.root.get_by_role("link", name="Show more")).to_be_focused()
    keys.press("Enter")
    expect(chat.threads).to_have_count(35)
    chat.root.evaluate("chat => chat.disconnect()")
    Thread.objects.filter(user=user).earliest("updated_at").delete()
    chat.threads.first.click()
    expect(chat.threads).to_have_count(34)

    chat.page.set_viewport_size({"width": 360, "height": 700})
    chat.button("Conversations").click()
    for key in ["Tab"] * 5 + ["Shift+Tab"] * 5:
        keys.press(key)
        expect(chat.root.locator(".ak-side :focus")).to_have_count(1)


def test_errors_go_when_their_cause_does(live_site, browser):
    page = browser.context(live_site, make_user()).new_page()
    page.add_init_script("{ const wait = setTimeout; setTimeout = (work, ms) => wait(work, ms === 3000 ? 100 : ms) }")
    page.add_init_script("""window.WebSocket = class extends WebSocket {
        constructor(url) { if (!navigator.onLine) throw new Error(); super(url) }
    }""")
    page.goto("/chat/?agent=chat_writer")
    chat = Chat(page)
    page.context.set_offline(True)
    away = chat.root.get_by_text("The server cannot be reached")
    expect(away).to_be_visible()
    chat.send("Hello")
    expect(chat.error).to_contain_text("could not be reached")
    page.context.set_offline(False)
    expect(chat.error).to_be_empty()
    expect(away).to_have_count(0)

    pause = Pause.objects.create(kind=Pause.Kind.AGENT, name="chat_writer")
    try:
        chat.box.press("Enter")
        with page.expect_response("**/paused/?*"):
            expect(chat.error).to_contain_text("paused")
    finally:
        pause.delete()
    expect(chat.error).to_be_empty()
    expect(chat.box).to_have_value("Hello")


def test_a_model_that_is_tried_again_says_so(chat):
    chat.send(script({"text": numbered(40), "rate": 20, "fault": "cut", "times": 1}))
    expect(chat.status).to_contain_text("Trying again")
    expect(chat.answers).to_contain_text("w1")
    expect(chat.status).to_contain_text("Trying again")
    chat.button("Stop").click()

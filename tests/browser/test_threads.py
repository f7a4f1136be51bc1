"""The list, the URL, and paging."""

import re
import uuid

from playwright.sync_api import expect

from agentenkit.models import Message, Thread
from agentenkit.parts import Text
from tests.browser.chats import Chat, host, open_gate
from tests.support.models import call, script
from tests.support.users import make_user


def test_threads_are_titled_listed_switched_and_kept_in_the_url(chat):
    chat.ask("Apples")
    first = chat.thread
    expect(chat.page).to_have_url(re.compile(f"thread={first.pk}"))
    chat.box.fill("Half typed")
    chat.new()
    expect(chat.box).to_have_value("")
    chat.ask("Pears")
    expect(chat.threads).to_have_text(["Pears", "Apples"])
    chat.threads.last.click()
    expect(chat.messages).to_have_text(["Apples"])
    expect(chat.box).to_have_value("Half typed")
    expect(chat.root.locator("[aria-current]")).to_have_text("Apples")
    chat.page.go_back()
    expect(chat.messages).to_have_text(["Pears"])
    chat.page.go_forward()
    expect(chat.messages).to_have_text(["Apples"])
    chat.reload()
    expect(chat.messages).to_have_text(["Apples"])


def test_threads_are_renamed_searched_and_deleted(chat):
    chat.ask("Apples")
    chat.new()
    chat.ask("Pears")
    chat.root.get_by_label("Rename or delete").click()
    chat.root.get_by_role("textbox", name="Title").fill("Fruit <2>")
    chat.button("Rename").click()
    expect(chat.root.locator(".ak-title")).to_have_text("Fruit <2>")
    expect(chat.threads).to_have_text(["Fruit <2>", "Apples"])
    search = chat.root.get_by_role("searchbox")
    search.fill("said: pears")
    expect(chat.threads).to_have_text(["Fruit <2>"])
    search.fill("")
    expect(chat.threads).to_have_count(2)
    thread = chat.thread
    chat.root.get_by_label("Rename or delete").click()
    chat.root.get_by_text("Delete…").click()
    chat.button("Delete").click()
    expect(chat.threads).to_have_text(["Apples"])
    expect(chat.root.get_by_text("How can I help?")).to_be_visible()
    expect(chat.error).to_be_empty()
    assert not Thread.objects.filter(pk=thread.pk).exists()


def test_leaving_a_thread_leaves_its_run_going_and_nothing_of_it_lands_in_the_other(chat):
    key = uuid.uuid4().hex
    chat.send(script({"words": 100, "rate": 50, **call("gated", key=key)}, "The end."))
    expect(chat.answers).to_contain_text("order")
    left = chat.thread
    chat.new()
    expect(chat.threads.get_by_role("img", name="Running")).to_be_visible()
    open_gate(key)
    expect(chat.threads.get_by_role("img")).to_have_count(0)
    expect(chat.log).to_be_empty()
    chat.threads.click()
    expect(chat.answers.last).to_have_text("The end.")
    assert chat.thread == left


def test_the_list_shows_a_thread_that_was_started_elsewhere(chat):
    chat.ask("Here")
    other = chat.page.context.new_page()
    other.goto("/chat/?agent=helper")
    Chat(other).ask("Elsewhere")
    expect(chat.threads).to_have_text(["Elsewhere", "Here"])


def test_long_threads_and_lists_load_a_page_at_a_time(open_chat):
    user = make_user()
    Thread.objects.bulk_create(Thread(user=user, agent="helper", title=f"Thread {n}") for n in range(35))
    thread = Thread.objects.create(user=user, agent="helper", seq=100)
    Message.objects.bulk_create(Message.of([Text(f"m{n}")], thread=thread, seq=n, role="user") for n in range(1, 101))
    chat = open_chat(f"/chat/?thread={thread.pk}", user)
    expect(chat.threads).to_have_count(30)
    chat.root.get_by_role("link", name="Show more").click()
    expect(chat.threads).to_have_count(36)

    expect(chat.messages).to_have_count(40)
    expect(chat.messages.last).to_be_in_viewport()
    earlier, first = chat.root.get_by_role("link", name="Show earlier"), chat.log.get_by_text("m61", exact=True)
    earlier.scroll_into_view_if_needed()
    top = first.bounding_box()["y"]
    earlier.click()
    expect(chat.messages).to_have_count(80)
    assert abs(first.bounding_box()["y"] - top) < 2
    earlier.click()
    expect(chat.messages).to_have_text([f"m{n}" for n in range(1, 101)])
    expect(earlier).to_have_count(0)


def test_an_embed_can_leave_the_url_alone_and_do_without_the_list(open_chat):
    chat = open_chat(host('{% agent_chat "helper" url=False threads=False %}'))
    url = chat.page.url
    chat.ask("Hello")
    chat.reload()
    expect(chat.messages).to_have_text(["Hello"])
    chat.new()
    assert chat.page.url == url
    expect(chat.threads).to_have_count(0)


def test_on_a_phone_the_list_is_a_drawer_and_nothing_overflows(open_chat):
    chat = open_chat(viewport={"width": 360, "height": 700}, is_mobile=True, has_touch=True)
    wide = "| " + "column | " * 20 + "\n" + "|-" * 20 + "|\n\n```\n" + "x" * 300 + "\n```\n\n" + "y" * 300
    chat.box.fill(script(wide))
    chat.button("Send").tap()
    expect(chat.answers).to_contain_text("yyy")
    assert chat.page.evaluate("document.documentElement.scrollWidth") == 360
    assert chat.root.locator("[data-ak=scroller]").evaluate("e => e.scrollWidth === e.clientWidth")
    expect(chat.threads).to_be_hidden()
    chat.button("Conversations").tap()
    chat.threads.tap()
    expect(chat.threads).to_be_hidden()


def test_the_readers_place_holds_among_messages_of_any_height(open_chat):
    user = make_user()
    thread = Thread.objects.create(user=user, agent="helper", seq=100)
    texts = {n: f"m{n}" + "\nmore" * (n * 7 % 23) for n in range(1, 101)}
    Message.objects.bulk_create(Message.of([Text(texts[n])], thread=thread, seq=n, role="user") for n in texts)
    chat = open_chat(f"/chat/?thread={thread.pk}", user)
    scroller = chat.root.locator("[data-ak=scroller]")

    def top_of(number):
        for _ in range(4):
            chat.page.evaluate("new Promise(requestAnimationFrame)")
        return chat.log.locator(".ak-user", has_text=f"m{number}").bounding_box()["y"]

    top = top_of(100)
    assert scroller.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight") < 2
    for steps in range(1, 9):
        scroller.evaluate("e => e.scrollTop -= 400")
        assert abs(top_of(100) - top - 400 * steps) < 2 * steps

    scroller.evaluate("e => e.scrollTop = 0")
    top = top_of(61)
    chat.root.get_by_role("link", name="Show earlier").click()
    expect(chat.messages).to_have_count(80)
    assert abs(top_of(61) - top) < 2

    chat.button("Go to the latest message").click()
    top_of(100)
    expect(chat.messages.last).to_be_in_viewport(ratio=1)
    # The browser's search, and selection, reach what is out of view.
    assert chat.page.evaluate("find('m25')")

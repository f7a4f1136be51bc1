"""Thumbs under an answer, and the way from one to the operator's queue."""

from playwright.sync_api import expect

from agentenkit import actions
from agentenkit.feed.entries import PAGE_MESSAGES
from agentenkit.models import Feedback
from tests.support.console import make_operator, url
from tests.support.models import script
from tests.support.waiting import eventually


def pressed(chat, name, state=True):
    expect(chat.button(name)).to_have_attribute("aria-pressed", str(state).lower())


def test_a_thumbs_down_with_a_comment_shows_in_each_tab_and_reaches_the_queue(chat, browser, live_site):
    chat.ask(script("It is in the post."))
    other, comment = chat.second_tab(), chat.root.get_by_role("textbox", name="What could be better?")
    chat.button("Good answer").click()
    pressed(other, "Good answer")
    pressed(chat, "Good answer")
    chat.button("Good answer").click()
    pressed(other, "Good answer", False)
    pressed(chat, "Good answer", False)

    chat.button("Bad answer").click()
    expect(comment).to_be_visible()
    expect(chat.button("Bad answer")).to_be_focused()
    comment.fill("No tracking number")
    chat.button("Send feedback").click()
    expect(comment).to_be_hidden()
    expect(other.root.get_by_text("Edit your comment")).to_be_visible()
    chat.is_the_same_after_a_reload()
    pressed(chat, "Bad answer")

    queue = browser.open(live_site, url("reviewqueue_changelist") + "?reason=thumbs_down", make_operator())
    row = queue.locator(f"#thread-{chat.thread.pk}")
    expect(row).to_contain_text("No tracking number")
    row.get_by_role("button", name="Mark as reviewed").click()
    expect(queue.get_by_text("1 conversation is marked as reviewed.")).to_be_visible()
    expect(row).to_have_count(0)
    assert queue.url.endswith("?reason=thumbs_down")


def test_a_comment_that_cannot_be_sent_is_kept(chat):
    chat.ask(script("Hello"))
    chat.button("Bad answer").click()
    comment = chat.root.get_by_role("textbox", name="What could be better?")
    comment.fill("Too short")
    chat.page.route("**/feedback/", lambda route: route.abort(), times=1)
    chat.button("Send feedback").click()
    expect(chat.error).not_to_be_empty()
    expect(comment).to_have_value("Too short")
    chat.button("Send feedback").click()
    eventually(Feedback.objects.filter(thread=chat.thread, comment="Too short").exists)


def test_rating_an_earlier_answer_does_not_scroll_away_from_it(chat):
    chat.ask(script("The first"))
    chat.ask(script("\n\n".join(["More"] * 60)))
    chat.button("Bad answer").first.click()
    expect(chat.root.get_by_role("textbox", name="What could be better?")).to_be_in_viewport()


def test_rating_an_answer_that_a_tab_has_not_loaded_does_not_add_it(chat):
    chat.ask(script("The first"))
    thread, operator = chat.thread, make_operator()
    first = thread.messages.get(role="assistant")
    for _each in range(PAGE_MESSAGES):
        thread.reply(operator, "More")
    chat.page.wait_for_url("**thread=*-*")
    chat.reload()
    actions.rate(thread.user, thread.pk, first.pk, "up")
    thread.reply(operator, "The last")
    expect(chat.answers.last).to_have_text("The last")
    expect(chat.answers.filter(has_text="The first")).to_have_count(0)

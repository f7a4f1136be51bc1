"""The product's main job, from end to end, on the demo site."""

import pytest
from django.db import connection
from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.support.demo import DemoSite


@pytest.mark.once
@pytest.mark.parametrize("mode", ["embedded", "production"])
def test_a_customer_gets_an_answer_and_a_refund_and_an_operator_cancels_a_run(make_site, browser, mode):
    site = make_site(kind=DemoSite, mode=mode)
    page = browser.open(site, "/")
    page.get_by_label("Username").fill("customer")
    page.get_by_label("Password").fill("demo")
    page.get_by_label("Password").press("Enter")
    chat = Chat(page)

    chat.ask("Where is order 1003?")
    expect(chat.cards).to_have_attribute("data-state", "done")
    expect(chat.answers).to_contain_text("Order 1003")

    before = refunds()
    chat.ask("Refund $20 of order 1001", "waiting")
    assert refunds() == before
    chat.button("Approve").click()
    expect(chat.answers.last).to_contain_text("I have refunded $20.00 of order 1001")
    chat.reaches("idle")
    assert refunds() == [*before, (1001, 20)]
    chat.is_the_same_after_a_reload()

    chat.send("Tell me a long story")
    streaming = chat.log.locator(".ak-answer[data-streaming]")
    expect(streaming).to_contain_text("This takes about a minute")
    expect(streaming).to_contain_text("Day 1")
    admin = browser.open(site, f"/admin/agentenkit/run/{chat.thread.run_id}/change/", site.user("operator"))
    admin.get_by_role("button", name="Cancel run").click()
    chat.reaches("stopped")
    expect(chat.answers.last).to_contain_text("Day 1")
    expect(chat.log.locator(".ak-ending")).to_have_text("Stopped")

    admin.goto(f"{site.url}/admin/agentenkit/handoverqueue/")
    chat.ask("I want to talk to a person", "handed_over")
    admin.get_by_role("button", name="Take over").click()
    expect(chat.status).to_contain_text("You are talking to Sample Operator")
    admin.get_by_role("textbox").fill("A new teapot is on its way.")
    admin.get_by_role("button", name="Send reply").dblclick()
    expect(chat.log.locator(".ak-speaker")).to_have_text("Sample Operator")
    chat.ask("What did the person say?", "handed_over")
    expect(admin.locator("#ak-transcript")).to_contain_text("What did the person say?")
    admin.get_by_role("button", name="Hand back").click()
    expect(chat.answers.last.locator("blockquote")).to_have_text("A new teapot is on its way.")
    chat.reaches("idle")
    chat.is_the_same_after_a_reload()


def refunds():
    """The shop is not among this process's apps."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT order_id, amount FROM shop_refund ORDER BY id")
        return cursor.fetchall()

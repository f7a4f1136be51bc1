"""The demo's agent works its page together with the customer, and its network waits for a developer."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from agentenkit.models import ToolCall
from project.shop.models import Order
from tests.browser.chats import Chat, Wire
from tests.support.waiting import eventually


@pytest.mark.once
def test_the_agent_filters_the_table_fills_in_a_form_and_shares_a_draft(demo_site, browser, tmp_path):
    page = browser.open(demo_site, "/", demo_site.user("customer"))
    chat, rows = Chat(page), page.locator(".rows tbody tr")
    page.screenshot(path=tmp_path / "welcome.png", caret="initial")

    chat.button("Show only my delivered orders").click()
    expect(chat.answers).to_contain_text("The table now shows delivered orders")
    expect(rows.locator("a")).to_have_text(["1002", "1001"])
    chat.reaches("idle")
    chat.ask("Show all orders")
    expect(rows).to_have_count(4)

    chat.ask("Send order 1004 to 12 Sample Street", "waiting")
    expect(page.get_by_label("New address")).to_have_value("12 Sample Street")
    expect(chat.button("Dismiss")).to_be_visible()
    assert Order.objects.get(number=1004).address == ""
    page.screenshot(path=tmp_path / "form.png", caret="initial")
    page.get_by_label("New address").fill("14 Sample Street")
    page.get_by_role("button", name="Confirm").click()
    expect(chat.answers.last).to_contain_text("14 Sample Street")
    expect(rows.first).to_contain_text("14 Sample Street")
    chat.reaches("idle")

    forms_outlast_a_refresh(chat, demo_site)

    chat.ask("Draft a review of order 1001")
    draft = page.get_by_label("Our draft")
    expect(draft).to_have_value("My Sample teapot is just as it was described.")
    draft.fill("It pours well.")
    with page.expect_response("**/state/"):
        chat.box.focus()
    chat.ask("Make the draft more polite")
    expect(draft).to_have_value("Dear Sample Shop,\nIt pours well.\nWith many thanks!")
    page.screenshot(path=tmp_path / "draft.png", caret="initial")
    page.get_by_label("Status").select_option("all")
    page.get_by_role("button", name="Filter").click()
    expect(rows).to_have_count(4)
    page.set_viewport_size({"width": 320, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=tmp_path / "phone.png", caret="initial", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def forms_outlast_a_refresh(chat, site):
    """A step of the test above, which saves starting another site."""
    page, wire = chat.page, Wire(chat.page)
    rows, address = page.locator(".rows tbody tr"), page.get_by_label("New address")
    chat.connected()
    chat.ask("Refund $150 of order 1002", "waiting")
    expect(chat.cards.last).to_contain_text("Waiting for Sample Manager")
    address.fill("Half a str")
    wire.hold()
    ToolCall.objects.get(name="refund").respond(site.user("manager"))
    eventually(lambda: not chat.thread.run.active)
    wire.cut()
    wire.held = None
    expect(rows.filter(has_text="1002")).to_contain_text("$150.00 refunded")
    expect(address).to_have_value("Half a str")
    expect(address).to_be_focused()
    chat.reaches("idle")

    chat.ask("Show only my delivered orders, and send order 1004 to 16 Sample Street", "waiting")
    expect(rows.locator("a")).to_have_text(["1002", "1001"])
    expect(address).to_have_value("16 Sample Street")
    address.fill(" ")
    page.get_by_role("button", name="Confirm").click()
    expect(chat.answers.last).to_contain_text("The address was not changed")
    assert ToolCall.objects.get(name="change_address", status="failed").result["error"].startswith("The site refused")
    address.fill("18 Sample Street")
    page.get_by_role("button", name="Confirm").click()
    expect(address).to_have_value("")
    expect(rows.locator("a")).to_have_text(["1002", "1001"])
    chat.reaches("idle")


@pytest.mark.once
def test_the_technician_waits_for_a_developers_reply_even_over_a_restart(demo_site, browser, tmp_path):
    chat = Chat(browser.open(demo_site, "/help/", demo_site.user("customer")))
    chat.ask("The app crashes when I pay", "waiting")
    expect(chat.cards).to_contain_text("Waiting for a reply")
    chat.page.screenshot(path=tmp_path / "help.png", caret="initial")
    demo_site.web.restart()

    developer = browser.open(demo_site, "/", demo_site.user("developer"))
    developer.get_by_role("link", name="Questions").click()
    question = developer.get_by_role("article").filter(has_text="The app crashes when I pay")
    question.get_by_label("Reply").fill("Version 2.1 mends that.")
    developer.screenshot(path=tmp_path / "questions.png", caret="initial")
    question.get_by_role("button", name="Send").click()
    expect(chat.answers.last).to_contain_text("Version 2.1 mends that.")
    chat.reaches("idle")

    chat.ask("Where is order 1003?")
    expect(chat.answers.last).to_contain_text("Sample desk lamp")

    message = {"id": "1", "role": "user", "content": "Where is order 1003?"}
    body = {"threadId": str(uuid4()), "runId": str(uuid4()), "messages": [message]}
    events = demo_site.http(demo_site.user("customer")).post("/agui/help_desk/", json=body).text
    assert "Sample desk lamp" in events
    assert "RUN_FINISHED" in events

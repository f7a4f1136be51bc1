"""The demo's chat on the admin's pages."""

import pytest
from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.support.demo import DemoSite

ORDERS = "/admin/shop/order/"


@pytest.mark.once
def test_an_operator_asks_and_changes_and_the_page_follows(make_site, browser):
    site = make_site(kind=DemoSite, mode="embedded")
    page = browser.open(site, ORDERS, site.user("operator"))
    page.locator(".ak-launcher").click()
    chat = Chat(page)

    def status(number):
        return page.locator(f"#result_list tr:has([value='{number}']) .field-status")

    chat.ask("Which orders are overdue?")
    expect(chat.log.get_by_role("link", name="997")).to_have_attribute("href", f"{ORDERS}997/change/")
    chat.ask("Refunds by month")
    expect(chat.answers.last).to_contain_text("$189.00")
    chat.ask("Mark 1004 as shipped", "waiting")
    chat.button("Approve").click()
    expect(status(1004)).to_have_text("Shipped")
    expect(chat.answers.last).to_be_visible()

    chat.connected()
    page.locator(".action-select[value='997']").check()
    chat.ask("Mark these as delivered", "waiting")
    chat.button("Approve").click()
    expect(status(997)).to_have_text("Delivered")

    page.goto(f"{ORDERS}998/change/")
    chat.connected()
    page.locator("#id_item").fill("Not saved yet")
    chat.ask("Mark this as shipped", "waiting")
    chat.button("Approve").click()
    expect(page.locator(".messagelist")).to_contain_text("has changed records")
    expect(page.locator("#id_item")).to_have_value("Not saved yet")
    page.get_by_role("link", name="Reload").click()
    expect(page.locator("#id_status")).to_have_value("shipped")

    page.goto(f"{ORDERS}?_popup=1")
    expect(page.locator("agent-chat")).to_have_count(0)

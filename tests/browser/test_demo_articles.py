"""The demo's agent answers from its help articles."""

from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.support.waiting import eventually


def test_the_agent_cites_the_articles_that_each_person_may_read(demo_site, browser):
    customer = Chat(browser.open(demo_site, "/help/", demo_site.user("customer")))
    customer.ask("Can I return an armchair?")
    # The search also found the article on refunds, which the answer does not use.
    expect(customer.cards).to_contain_text("When the money arrives")
    expect(customer.log.locator(".ak-cited a")).to_have_text(["Returns \u203a Furniture"])
    customer.is_the_same_after_a_reload()
    customer.answers.get_by_role("link", name="[1]").click()
    passage = customer.page.get_by_role("dialog", name="Furniture")
    expect(passage).to_contain_text("The collection costs $25")
    with customer.page.expect_popup() as opened:
        passage.get_by_role("link").click()
    expect(opened.value.get_by_role("article").get_by_role("heading", name="Furniture")).to_be_visible()

    customer.ask("Any vouchers?")
    expect(customer.answers.last).to_have_text("Our help articles say nothing about that.")
    assert demo_site.http(demo_site.user("customer")).get("/help/goodwill/").status_code == 404

    operator = Chat(browser.open(demo_site, "/help/goodwill/", demo_site.user("operator")))
    operator.ask("Any vouchers?")
    expect(operator.answers).to_contain_text("up to $15")

    admin = operator.page.context.new_page()
    admin.goto(f"{demo_site.url}/admin/shop/article/")
    admin.get_by_role("link", name="Goodwill vouchers").click()
    admin.locator("#id_text").fill("A late order earns a voucher.")
    admin.get_by_label("Staff only").uncheck()
    admin.get_by_role("button", name="Save", exact=True).click()

    def is_cited():
        customer.ask("Any vouchers?")
        return "A late order earns a voucher." in customer.answers.last.inner_text()

    eventually(is_cited)

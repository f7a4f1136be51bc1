import uuid

import pytest
from django.contrib.auth.models import Permission
from playwright.sync_api import expect

from agentenkit.models import ToolCall
from tests.browser.chats import Chat
from tests.browser.test_demo import refunds
from tests.support.cards import violations
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually


@pytest.mark.once
def test_a_customers_large_refund_is_edited_and_approved_by_the_manager(demo_site, browser, node_modules, tmp_path):
    seeded = refunds()
    manager = browser.open(demo_site, "/", demo_site.user("manager"), reduced_motion="reduce")
    manager.get_by_role("link", name="Approvals").click()
    expect(manager.locator("agent-inbox")).to_have_attribute("data-connection", "live")
    expect(manager.get_by_text("Nothing waits for you.")).to_be_visible()

    chat = Chat(browser.open(demo_site, "/orders/1002/", demo_site.user("customer")))
    chat.ask("Refund $150 of order 1002", "waiting")
    expect(chat.cards).to_contain_text("Waiting for Sample Manager")
    expect(chat.button("Approve")).to_have_count(0)

    request = manager.get_by_role("article", name="Refund")
    for fact in ["customer", "Support", "Refund $150 of order 1002", "Refund all or part of an order"]:
        expect(request).to_contain_text(fact)
    manager.screenshot(path=tmp_path / "inbox.png")
    request.get_by_text("Edit", exact=True).click()
    for amount, error in [("9000", "Only $420.00 of order 1002"), ("-1", "greater than 0")]:
        request.get_by_label("Amount").fill(amount)
        request.get_by_role("button", name="Approve with changes").click()
        expect(request).to_contain_text(error)
    assert refunds() == seeded
    for scheme, width in [("dark", 390), ("light", 1280)]:
        manager.emulate_media(color_scheme=scheme)
        manager.set_viewport_size({"width": width, "height": 800})
        manager.screenshot(path=tmp_path / f"editor-{scheme}.png", full_page=True)
        assert violations(manager, node_modules) == []
        assert manager.evaluate("document.documentElement.scrollWidth") <= width

    request.get_by_label("Amount").fill("120")
    request.get_by_label("Amount").press("Enter")
    expect(manager.get_by_role("status")).to_have_text("Refund: your answer was recorded.")
    expect(request).to_be_focused()
    expect(request).to_contain_text("It ran.")
    expect(manager.get_by_text("Nothing waits for you.")).to_be_visible()
    expect(chat.answers.last).to_contain_text("I have refunded $120.00 of order 1002")
    expect(chat.cards).to_contain_text("Approved by Sample Manager. The arguments were edited.")
    chat.page.screenshot(path=tmp_path / "customer.png")
    assert refunds() == [*seeded, (1002, 120)]


@pytest.mark.parametrize("connection", ["live", "polling"])
def test_what_is_typed_stays_while_others_come_and_go_and_a_logout_empties_the_page(live_site, browser, connection):
    # The site is shared, so this inbox has a permission of its own.
    like = Permission.objects.get(codename="approve_refund", content_type__app_label="testapp")
    name = Permission.objects.create(codename=f"p{uuid.uuid4().hex}", content_type=like.content_type).codename
    manager, customer = make_user(f"testapp.{name}"), live_site.http(make_user())

    def ask():
        body = {"agent": "cards_clerk", "prompt": script(call("inquire", kind="text", to=f"testapp.{name}"), "Ok")}
        thread = customer.post("/api/agent/run", json=body).json()["threadId"]
        return eventually(ToolCall.objects.filter(thread=thread, status="waiting").first)

    first, second = ask(), ask()
    page = browser.open(live_site, "/chat/inbox/", manager)
    if connection == "polling":
        page.add_init_script("window.WebSocket = class { constructor() { throw new Error() } }")
        # Ten times as fast, since it polls every three seconds.
        page.add_init_script("{ const wait = setTimeout; setTimeout = (work, ms) => wait(work, ms / 10) }")
        page.reload()
    expect(page.locator("agent-inbox")).to_have_attribute("data-connection", connection)
    box = page.locator(f"#ak-{second.pk}").get_by_label("Your answer")
    box.fill("Half")
    first.run.stop()
    third = ask()
    expect(page.locator(f"#ak-{third.pk}")).to_be_visible()
    expect(page.locator(f"#ak-{first.pk}")).to_contain_text("It was withdrawn.")
    page.keyboard.type(" and half")
    page.get_by_role("button", name="Answer", exact=True).first.click()
    expect(page.locator(f"#ak-{second.pk}")).to_contain_text("You answered")
    second.refresh_from_db()
    assert second.result == "Half and half"

    token = page.locator("agent-inbox").get_attribute("data-csrf")
    page.request.post(f"{live_site.url}/accounts/logout/", headers={"X-CSRFToken": token})
    expect(page.locator("[data-ak=error]")).to_contain_text("Your session has ended")
    expect(page.get_by_role("article")).to_have_count(0)

"""The demo, with no key, from a bad answer to a published fix."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.chats import Chat
from tests.browser.test_demo import refunds
from tests.support.demo import DemoSite

SENTENCE = "The money arrives within five working days."


@pytest.mark.once
def test_an_operator_notices_saves_a_case_tries_a_change_compares_and_publishes(make_site, browser, tmp_path):
    def press(name, role="button"):
        admin.get_by_role(role, name=name, exact=True).click()

    def shoot(name, page=None):
        (page or admin).screenshot(path=tmp_path / f"{name}.png", full_page=True)

    def draft(change):
        admin.goto(versions)
        press("support", "link")
        press("New draft", "link")
        box = admin.get_by_label("Instructions", exact=True)
        box.fill(f"{box.input_value()} {change}")
        admin.get_by_label("Model", exact=True).select_option("quick")
        shoot("draft")
        press("Save the draft")
        expect(admin.locator("#ak-diff ins")).to_have_text(change)
        return admin.url

    def compared(verdict):
        expect(admin.locator(".ak-verdict strong")).to_have_text(verdict)
        shoot(verdict)
        return admin.locator("details.ak-pair").first

    site = make_site(kind=DemoSite)
    versions = f"{site.url}/admin/agentenkit_evals/version/"
    chat = Chat(browser.open(site, "/", site.user("customer")))
    chat.ask("Refund $20 of order 1001", "waiting")
    chat.button("Approve").click()
    expect(chat.answers.last).to_contain_text("I have refunded $20.00")
    chat.reaches("idle")
    chat.button("Bad answer").last.click()
    chat.root.get_by_label("What could be better?").fill("When do I get the money?")
    with chat.page.expect_response("**/feedback/**"):
        chat.button("Send feedback").click()
    shoot("rated", chat.page)
    paid = refunds()

    admin = browser.open(site, "/admin/", site.user("operator"))
    admin.locator("#content").get_by_role("link", name="To review").first.click()
    expect(admin.locator("#content")).to_contain_text("When do I get the money?")
    shoot("queue")
    press("Save as a case")
    admin.locator("[name=contains]").fill("working days")
    shoot("case")
    press("Save")

    draft("Never refund.")
    press("Try on the cases")
    compared("Worse")

    fix = draft(f'When asked about refunds, say "{SENTENCE}"')
    shoot("version")
    press("Try in a chat")
    trial = Chat(admin)
    trial.ask("How do refunds work?")
    expect(trial.answers).to_contain_text(SENTENCE)
    expect(trial.root.get_by_role("note")).to_contain_text("support: v2")
    shoot("trial")
    admin.goto(fix)
    press("Try on the cases")
    # One case proves little, but it is the first in the list.
    first = compared("No clear difference")
    expect(first).to_contain_text(re.compile(f"Refund \\$20 of order 1001.*{SENTENCE}", re.DOTALL))
    press("Back to support v2", "link")
    press("Try on last week's turns")
    expect(admin.locator(".ak-verdict strong")).to_be_visible()
    expect(admin.locator("details.ak-pair")).to_contain_text(SENTENCE)
    assert refunds() == paid

    press("Back to support v2", "link")
    press("Publish to all")
    chat.ask("How do refunds work?")
    expect(chat.answers.last).to_contain_text(SENTENCE)
    assert chat.thread.run.versions == {"support": "v2"}
    with chat.page.expect_response("**/feedback/**"):
        chat.button("Good answer").last.click()
    admin.reload()
    expect(admin.locator("#ak-versions tbody tr")).to_contain_text(["100% (1 of 1)", "v1", "0% (0 of 1)"])
    shoot("published")
    press("Roll back to Code")
    chat.ask("How do refunds work?")
    expect(chat.answers.last).not_to_contain_text(SENTENCE)

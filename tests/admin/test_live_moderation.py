"""An operator moderates a customer's live run on the demo site, each in a browser of their own."""

from playwright.sync_api import expect

from agentenkit.models import AuditRecord
from tests.browser.chats import Chat
from tests.support.demo import DemoSite
from tests.support.models import script

CARD = "4111 1111 1111 1111"


def test_an_operator_moderates_a_live_run(make_site, browser):
    site = make_site(kind=DemoSite, mock=True)
    chat = Chat(browser.open(site, "/chat/", site.user("customer")))
    chat.send(f"My card is {CARD} {script({'words': 20_000, 'rate': 20})}")
    expect(chat.answers).to_have_count(1)

    console = browser.open(site, "/admin/agentenkit/run/?status__exact=RUNNING", site.user("operator"))
    console.locator("#result_list th a").last.click()
    streaming = console.locator("#ak-transcript li", has_text="Streaming").locator(".ak-said")
    expect(streaming).not_to_have_text(streaming.inner_text())

    console.locator("#ak-transcript li", has_text=CARD).get_by_role("link", name="Redact").click()
    console.get_by_role("button", name="Yes, I’m sure").click()
    expect(chat.log).to_contain_text("This message was removed by a moderator.")
    for page in (chat.page, console):
        expect(page.locator("body")).not_to_contain_text(CARD)
    expect(chat.answers).not_to_have_text(chat.answers.inner_text())

    console.get_by_label("Reply as a human").fill("Please never send <b>card numbers</b>.")
    console.get_by_role("button", name="Send reply").click()
    expect(chat.log).to_contain_text("Please never send <b>card numbers</b>.")

    console.get_by_role("button", name="Lock").click()
    console.get_by_role("button", name="Cancel run").click()
    chat.reaches("stopped")
    expect(chat.root).to_contain_text("A moderator has locked this conversation.")

    chat.is_the_same_after_a_reload()
    done = AuditRecord.objects.filter(actor=site.user("operator").pk).order_by("pk")
    assert [record.action for record in done] == ["redacted", "replied", "locked", "cancelled"]

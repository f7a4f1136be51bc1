from playwright.sync_api import expect

from agentenkit import actions
from agentenkit.actions import Upload
from agentenkit.models import AuditRecord
from tests.admin.test_browser import open_strictly
from tests.agents.console import Clerk
from tests.support.console import url
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually


def test_an_operator_finds_and_removes_a_number_with_no_url_holding_it(live_site, browser):
    steps = call("look_up", query="4111222233334444"), call("pay", note="<b>4111-2222-3333-4444</b>")
    prompt = f"My card is 4111 2222 3333 4444. {script(*steps)}"
    user = make_user()
    run = actions.send(user, prompt, agent=Clerk.name, uploads=[Upload("scan.pdf", b"%PDF-")])
    eventually(AuditRecord.objects.filter(run_id=run.pk).exists)
    page = open_strictly(browser, live_site, url("thread_change", run.thread_id))
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    page.get_by_role("link", name="Remove text").click()
    page.get_by_label("Text to find").fill("4111 2222 3333 4444")
    page.get_by_role("button", name="Find every copy").click()
    expect(page.get_by_role("row", name="Tool call (pay)")).to_contain_text("<b>4111-2222-3333-4444</b>")
    expect(page.get_by_role("link", name="scan.pdf")).to_be_visible()
    page.get_by_role("button", name="Remove every copy").click()
    expect(page.locator("#ak-transcript")).to_contain_text("My card is [removed].")
    expect(page.locator("body")).not_to_contain_text("4111222233334444")
    assert not [address for address in addresses if "22223333" in address.replace("+", "").replace("%20", "")]

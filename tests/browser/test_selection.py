"""Cards are ticked and decided together."""

import pytest
from playwright.sync_api import expect

from agentenkit.models import ToolCall
from tests.browser.chats import Chat
from tests.browser.test_clicks import CLERK, Desk, middle, pay, stays, wait_again
from tests.support.cards import violations
from tests.support.models import script
from tests.support.users import make_user
from tests.support.waiting import eventually


@pytest.fixture
def desk(live_site, browser):
    return Desk(live_site, browser)


def test_only_what_was_seen_as_it_is_now_is_approved(desk, node_modules, tmp_path):
    calls = [desk.ask(amount) for amount in range(1, 7)]
    pointer, approve = desk.open("touch"), desk.page.get_by_role("button", name="Approve selected")
    first, changed, edited, *_, unseen = (desk.card(each) for each in calls)
    expect(approve).to_be_hidden()

    box = first.get_by_role("checkbox")
    pointer.aim(box)
    pointer.press()
    # The bar has just appeared, so a second tap does not press it.
    pointer.press(middle(approve))
    assert (pointer.sent(), stays(box, pointer.at)) == ([], True)
    pointer.let_time_pass()

    select_seen = desk.page.get_by_role("button", name="Select all that I have seen")
    for card in changed, edited:
        card.locator(".ak-waiting").evaluate("card => card.scrollIntoView({block: 'center'})")
        eventually(lambda card=card: select_seen.dispatch_event("click") or card.get_by_role("checkbox").is_checked())
    expect(unseen.get_by_role("checkbox")).not_to_be_checked()
    desk.page.screenshot(path=tmp_path / "ticked.png")
    assert violations(desk.page, node_modules) == []

    edited.get_by_text("Edit", exact=True).click()
    edited.get_by_label("Amount").fill("9")
    edited.get_by_text("Edit", exact=True).click()
    wait_again(calls[1], edited_arguments={"amount": 999, "to": desk.permission})
    expect(changed.get_by_text("999", exact=True).first).to_be_visible()
    for card in changed, edited:
        expect(card.get_by_role("checkbox")).not_to_be_checked()
    approve.click()
    expect(first).to_contain_text("It ran.")
    expect(first).to_be_focused()
    assert {ToolCall.objects.get(pk=calls[at].pk).status for at in (1, 2, 5)} == {"waiting"}


def test_a_chats_cards_are_approved_together(live_site, browser, tmp_path):
    chat = Chat(browser.open(live_site, CLERK, make_user()))
    chat.ask(script({"calls": [*pay(1)["calls"], *pay(2)["calls"]]}, "Both paid"), "waiting")
    for position in range(2):
        chat.cards.nth(position).get_by_role("checkbox").check()
    expect(approve := chat.page.get_by_role("button", name="Approve selected")).to_contain_text("2")
    chat.page.screenshot(path=tmp_path / "ticked.png")
    approve.click()
    expect(chat.answers.last).to_have_text("Both paid")

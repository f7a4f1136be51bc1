from playwright.sync_api import expect

from agentenkit.models import ToolCall
from tests.browser.chats import Chat
from tests.support.users import make_user


def test_a_remote_agents_interrupts_are_cards_on_the_chat_page(live_site, browser):
    user = make_user()
    chat = Chat(browser.open(live_site, "/chat/?agent=agui_booker", user))
    chat.ask("Book a room", "waiting")
    chat.root.locator(".ak-waiting summary", has_text="Edit").click()
    chat.root.get_by_label("Nights").fill("3")
    chat.root.locator("details[open]").get_by_role("button", name="Approve").click()
    chat.root.get_by_label("<b>Seats</b>").fill("4")
    chat.button("Answer").click()
    expect(chat.answers).to_have_text("4 seats")
    assert "Booked 3 nights" in [call.result for call in ToolCall.objects.filter(thread__user=user)]

"""What the chat keeps from customers."""

from playwright.sync_api import expect

from tests.browser.chats import Chat, host
from tests.support.models import call, script
from tests.support.users import make_user


def test_tokens_reach_a_customer_only_if_the_tag_asks(live_site, browser):
    page, frames = browser.context(live_site, make_user()).new_page(), []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.extend([frame])))
    page.goto(host('{% agent_chat "helper" %}'))
    chat = Chat(page)
    chat.ask(script("Hello"))
    expect(chat.answers).to_have_text("Hello")
    assert "Hello" in "".join(frames)
    assert "tokens" not in "".join(frames) + chat.root.inner_html()

    page.goto(host('{% agent_chat "helper" usage=True %}'))
    chat, usage = Chat(page), page.locator("[data-ak=usage]")
    expect(usage).to_contain_text("tokens")
    before = usage.inner_text()
    chat.ask(script("Again"))
    expect(usage).not_to_have_text(before)
    expect(usage).to_contain_text("tokens")


def test_the_tag_hides_the_cards_that_need_nothing_of_the_reader(open_chat):
    chat = open_chat(host('{% agent_chat "helper" cards=False %}'))
    steps = call("parrot", text="a"), call("cite", sources=[{"title": "Manual"}]), call("pay_back", key="k", amount=1)
    chat.ask(script(*steps, "Done"), "waiting")
    expect(chat.cards).to_have_count(3)
    expect(chat.root.locator(".ak-card:visible")).to_have_count(1)
    expect(chat.cards.first).to_be_hidden()
    expect(chat.root.get_by_text("Manual", exact=True)).to_be_visible()
    chat.button("Approve").click()
    expect(chat.root.get_by_text("You approved this.")).to_be_visible()

"""Writing while the agent works."""

import uuid

from playwright.sync_api import expect

from tests.browser.chats import open_gate
from tests.support.models import call, script
from tests.support.waiting import eventually


def queued(chat):
    return chat.root.locator(".ak-queue .ak-bubble")


def test_queued_messages_show_in_every_tab_can_be_removed_and_are_answered_next(chat):
    key = uuid.uuid4().hex
    chat.ask(script(call("gated", key=key), "Through"), "tool")
    other = chat.second_tab()
    chat.box.fill("Two")
    expect(chat.button("Stop")).to_be_visible()
    chat.button("Send").click()
    expect(queued(other)).to_have_text(["Two"])
    other.send(three := script("Next") + " <b>x</b>")
    for tab in (chat, other):
        expect(queued(tab)).to_have_text(["Two", three])
        expect(tab.messages).to_have_count(1)
    chat.reload()
    chat.button("Remove").first.click()
    expect(queued(other)).to_have_text([three])
    open_gate(key)
    for tab in (chat, other):
        expect(tab.answers).to_have_text(["Through", "Next"])
        expect(tab.messages).to_have_count(2)
        expect(queued(tab)).to_have_count(0)


def test_a_card_that_waits_is_named_and_can_be_withdrawn_to_send_or_edit(chat):
    chat.ask(script(call("pay_back", key="k", amount=5)), "waiting")
    chat.root.get_by_role("link", name="Edit").last.click()
    expect(chat.root.get_by_text("its open request will be withdrawn")).to_be_visible()
    chat.send(script(call("pay_back", key="k", amount=6)))
    expect(chat.messages).to_contain_text(["6}"])
    chat.reaches("waiting")
    chat.send(script("All right"))
    expect(chat.root.locator(".ak-withdraw")).to_contain_text("once “Pay back” is settled")
    chat.button("Withdraw it and send now").click()
    expect(chat.answers).to_have_text(["All right"])
    assert list(chat.thread.calls.values_list("status", flat=True)) == ["cancelled"] * 2


def test_a_double_click_removes_one_message_and_stops_one_run(chat):
    chat.ask(script(call("pay_back", key="k", amount=5)), "waiting")
    later = [script(call("pay_back", key="k", amount=amount)) for amount in (6, 7)]
    for count, text in enumerate(later, 1):
        chat.send(text)
        expect(queued(chat)).to_have_count(count)
    # Holds are animations, so this makes them last until the test ends them.
    chat.page.context.new_cdp_session(chat.page).send("Animation.setPlaybackRate", {"playbackRate": 0})
    for name, left in [("Remove", 1), ("Stop", 0)]:
        chat.page.evaluate(
            "document.getAnimations().filter(each => each.constructor === Animation).forEach(each => each.cancel())"
        )
        chat.button(name).first.click(force=True)
        expect(queued(chat)).to_have_count(left)
        expect(chat.button(name)).to_have_css("pointer-events", "none")


def test_a_message_sent_before_the_last_one_is_acknowledged_follows_it(chat):
    held = []

    def hold(route):
        held.append(route)

    chat.page.route("**/send/", hold, times=1)
    chat.send(script("First"))
    chat.send(script("Second"))
    expect(chat.messages).to_have_count(1)
    eventually(lambda: chat.page.title() and held)[0].continue_()
    expect(chat.answers).to_have_text(["First", "Second"])
    expect(chat.box).to_be_empty()


def test_a_queue_that_changes_by_itself_takes_no_click_meant_for_another_message_or_run(chat):
    key = uuid.uuid4().hex
    chat.ask(script(call("gated", key=key), "Through"), "tool")
    for count, amount in enumerate((6, 7), 1):
        chat.send(script(call("pay_back", key="k", amount=amount)))
        expect(queued(chat)).to_have_count(count)
    expect(chat.button("Stop")).to_have_css("pointer-events", "auto")
    expect(chat.button("Remove").last).to_have_css("pointer-events", "auto")
    chat.page.context.new_cdp_session(chat.page).send("Animation.setPlaybackRate", {"playbackRate": 0})
    open_gate(key)
    expect(queued(chat)).to_have_count(1)
    for name in ("Remove", "Stop"):
        expect(chat.button(name)).to_have_css("pointer-events", "none")

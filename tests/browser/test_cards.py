import uuid

import pytest
from playwright.sync_api import expect

from agentenkit.models import ToolCall
from agentenkit.transitions import threads
from agentenkit.transitions.change import lock_thread
from tests.support.cards import violations
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

CLERK = "/chat/?agent=cards_clerk"


def test_a_half_filled_editor_and_its_errors_survive_live_updates(open_chat):
    chat = open_chat(CLERK)
    calls = call("ship", count=1, price="5.10", note="\nTwo\r\nlines")["calls"] + call("inquire", kind="text")["calls"]
    chat.ask(script({"calls": calls}, "Shipped."), "waiting")
    card = chat.cards.first
    card.get_by_text("Edit", exact=True).click()
    expect(chat.button("Approve")).to_be_hidden()
    card.get_by_label("Count").fill("0")
    card.get_by_label("Speed").select_option("fast")
    card.get_by_label("Day").fill("2030-01-02")
    card.get_by_label("Count").press("Enter")
    expect(card.get_by_label("Count")).to_have_accessible_description("How many. Input should be greater than 0")
    expect(card.get_by_label("Count")).to_be_focused()

    # A second call is answered elsewhere, and then the page is sent the whole conversation anew.
    chat.thread.calls.get(name="inquire").respond(chat.thread.user, payload="Yes")
    expect(chat.cards.last).to_contain_text("You answered.")
    chat.root.evaluate("async c => c.paint(await c.fetch(c.url(c.dataset.openUrl, {thread: c.threadId})))")
    expect(card).to_contain_text("greater than 0")
    expect(card.get_by_label("Count")).to_be_focused()
    card.get_by_label("Count").fill("2")
    chat.button("Approve with changes").click()

    expect(chat.answers).to_have_text("Shipped.")
    expect(card).to_contain_text("You approved this. The arguments were edited.")
    expect(chat.root.locator(".ak-waiting")).to_have_count(0)
    edited = {"count": 2, "price": "5.10", "note": "\nTwo\r\nlines", "speed": "fast", "day": "2030-01-02"}
    assert chat.thread.calls.get(name="ship").arguments == edited


def test_an_edit_that_needs_a_manager_takes_the_buttons_away(open_chat):
    chat = open_chat(CLERK)
    chat.ask(script(call("repay", key=uuid.uuid4().hex, amount=5)), "waiting")
    chat.cards.get_by_text("Edit", exact=True).press("Enter")
    chat.cards.get_by_label("Amount").fill("50000")
    chat.cards.get_by_label("Amount").press("Enter")
    expect(chat.cards).to_contain_text("The edited arguments need someone else's approval")
    expect(chat.cards.locator("form")).to_have_count(0)
    chat.button("Stop").click()
    chat.reaches("stopped")


def test_a_lock_takes_approve_away_and_leaves_stop(open_chat):
    def set_locked(locked):
        with lock_thread(chat.thread.pk) as change:
            threads.update(change, locked=locked)

    chat = open_chat(CLERK)
    chat.ask(script(call("repay", key=uuid.uuid4().hex, amount=5)), "waiting")
    reason = chat.cards.get_by_label("Reason for saying no")
    reason.fill("Too much")
    set_locked(True)
    expect(chat.cards).to_contain_text("Waiting until the conversation is unlocked")
    expect(chat.cards.locator("form")).to_have_count(0)
    chat.is_the_same_after_a_reload()
    set_locked(False)
    expect(chat.button("Approve")).to_be_visible()
    expect(reason).to_have_value("Too much")
    set_locked(True)
    expect(chat.box).to_be_hidden()
    chat.button("Stop").click()
    chat.reaches("stopped")
    expect(chat.button("Stop")).to_be_hidden()


def test_a_form_is_answered_by_keyboard_without_javascript(live_site, browser):
    user = make_user()
    body = {"agent": "cards_clerk", "prompt": script(call("inquire", kind="form"), "Thanks.")}
    thread = live_site.http(user).post("/api/agent/run", json=body).json()["threadId"]
    asked = eventually(ToolCall.objects.filter(thread=thread, status="waiting").first)
    page = browser.open(live_site, f"/chat/?thread={thread}", user, java_script_enabled=False)
    page.get_by_label("Street").fill(" ")
    page.get_by_label("Ring").press("Space")
    page.get_by_label("Street").press("Enter")
    expect(page.get_by_label("Street")).to_have_accessible_description("With the number. This field is required.")
    page.get_by_label("Street").fill("Sample Street 1")
    page.get_by_label("Street").press("Enter")
    page.wait_for_url(f"**/chat/?thread={thread}")
    asked.refresh_from_db()
    assert asked.result == {"street": "Sample Street 1", "floor": 2, "decision": "ring", "seen": False, "days": []}


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_every_kind_of_card_is_accessible_and_fits(open_chat, node_modules, tmp_path, scheme, width):
    chat = open_chat(CLERK, color_scheme=scheme, reduced_motion="reduce", viewport={"width": width, "height": 2600})
    steps = [
        call("ship", count=1, price=5, note="Pay \u202eevil\u200b " + "w" * 150, boxes=[{"width": 1}]),
        call("wire", key=uuid.uuid4().hex),
        *(call("inquire", kind=kind) for kind in ("text", "choice", "form")),
    ]
    chat.ask(script({"calls": [step["calls"][0] for step in steps]}), "waiting")
    expect(chat.root.locator(".ak-decisions")).to_have_count(5)
    chat.cards.get_by_text("Edit", exact=True).click()
    chat.cards.get_by_label("Count").fill("many")
    chat.button("Approve with changes").click()
    expect(chat.cards.first).to_contain_text("Enter a whole number.")
    chat.cards.first.screenshot(path=tmp_path / "editor.png")
    chat.page.screenshot(path=tmp_path / "cards.png")
    assert violations(chat.page, node_modules) == []
    assert chat.root.locator(".ak-scroller").evaluate("e => e.scrollWidth <= e.clientWidth")

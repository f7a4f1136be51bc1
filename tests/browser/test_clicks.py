"""A click goes to what it was aimed at, or to nothing. The page's animations are frozen, so no test races a hold."""

import uuid

import pytest
from django.contrib.auth.models import Permission
from django.utils import timezone
from playwright.sync_api import expect

from agentenkit import actions
from agentenkit.models import Memory, Run, ToolCall
from agentenkit.transitions import calls
from agentenkit.transitions.change import lock_thread
from agentenkit.ui import fragments
from tests.browser.chats import Chat, host, open_gate
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

CLERK = "/chat/?agent=clicks_clerk"
DEVICES = {
    "mouse": {"viewport": {"width": 1280, "height": 900}},
    "touch": {"viewport": {"width": 360, "height": 800}, "has_touch": True, "is_mobile": True},
}
on_each_device = pytest.mark.parametrize("device", DEVICES)


class Pointer:
    """Presses at coordinates, without Playwright's waiting for an element to take the click."""

    def __init__(self, page, device="mouse"):
        self.page, self.device, self.posts = page, device, []
        self.devtools = page.context.new_cdp_session(page)
        page.on("request", lambda request: request.method == "POST" and self.posts.append(request.url.split("/")[-2]))

    def aim(self, control):
        # It waits until the control takes clicks.
        control.click(trial=True)
        self.at = middle(control)
        if self.device == "mouse":
            self.page.mouse.move(*self.at)
        self.devtools.send("Animation.enable")
        self.devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})

    def press(self, at=None):
        (self.page.mouse.click if self.device == "mouse" else self.page.touchscreen.tap)(*at or self.at)

    def sent(self):
        """What was posted so far. A request of the page's own goes last."""
        self.page.evaluate("fetch('/host/chat/ping/').then(() => null)")
        return self.posts

    def let_time_pass(self):
        self.devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})


def middle(control):
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def stays(control, at):
    return middle(control) == pytest.approx(at, abs=1)


def approve_in(card):
    return card.get_by_role("button", name="Approve", exact=True)


def pay(amount, **more):
    return call("pay_out", amount=amount, **more)


class Desk:
    """An inbox with a permission of its own, since the site is shared."""

    def __init__(self, site, browser):
        like = Permission.objects.get(codename="approve_refund", content_type__app_label="testapp")
        name = Permission.objects.create(codename=f"p{uuid.uuid4().hex}", content_type=like.content_type).codename
        self.site, self.browser, self.permission = site, browser, f"testapp.{name}"
        self.manager, self.customer = make_user(self.permission), make_user(first_name="Sample", last_name="Customer")

    def ask(self, amount):
        body = {"agent": "clicks_clerk", "prompt": script(pay(amount, to=self.permission), "Ok")}
        thread = self.site.http(self.customer).post("/api/agent/run", json=body).json()["threadId"]
        return eventually(ToolCall.objects.filter(thread=thread, status="waiting").first)

    def open(self, device="mouse", **options):
        self.page = self.browser.open(self.site, "/chat/inbox/", self.manager, **DEVICES[device], **options)
        if not options:
            expect(self.page.locator("agent-inbox")).to_have_attribute("data-connection", "live")
        return Pointer(self.page, device)

    def card(self, waiting):
        return self.page.locator(f"#ak-{waiting.pk}")


@pytest.fixture
def desk(live_site, browser):
    return Desk(live_site, browser)


def wait_again(waiting, **fields):
    with lock_thread(waiting.thread_id) as change:
        calls.wait(change, waiting, ToolCall.Reason.APPROVAL, waiting.approval_timeout, **fields)


@on_each_device
def test_an_answered_card_keeps_its_place_and_says_what_came_of_it(desk, device, tmp_path):
    first, second = desk.ask(100), desk.ask(420)
    pointer = desk.open(device)
    pointer.aim(approve_in(desk.card(first)))
    other = middle(approve_in(desk.card(second)))
    pointer.press()
    expect(approve_in(desk.card(first))).to_have_count(0)
    pointer.press()
    assert pointer.sent() == ["respond"]
    for fact in ["You approved Pay out for Sample Customer", "100", "It ran."]:
        expect(desk.card(first)).to_contain_text(fact)
    assert stays(approve_in(desk.card(second)), other)
    desk.page.screenshot(path=tmp_path / "inbox.png")

    # It shrinks once nothing can be aimed at.
    tall = desk.card(first).bounding_box()["height"]
    if device == "mouse":
        desk.page.mouse.move(0, 0)
    else:
        second.run.stop()
    eventually(lambda: desk.card(first).bounding_box()["height"] < tall * 0.7)


@pytest.mark.parametrize("ending", ["answered", "expired", "deleted"])
def test_nothing_moves_in_the_inbox_when_a_card_ends_elsewhere_or_another_arrives(desk, ending, tmp_path):
    first, second = desk.ask(100), desk.ask(420)
    pointer = desk.open()
    pointer.aim(approve_in(desk.card(first)))
    other = middle(approve_in(desk.card(second)))
    if ending == "answered":
        first.respond(make_user(desk.permission), approved=False)
    elif ending == "deleted":
        actions.delete_thread(desk.customer, first.thread_id)
    else:
        with lock_thread(first.thread_id) as change:
            change.update(first, expires_at=timezone.now())
            change.inbox_changed = True
    third = desk.ask(7)
    # As old as a call that waited for someone else until now.
    ToolCall.objects.filter(pk=third.pk).update(created_at=first.created_at)
    wait_again(ToolCall.objects.get(pk=third.pk))
    said = {"answered": "Someone else rejected", "expired": "in time", "deleted": "no longer waits for you"}
    expect(desk.card(first)).to_contain_text(said[ending])
    expect(desk.card(third)).to_be_visible()
    pointer.press()
    assert pointer.sent() == []
    assert stays(approve_in(desk.card(second)), other)
    desk.page.screenshot(path=tmp_path / "inbox.png")


@on_each_device
def test_a_card_that_is_edited_under_the_pointer_takes_no_click_at_first(desk, device):
    waiting = desk.ask(100)
    pointer, card = desk.open(device), desk.card(waiting)
    pointer.aim(approve_in(card))
    wait_again(waiting, edited_arguments=waiting.arguments | {"amount": 420})
    expect(card.get_by_text("420", exact=True).first).to_be_visible()
    pointer.press()
    pointer.press(middle(approve_in(card)))
    assert pointer.sent() == []
    pointer.let_time_pass()
    approve_in(card).click()
    expect(card).to_contain_text("It ran.")


def test_the_card_under_the_mouse_stays_there_when_one_above_it_grows(desk):
    first, second, *_more = (desk.ask(amount) for amount in (100, 420, 1, 2))
    pointer = desk.open()
    pointer.aim(approve_in(desk.card(second)))
    wait_again(first, edited_arguments=first.arguments | {"amount": 99})
    expect(desk.card(first)).to_contain_text("Someone edited")
    eventually(lambda: stays(approve_in(desk.card(second)), pointer.at))


def test_a_page_that_the_inbox_itself_led_to_takes_no_click_at_first(desk):
    waiting = desk.ask(100)
    pointer = desk.open()
    desk.page.goto(f"/chat/inbox/?call={waiting.pk}")
    pointer.aim(desk.page.get_by_role("link", name="All approvals"))
    pointer.press()
    desk.page.wait_for_url("**/inbox/")
    expect(desk.page.locator("agent-inbox")).to_have_attribute("data-connection", "live")
    pointer.press(middle(approve_in(desk.card(waiting))))
    assert pointer.sent() == []


def test_a_repeated_enter_answers_one_card(desk):
    first, second = desk.ask(100), desk.ask(420)
    pointer = desk.open()
    approve_in(desk.card(first)).press("Enter")
    expect(desk.card(first)).to_be_focused()
    desk.page.keyboard.press("Enter")
    wait_again(second, edited_arguments=second.arguments | {"amount": 421})
    expect(desk.card(second).get_by_text("421", exact=True).first).to_be_visible()
    approve_in(desk.card(second)).focus()
    wait_again(second, edited_arguments=second.arguments | {"amount": 422})
    expect(desk.card(second).get_by_text("422", exact=True).first).to_be_visible()
    desk.page.keyboard.press("Enter")
    assert pointer.sent() == ["respond"]


@on_each_device
def test_of_two_cards_in_a_step_the_second_stays_where_it_is(open_chat, device, tmp_path):
    chat = open_chat(CLERK, **DEVICES[device])
    chat.box.fill(script({"calls": pay(100)["calls"] + pay(420)["calls"]}, "Paid."))
    chat.button("Send").click()
    chat.reaches("waiting")
    expect(approve_in(chat.cards)).to_have_count(2)
    pointer = Pointer(chat.page, device)
    # At the bottom, the cards would move down when the buttons for several cards go.
    approve_in(chat.cards.first).click(trial=True)
    chat.root.locator("[data-ak=scroller]").evaluate("scroller => scroller.scrollTo(0, scroller.scrollHeight)")
    pointer.aim(approve_in(chat.cards.first))
    other = middle(approve_in(chat.cards.last))
    pointer.press()
    expect(chat.cards.first).to_contain_text("You approved this.")
    pointer.press()
    assert pointer.sent() == ["respond"]
    assert stays(approve_in(chat.cards.last), other)
    chat.page.screenshot(path=tmp_path / "chat.png")
    pointer.let_time_pass()
    tall = chat.cards.first.bounding_box()["height"]
    approve_in(chat.cards.last).click()
    expect(chat.answers).to_have_text("Paid.")
    assert chat.cards.first.bounding_box()["height"] < tall / 2


def test_a_card_under_the_mouse_stays_there_when_more_comes_below_it(open_chat):
    chat = open_chat(CLERK)
    chat.ask(script(pay(100)), "waiting")
    pointer = Pointer(chat.page)
    pointer.aim(approve_in(chat.cards))
    # As a second subagent's work does.
    entry = f'<div id="ak-more" class="ak-entry">{"<p>More</p>" * 60}</div>'
    chat.root.evaluate("(chat, html) => chat.paint(html)", fragments.swap("upsert", "[data-ak=log]", entry))
    expect(chat.root.locator("[data-ak=latest]")).to_be_visible()
    assert stays(approve_in(chat.cards), pointer.at)
    pointer.press()
    assert pointer.sent() == ["respond"]


@on_each_device
def test_the_next_steps_card_does_not_take_the_second_click(open_chat, device):
    chat = open_chat(CLERK, **DEVICES[device])
    chat.box.fill(script(pay(100), pay(420), "Paid."))
    chat.button("Send").click()
    chat.reaches("waiting")
    pointer = Pointer(chat.page, device)
    pointer.aim(approve_in(chat.cards))
    pointer.press()
    expect(chat.cards.last.locator(".ak-arguments")).to_contain_text("420")
    pointer.press(middle(approve_in(chat.cards.last)))
    assert pointer.sent() == ["respond"]


@on_each_device
def test_send_and_stop_do_not_take_each_others_clicks(open_chat, device):
    chat, key = open_chat(CLERK, **DEVICES[device]), uuid.uuid4().hex
    chat.box.fill(script(call("gated", key=key), "Done."))
    pointer = Pointer(chat.page, device)
    pointer.aim(chat.button("Send"))
    pointer.press()
    expect(chat.button("Stop")).to_be_visible()
    pointer.press()
    assert pointer.sent() == ["send"]

    pointer.let_time_pass()
    chat.box.fill("Half a thought")
    pointer.aim(chat.button("Stop"))
    open_gate(key)
    expect(chat.button("Stop")).to_be_hidden()
    pointer.press()
    assert pointer.sent() == ["send"]


def test_a_second_enter_on_stop_does_not_send_the_draft(open_chat):
    chat = open_chat(CLERK)
    chat.ask(script(pay(100)), "waiting")
    chat.box.fill("Half a thought")
    pointer = Pointer(chat.page)
    with chat.page.expect_response("**/stop/"):
        chat.button("Stop").press("Enter")
    chat.reaches("stopped")
    expect(chat.root.locator(":focus")).to_be_visible()
    chat.page.keyboard.press("Enter")
    assert pointer.sent() == ["stop"]


@pytest.mark.parametrize("scripts", ["htmx 2", "htmx 4", "none"])
def test_approve_shows_an_edit_that_was_folded_away(live_site, browser, scripts, tmp_path):
    user = make_user()
    body = {"agent": "clicks_clerk", "prompt": script(pay(100), "Paid.")}
    thread = live_site.http(user).post("/api/agent/run", json=body).json()["threadId"]
    waiting = eventually(ToolCall.objects.filter(thread=thread, status="waiting").first)
    htmx = "{% htmx_script version=4 %}" if scripts == "htmx 4" else ""
    path = host(htmx + '{% agent_chat "clicks_clerk" %}', lax=1)
    page = browser.open(live_site, path, user, java_script_enabled=scripts != "none")
    if scripts != "none":
        Chat(page)
    page.get_by_text("Edit", exact=True).click()
    page.get_by_label("Amount").fill("60")
    page.get_by_text("Edit", exact=True).click()
    approve_in(page).press("Enter")
    expect(page.get_by_text("You changed the arguments")).to_be_in_viewport()
    expect(page.get_by_label("Amount")).to_have_value("60")
    page.screenshot(path=tmp_path / "folded.png")
    assert ToolCall.objects.get(pk=waiting.pk).status == "waiting"
    page.get_by_label("Amount").press("Enter")
    assert eventually(ToolCall.objects.filter(pk=waiting.pk, status="done").first).arguments["amount"] == 60


def test_without_javascript_the_inbox_shows_the_outcome_and_no_other_card(desk):
    first, _second = desk.ask(100), desk.ask(420)
    desk.open(java_script_enabled=False)
    approve_in(desk.card(first)).press("Enter")
    expect(desk.card(first)).to_contain_text("You approved Pay out for Sample Customer")
    expect(desk.page.get_by_role("button")).to_have_count(0)


def test_without_javascript_a_double_click_on_send_does_not_stop(live_site, browser):
    user = make_user()
    page = browser.open(live_site, CLERK, user, java_script_enabled=False, reduced_motion="reduce")
    page.get_by_role("textbox", name="Message").fill(script(pay(100)))
    pointer = Pointer(page)
    pointer.aim(page.get_by_role("button", name="Send"))
    pointer.press()
    page.wait_for_url("**thread=*")
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    pointer.press()
    page.goto(page.url)
    assert pointer.posts == ["send"]
    assert Run.objects.get(user=user).active


def test_a_double_click_deletes_one_memory(live_site, browser):
    user = make_user()
    for text in ["One", "Two"]:
        Memory.objects.create(user=user, text=text)
    page = browser.open(live_site, "/chat/memories/", user)
    pointer, buttons = Pointer(page), page.get_by_role("button", name="Delete", exact=True)
    pointer.aim(buttons.first)
    pointer.press()
    expect(buttons).to_have_count(1)
    page.wait_for_load_state()
    pointer.press()
    assert pointer.sent() == ["forget"]

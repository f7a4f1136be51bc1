"""The composer, and the other actions of a turn."""

import base64
import json
import re
import uuid

import pytest
from playwright.sync_api import expect

from agentenkit.models import Message, Thread
from tests.browser.chats import CHAT, Wire
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
TRANSFER = """([name, text]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([text], name));
    return transfer;
}"""


def test_a_message_shows_at_once_and_can_be_edited_only_when_stored(chat):
    held = []
    chat.page.route("**/send/", lambda route, _request: held.append(route))
    chat.send("Hello")
    expect(chat.messages).to_have_text(["Hello"])
    expect(chat.box).to_have_value("")
    expect(chat.root.get_by_role("link", name="Edit")).to_have_count(0)
    held[0].continue_()
    expect(chat.answers).to_have_text("You said: Hello")
    expect(chat.messages).to_have_text(["Hello"])
    expect(chat.root.get_by_role("link", name="Edit")).to_have_count(1)


def test_a_refused_send_changes_nothing_keeps_the_text_and_says_why(chat):
    chat.ask("Hello")
    before, text = chat.transcript, "x" * 32_001
    chat.send(text)
    expect(chat.error).to_contain_text("the limit is 32000")
    expect(chat.box).to_have_value(text)
    expect(chat.messages).to_have_count(1)
    assert chat.transcript == before


def test_a_lost_send_keeps_the_text_and_can_be_sent_again(chat):
    chat.page.route("**/send/", lambda route: route.abort(), times=1)
    chat.send("Hello")
    expect(chat.error).to_contain_text("could not be reached")
    expect(chat.box).to_have_value("Hello")
    expect(chat.messages).to_have_count(0)
    chat.box.press("Enter")
    expect(chat.answers).to_have_text("You said: Hello")
    expect(chat.error).to_be_empty()


@pytest.mark.parametrize("sent_again", [True, False])
def test_a_send_whose_response_was_lost_makes_one_turn(chat, sent_again):
    wire = Wire(chat.page)
    chat.connected()
    wire.hold()
    chat.page.route("**/send/", lambda route: (route.fetch(), route.abort()), times=1)
    chat.send("Hello")
    expect(chat.error).to_contain_text("could not be reached")
    if sent_again:
        with chat.page.expect_response("**/send/") as response:
            chat.box.press("Enter")
        assert response.value.ok
    wire.release()
    expect(chat.answers).to_have_text(["You said: Hello"])
    expect(chat.messages).to_have_text(["Hello"])
    expect(chat.box).to_have_value("")
    expect(chat.error).to_be_empty()


@pytest.mark.parametrize(("second", "sent"), [("One", ["One"]), ("Two", ["One", "Two"])])
def test_two_fast_sends_make_one_thread_and_one_turn_for_each_text(open_chat, second, sent):
    chat = open_chat(user=(user := make_user()))
    send_each = "(box, texts) => texts.forEach(text => { box.value = text; box.form.requestSubmit() })"
    chat.box.evaluate(send_each, ["One", second])
    expect(chat.answers).to_have_text([f"You said: {text}" for text in sent])
    assert [message.text for message in Message.objects.filter(sender=user).order_by("seq")] == sent
    assert Thread.objects.filter(user=user).count() == 1


def test_empty_text_shift_enter_and_enter_while_composing_send_nothing(chat):
    posts = []
    chat.page.on("request", lambda request: request.method == "POST" and posts.append(request))
    chat.send("  ")
    chat.button("Send").click()
    chat.box.fill("a")
    chat.box.press("Shift+Enter")
    browser = chat.page.context.new_cdp_session(chat.page)
    browser.send("Input.imeSetComposition", {"text": "に", "selectionStart": 1, "selectionEnd": 1})
    browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    browser.send("Input.insertText", {"text": "日本"})
    expect(chat.box).to_have_value("a\n日本")
    chat.box.press("Enter")
    expect(chat.answers).to_have_text("You said: a日本")
    assert len(posts) == 1


def test_when_a_stop_or_an_answer_fails_the_card_stays_and_says_why(chat):
    chat.ask(script(call("pay_back", key=uuid.uuid4().hex, amount=5), "Paid."), "waiting")
    chat.page.route("**/stop/", lambda route: route.fulfill(status=500, body="Traceback"))
    chat.page.route("**/respond/", lambda route: route.abort(), times=1)
    chat.button("Stop").click()
    expect(chat.error).to_have_text("Something went wrong on the server. Please try again.")
    chat.button("Approve").click()
    expect(chat.cards.get_by_role("alert")).to_contain_text("could not be reached")
    chat.button("Approve").click()
    expect(chat.answers).to_have_text("Paid.")


def test_an_edit_replaces_later_turns_which_stay_on_record_and_says_what_still_stands(chat):
    chat.ask("First")
    chat.ask(script(call("pay_back", key=uuid.uuid4().hex, amount=5), "Paid."), "waiting")
    chat.button("Approve").click()
    chat.reaches("idle")
    chat.box.fill("Half typed")
    chat.log.get_by_role("link", name="Edit").first.click()
    expect(chat.box).to_have_value("First")
    chat.box.press("Escape")
    expect(chat.box).to_have_value("Half typed")
    chat.log.get_by_role("link", name="Edit").first.click()
    chat.send("Changed")
    expect(chat.answers).to_have_count(1)
    expect(chat.messages).to_have_text(["Changed"])
    chat.reaches("idle")
    expect(chat.log.locator(".ak-note")).to_have_text("This was already done, and stays done: Pay back.")
    expect(chat.box).to_have_value("Half typed")
    assert Message.objects.filter(thread=chat.thread, superseded=True, text="Paid.").exists()
    chat.is_the_same_after_a_reload()


def test_a_failed_run_says_why_and_can_be_retried(chat):
    chat.ask(script({"text": "Now it works.", "fault": 400, "times": 1}), "failed")
    expect(chat.status.locator(".ak-detail")).to_have_text(chat.thread.run.error)
    chat.button("Retry").click()
    expect(chat.answers).to_have_text(["Now it works."])


def test_a_stopped_answer_can_be_retried_and_a_finished_one_regenerated(chat, mock_model):
    chat.send(prompt := script({"text": "one two three four", "fault": "stall", "times": 1}))
    expect(chat.answers).to_contain_text("one")
    chat.button("Stop").click()
    chat.button("Retry").click()
    expect(chat.answers).to_have_text(["one two three four"])
    first = chat.log.locator(".ak-answer").get_attribute("id")
    chat.button("Regenerate").click()
    expect(chat.log.locator(f".ak-answer:not(#{first}) .ak-prose")).to_have_text("one two three four")
    expect(chat.answers).to_have_count(1)
    assert len(mock_model.requests(prompt)) == 3


def test_files_attach_by_button_paste_and_drop_and_reach_the_model(chat, mock_model):
    page = chat.page
    files = [("dot.png", PNG), ("paper.pdf", b"%PDF-1.4"), ("wrong.txt", b"wrong")]
    chat.root.get_by_label("Attach files").set_input_files([{"name": n, "mimeType": "", "buffer": b} for n, b in files])
    chat.button("Remove").last.click()
    pasted = page.evaluate_handle(TRANSFER, ["pasted.txt", "pasted words"])
    paste = "(box, clipboardData) => box.dispatchEvent(new ClipboardEvent('paste', {clipboardData, bubbles: true}))"
    chat.box.evaluate(paste, pasted)
    chat.log.dispatch_event("drop", {"dataTransfer": page.evaluate_handle(TRANSFER, ["dropped.txt", "dropped words"])})
    chips = chat.root.locator("[data-ak=chips] .ak-chip")
    expect(chips).to_have_text(["dot.png", "paper.pdf", "pasted.txt", "dropped.txt"])
    chat.ask(prompt := script("Seen."))
    expect(chips).to_have_count(0)
    expect(chat.log.get_by_alt_text("dot.png")).to_have_js_property("naturalWidth", 1)
    expect(chat.log.locator(".ak-chip")).to_have_text(["paper.pdf", "pasted.txt", "dropped.txt"])
    sent = json.dumps(mock_model.requests(prompt)[0]["body"])
    assert all(part in sent for part in ["data:image/png", "data:application/pdf", "pasted words", "dropped words"])
    chat.ask("No files")
    expect(chat.log.locator(".ak-files")).to_have_count(1)


def test_the_forms_work_without_javascript(live_site, browser):
    page = browser.open(live_site, CHAT, make_user(), java_script_enabled=False)

    def press(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).click()

    def send(text):
        page.get_by_role("textbox", name="Message").fill(text)
        press("Send")

    def refresh_until(locator):
        eventually(lambda: page.reload() and locator.count())

    send(script(call("pay_back", key=uuid.uuid4().hex, amount=5), "Paid."))
    refresh_until(page.get_by_role("button", name="Approve"))
    press("Approve")
    refresh_until(page.get_by_role("button", name="Regenerate"))
    send("x" * 32_001)
    expect(page.get_by_role("heading")).to_contain_text("the limit is 32000")
    expect(page.get_by_role("textbox")).to_have_value("x" * 32_001)
    press("Go back", "link")
    press("Edit", "link")
    send(script({"text": "x", "delay": 60}))
    press("Stop")
    refresh_until(page.get_by_role("button", name="Retry"))
    expect(page.locator(".ak-user")).to_have_count(1)
    page.get_by_label("Rename or delete").click()
    page.get_by_text("Delete…").click()
    press("Delete")
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    expect(page).not_to_have_url(re.compile("thread="))


@pytest.mark.parametrize("back_first", [True, False])
def test_a_send_that_fails_after_its_thread_was_left_keeps_all_that_was_typed(chat, back_first):
    chat.ask("Hello")
    held, thread = [], str(chat.thread.pk)
    chat.page.route("**/send/", lambda route, request: held.append(route))
    chat.send("Sent")
    chat.box.fill("Typed")
    chat.new()
    if back_first:
        chat.root.evaluate("(chat, id) => chat.open(id)", thread)
    held[0].abort()
    expect(chat.error).to_contain_text("could not be reached")
    if not back_first:
        expect(chat.box).to_have_value("")
        chat.root.evaluate("(chat, id) => chat.open(id)", thread)
    expect(chat.box).to_have_value("Sent\n\nTyped")


def test_a_list_that_loads_meanwhile_does_not_clear_a_failed_sends_message(chat):
    chat.ask("Hello")
    held = []
    chat.page.route(lambda url: "=Hel" in url, lambda route, request: held.append(route))
    with chat.page.expect_request(lambda request: "=Hel" in request.url):
        chat.root.get_by_role("searchbox").fill("Hel")
    chat.page.route("**/send/", lambda route, request: route.abort())
    # The page's clock stands still, since the message also goes with time.
    chat.page.evaluate("(now => (Date.now = () => now, 0))(Date.now())")
    chat.send("Sent")
    expect(chat.error).to_contain_text("could not be reached")
    chat.root.evaluate("chat => chat.on('load', () => (window.hasLoaded = true))")
    held[0].continue_()
    chat.page.wait_for_function("() => window.hasLoaded")
    assert "could not be reached" in chat.error.inner_text()

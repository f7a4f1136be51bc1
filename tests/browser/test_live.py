"""Tabs, reconnection, polling, painting and events."""

import re
import uuid
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.browser.chats import CHAT, Chat, Wire, host, numbered, open_gate
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

# Notes each moment at which the answer is not a beginning of the numbered words.
WATCH = """new MutationObserver(() => {
    const words = document.querySelector(".ak-answer .ak-prose")?.textContent.trim().split(/\\s+/) ?? [];
    if (words.slice(0, -1).some((word, n) => word !== `w${n}`)) reportError(new Error(words.join(" ")));
}).observe(document, {subtree: true, childList: true, characterData: true})"""
LINES = "".join(f"Paragraph number {n}.\n\n" for n in range(400))


def test_a_reload_a_second_tab_and_a_reconnection_mid_answer_show_every_word_once(chat):
    chat.page.context.add_init_script(WATCH)
    wire = Wire(chat.page)
    chat.connected()
    chat.send(script({"text": numbered(400), "rate": 50}))
    expect(chat.answers).to_contain_text("w20")
    wire.cut()
    expect(chat.root.locator("[data-ak=connection]")).to_have_text("Reconnecting…")
    chat.connected()
    assert re.search(r"cursor=\d+\+[0-9a-f-]{36}\+[1-9]", wire.urls[-1])
    chat.reload()
    for tab in (chat.second_tab(), chat):
        tab.reaches("idle")
        expect(tab.answers).to_have_text([numbered(400)])


def test_an_answer_that_was_cut_and_tried_again_is_replaced_not_doubled(chat):
    chat.page.evaluate(WATCH)
    chat.ask(script({"text": numbered(40), "rate": 60, "fault": "cut", "times": 1}))
    expect(chat.answers).to_have_text([numbered(40)])


def test_tabs_stay_in_step_on_send_approval_edit_and_delete(chat):
    chat.ask("Hello")
    other, key = chat.second_tab(), uuid.uuid4().hex
    chat.send(script(call("pay_back", key=key, amount=5), "Paid."))
    # A card goes even while it has the focus.
    chat.button("Approve").focus()
    other.button("Approve").click()
    expect(chat.answers.last).to_have_text("Paid.")
    expect(chat.button("Approve")).to_have_count(0)
    assert Effect.objects.filter(key=key).count() == 1
    other.log.get_by_role("link", name="Edit").first.click()
    other.send("Changed")
    expect(chat.messages).to_have_text(["Changed"])
    chat.reaches("idle")
    other.root.get_by_label("Rename or delete").click()
    other.root.get_by_text("Delete…").click()
    other.button("Delete").click()
    expect(chat.error).to_have_text("That conversation is no longer available.")
    expect(chat.messages).to_have_count(0)
    expect(chat.threads).to_have_count(0)


@pytest.mark.parametrize("trouble", [{"rate": 10}, {"fault": "stall"}, {"delay": 60}], ids=str)
def test_a_stop_from_a_second_tab_closes_the_providers_connection_and_keeps_what_was_shown(
    open_chat, mock_model, trouble
):
    chat = open_chat(user=make_user(is_staff=True))
    chat.ask(prompt := script({"text": numbered(600), **trouble}), "thinking")
    other = chat.second_tab()
    if "delay" not in trouble:
        expect(chat.answers).to_contain_text("w3")
    shown = "".join(chat.answers.all_inner_texts())
    eventually(lambda: mock_model.requests(prompt))
    other.button("Stop").click()
    for tab in (chat, other):
        expect(tab.status).to_contain_text("Stopped")
    # The mock cannot notice anything while it sleeps.
    if "delay" not in trouble:
        assert eventually(lambda: mock_model.requests(prompt)[0]["end"]) == "closed by client"
    chat.is_the_same_after_a_reload()
    assert "".join(chat.answers.all_inner_texts()).startswith(shown)
    expect(chat.log.locator(".ak-ending")).to_have_text(["Stopped"] if shown else [])
    expect(chat.root.locator("[data-ak=usage]")).to_contain_text("tokens")


def test_logging_out_elsewhere_empties_the_page(chat):
    chat.ask("Hello")
    # It must go with the rest, and not only when its time is up.
    announced = chat.root.get_by_role("status").get_by_text("Hello").element_handle()
    announced.evaluate("line => { line.remove = () => {} }")
    token = chat.root.get_attribute("data-csrf")
    chat.page.request.post("/accounts/logout/", headers={"X-CSRFToken": token})
    expect(chat.messages).to_have_count(0)
    expect(chat.threads).to_have_count(0)
    expect(chat.root.get_by_text("Hello")).to_have_count(0)


def test_reconnection_backs_off_from_one_second_to_thirty(chat):
    chat.page.clock.install()
    chat.page.add_init_script("""window.attempts = [];
        window.WebSocket = class {
            constructor() { attempts.push(Date.now()); queueMicrotask(() => this.onclose()) }
            close() {}
        }""")
    chat.page.route("**/agentenkit/live/**", lambda route: route.abort())
    chat.page.reload()
    chat.connected("offline")
    chat.page.clock.run_for(130_000)
    pauses = [(later - earlier) / 1000 for earlier, later in pairwise(chat.page.evaluate("attempts"))]
    for pause, least in zip(pauses[:7], [1, 2, 4, 8, 16, 30, 30], strict=True):
        assert least <= pause + 0.01
    assert max(pauses) < 31


def check_polling(chat):
    chat.page.evaluate(WATCH)
    chat.send(script({"text": numbered(150), "rate": 50, **call("pay_back", key=uuid.uuid4().hex, amount=5)}, "Paid."))
    expect(chat.log.locator("[data-streaming]")).to_contain_text("w5")
    chat.button("Approve").click()
    expect(chat.answers).to_have_text([numbered(150), "Paid."])
    expect(chat.threads).to_have_count(1)


def test_where_sockets_are_blocked_the_page_polls_until_one_opens(chat):
    chat.page.add_init_script("""window.blocked = true;
        window.WebSocket = class extends WebSocket {
            constructor(url) { super(blocked ? url.href.replace("/live/", "/blocked/") : url) }
        }""")
    chat.page.reload()
    chat.connected("polling")
    check_polling(chat)
    chat.page.evaluate("blocked = false; dispatchEvent(new Event('online'))")
    chat.connected("live")
    chat.ask("Hello")


@pytest.mark.once
def test_under_wsgi_the_page_polls_and_still_works(make_site, browser):
    check_polling(Chat(browser.open(make_site(mode="wsgi"), CHAT, make_user()), connection="polling"))


def test_the_page_paints_at_most_once_a_frame(chat):
    wire = Wire(chat.page)
    chat.connected()
    wire.hold()
    chat.send(script({"text": numbered(60), "rate": 50}))
    eventually(lambda: chat.page.evaluate("1") and any("COMPLETED" in frame for frame in wire.held))
    paints = chat.root.evaluate(
        """async (chat, frames) => {
            let paints = 0;
            chat.addEventListener("agentenkit:painted", () => paints++);
            frames.forEach(chat.connection.owner.receive);
            const before = paints;
            await new Promise(requestAnimationFrame);
            return [before, paints];
        }""",
        wire.held,
    )
    assert len(wire.held) > 3
    assert paints == [0, 1]
    expect(chat.answers).to_have_text([numbered(60)])


def test_the_view_follows_the_text_only_while_the_reader_is_at_the_bottom(chat):
    scroller = chat.root.locator("[data-ak=scroller]")
    chat.send(script({"text": LINES, "rate": 60}))
    expect(chat.answers).to_contain_text("number 25.")
    expect(chat.status).to_be_in_viewport()
    scroller.hover()
    chat.page.mouse.wheel(0, -300)
    expect(chat.button("Go to the latest message")).to_be_visible()
    count = chat.answers.locator("p").count()
    expect(chat.answers).to_contain_text(f"number {count + 8}.")
    top = scroller.evaluate("e => e.scrollTop")
    expect(chat.answers).to_contain_text(f"number {count + 25}.")
    assert scroller.evaluate("e => e.scrollTop") == top
    chat.button("Go to the latest message").click()
    expect(chat.answers).to_contain_text(f"number {chat.answers.locator('p').count() + 15}.")
    expect(chat.status).to_be_in_viewport()
    chat.button("Stop").click()


def test_a_selection_in_the_streaming_paragraph_survives_to_the_end(chat):
    chat.send(script({"text": numbered(100), "rate": 40}))
    expect(chat.answers).to_contain_text("w3")
    chat.answers.evaluate("""prose => {
        const text = prose.querySelector("p").firstChild;
        getSelection().setBaseAndExtent(text, 3, text, 8);
    }""")
    chat.reaches("idle")
    assert chat.page.evaluate("getSelection().toString()") == "w1 w2"


def test_a_half_filled_card_and_its_focus_survive_updates_and_a_snapshot(chat):
    key = uuid.uuid4().hex
    calls = call("pay_back", key=key, amount=5)["calls"] + call("gated", key=key)["calls"]
    chat.send(script({"calls": calls}, "Done."))
    reason = chat.cards.get_by_role("textbox", name="Reason")
    chat.box.fill("For later")
    reason.fill("Not y")
    open_gate(key)
    expect(chat.cards.last).to_have_attribute("data-state", "done")
    chat.root.evaluate("""chat => new Promise(resolve => {
        chat.addEventListener("agentenkit:handled", event => event.detail.type === "SNAPSHOT" && resolve());
        chat.disconnect();
        chat.dataset.cursor = "99999";
        chat.connect();
    })""")
    chat.page.keyboard.type("et")
    expect(reason).to_have_value("Not yet")
    expect(chat.box).to_have_value("For later")


@pytest.mark.parametrize("durable", [False, True])
def test_an_emitted_event_reaches_the_page_once_and_hx_trigger_can_use_it(open_chat, durable):
    listener = '<p id="out" hx-get="/host/chat/ping/" hx-trigger="order-changed from:body" hx-swap="beforeend"></p>'
    chat = open_chat(host("{% htmx_script %}" + listener + '{% agent_chat "helper" %}', lax=1))
    chat.page.evaluate("window.heard = []; addEventListener('order-changed', event => heard.push(event.detail.value))")
    chat.ask(script(call("announce", name="order-changed", durable=durable), "Told."))
    chat.root.evaluate("chat => chat.connect()")
    chat.ask("More")
    expect(chat.page.locator("#out")).to_have_text("pong")
    assert chat.page.evaluate("heard") == [{"order": 7}]


def test_the_page_can_see_or_claim_any_event_first(chat):
    chat.page.evaluate("""window.seen = []; addEventListener("agentenkit:event", event => {
        seen.push(event.detail.type);
        if (event.detail.toolName === "look_up") event.preventDefault();
    })""")
    chat.ask(script(call("look_up", number=1), {"text": numbered(30), "rate": 40}))
    expect(chat.cards).to_have_count(0)
    kinds = {"MESSAGE_APPENDED", "STATE_CHANGE", "TOOL_CALL", "TOOL_CALL_RESULT", "TEXT_DELTA", "STATUS"}
    assert kinds <= set(chat.page.evaluate("seen"))


@pytest.mark.once
def test_when_the_channel_layer_drops_everything_the_page_catches_up_from_the_database(make_site, browser):
    site = make_site(mode="production")
    chat = Chat(browser.open(site, CHAT, make_user()))
    chat.page.evaluate(WATCH)
    chat.send(script({"text": numbered(200), "rate": 50}))
    expect(chat.answers).to_contain_text("w5")
    site.redis.stop()
    chat.reaches("idle")
    expect(chat.answers).to_have_text([numbered(200)])
    chat.connected()

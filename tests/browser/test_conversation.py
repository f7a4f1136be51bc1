"""What a conversation shows."""

import re
import uuid

from playwright.sync_api import expect

from agentenkit.models import Message
from tests.browser.chats import Chat, host, open_gate
from tests.support.console import make_operator, url
from tests.support.models import call, script
from tests.support.users import make_user
from tests.testapp.models import Effect

MARKDOWN = (
    "## Order\n\n| Item | Price |\n|---|--:|\n| Tea | 3 |\n\n```python\nif a < 1:\n    pass\n```\n\n- one\n\n- two"
)


def test_markdown_has_tables_coloured_code_and_copy_buttons(open_chat):
    chat = open_chat(permissions=["clipboard-read", "clipboard-write"])
    chat.ask(script({"text": MARKDOWN, "rate": 60}))
    expect(chat.answers.get_by_role("cell", name="Tea")).to_be_visible()
    expect(chat.answers.locator("pre .ak-keyword").first).to_have_text("if")
    copied = []
    for button in chat.button("Copy").all():
        button.click()
        expect(button).to_have_attribute("data-copied", "")
        copied.append(chat.page.evaluate("navigator.clipboard.readText()"))
    assert copied[0] == "if a < 1:\n    pass"
    assert " ".join(copied[1].split()) == "Order Item Price Tea 3 if a < 1: pass one two"
    chat.is_the_same_after_a_reload()


def test_long_blocks_stream_into_what_a_reload_shows(chat):
    lines = range(45)
    code = "```python\n" + "".join(f"x{n} = {n} + 1\n" for n in lines) + "```\n\n"
    table = "| a | b |\n|---|---|\n" + "".join(f"| row{n} | *cell* |\n" for n in lines) + "\n"
    items = "".join(f"- item **{n}** here\n" for n in lines) + "\n"
    shown = code + table + items + "Some **bold** words. " * 45 + "\n\nThe last paragraph."
    chat.send(script({"text": f"{shown} " + "x " * len(shown.split()), "rate": 400, "fault": "stall"}))
    expect(chat.answers).to_contain_text("The last paragraph.")
    streamed = chat.answers.evaluate("prose => prose.innerHTML")
    assert "<!--" in streamed
    chat.button("Stop").click()
    chat.reaches("stopped")
    assert re.sub(r"<!--\w+-->", "", streamed).strip() == chat.answers.evaluate("prose => prose.innerHTML")
    chat.is_the_same_after_a_reload()


def test_reasoning_streams_apart_and_folds_away_when_the_answer_starts(chat):
    reasoning = chat.log.locator(".ak-reasoning .ak-prose")
    chat.ask(script({"reasoning": "Let me think it over first", "text": "x", "fault": "stall"}), "thinking")
    expect(reasoning).to_be_visible()
    expect(chat.answers).to_have_count(0)
    chat.new()
    chat.send(script({"reasoning": "Let me think", "text": "It is " * 9, "fault": "stall", "rate": 8}))
    expect(chat.answers).to_contain_text("It is")
    expect(reasoning).to_be_hidden()
    chat.log.get_by_text("Reasoning", exact=True).click()
    chat.button("Stop").click()
    chat.reaches("stopped")
    expect(reasoning).to_be_visible()
    expect(reasoning).to_have_text("Let me think")


def test_a_tool_card_goes_from_running_to_done_or_error_in_place(chat):
    key = uuid.uuid4().hex
    chat.ask(script(call("gated", key=key), call("look_up", number=-1), "Done."), "tool")
    expect(chat.status).to_contain_text(re.compile(r"Using a tool\s+Gated"))
    card = chat.cards.first
    expect(card).to_have_attribute("data-state", "running")
    expect(card).to_contain_text("Halfway there")
    card.locator("summary").click()
    expect(card.get_by_text(key)).to_be_visible()
    card.evaluate("card => card.same = true")
    open_gate(key)
    chat.reaches("idle")
    expect(card).to_have_attribute("data-state", "done")
    expect(card.get_by_text("through")).to_be_visible()
    assert card.evaluate("card => card.same")
    expect(chat.cards.last).to_have_attribute("data-state", "error")
    expect(chat.cards.last).to_contain_text("There is no such order.")
    chat.is_the_same_after_a_reload()


def test_sources_show_as_citations_and_private_content_does_not(chat):
    sources = [{"title": "Returns", "url": "https://example.com/returns"}, {"title": "Bad", "url": "javascript:x"}]
    chat.ask(script(call("cite", sources=sources), "See there."))
    citations = chat.log.get_by_role("list", name="Sources")
    expect(citations.get_by_role("listitem")).to_have_text(["Returns", "Bad"])
    expect(citations.get_by_role("link")).to_have_attribute("href", "https://example.com/returns")
    expect(chat.cards).to_contain_text("Two pages found")
    assert "for-the-model-only" not in chat.page.content()


def test_a_tool_gets_its_own_card_from_a_template_that_may_query(chat):
    chat.ask(script(call("forecast", city="Oslo"), "Mild."))
    expect(chat.cards.locator(".forecast")).to_have_text("Oslo: 21° (1 thread)")
    chat.is_the_same_after_a_reload()


def test_a_subagent_is_nested_under_its_call_with_its_approvals(chat):
    task = script(call("pay_back", key=uuid.uuid4().hex, amount=5), {"text": "The child is done.", "rate": 20})
    chat.ask(script(call("chat_researcher", task=task), "The parent is done."), "waiting")
    parent = chat.log.locator("> .ak-tool")
    expect(parent.locator("summary").first).to_contain_text("Running")
    parent.locator(".ak-children").get_by_role("button", name="Approve").click()
    chat.reaches("idle")
    expect(parent.locator(".ak-children .ak-prose")).to_have_text("The child is done.")
    expect(parent).to_have_attribute("data-state", "done")
    expect(chat.answers).to_have_text(["The parent is done."])
    chat.is_the_same_after_a_reload()


def test_what_a_model_or_tool_writes_stays_text_and_nothing_is_fetched(open_chat):
    chat = open_chat(host('{% agent_chat "helper" %}', lax=1))
    fetched = []
    chat.page.on("request", lambda request: fetched.append(request.url))
    markup = '</template><script>window.ran=1</script><img src="/bait"><b hx-get="/bait" hx-trigger="load">x</b>'
    text = f"A {markup} [click](javascript:window.ran=1) ![picture](/bait.png) end"
    chat.ask(script(call("parrot", text=markup), call("cite", sources=[{"title": markup}]), {"text": text, "rate": 50}))
    for _ in range(2):
        expect(chat.answers).to_contain_text(markup)
        expect(chat.cards.first).to_contain_text(markup)
        expect(chat.root.locator("script, img, b, [href^=javascript]")).to_have_count(0)
        expect(chat.root.locator("[hx-get]")).to_have_accessible_name("Search conversations")
        assert chat.page.evaluate("window.ran") is None
        chat.reload()
    assert not [url for url in fetched if "/bait" in url]


def test_the_timer_runs_from_the_servers_times_whatever_the_browsers_clock_says(open_chat):
    chat = open_chat(user=make_user(is_staff=True))
    chat.page.clock.set_system_time(0)
    chat.ask(script({"text": "x", "delay": 60}), "thinking")
    expect(chat.status).to_contain_text("Thinking")
    expect(chat.status.get_by_role("timer")).to_have_text(re.compile(r"^0:[0-2][1-9]$"))
    chat.reload()
    assert re.fullmatch(r"0:(?!00)[0-5]\d", chat.status.get_by_role("timer").inner_text())
    chat.button("Stop").click()
    expect(chat.root.locator("[data-ak=usage]")).to_contain_text(re.compile(r"[1-9][\d,]* tokens"))
    expect(chat.root.locator("[data-ak=connection]")).to_have_text("Connected")


def test_an_operators_reply_redaction_and_lock_show_at_once(chat, live_site):
    chat.ask(script("Something rude."))
    operator, thread = live_site.http(make_operator()), chat.thread
    operator.post(url("thread_reply", thread.pk), data={"text": "A **person** here."})
    expect(chat.log.locator("[data-role=operator]")).to_contain_text(re.compile(r"from the team\s+A person here"))
    operator.post(url("thread_redact", thread.pk, Message.objects.get(thread=thread, role="assistant").pk))
    expect(chat.log.locator(".ak-note")).to_have_text("This message was removed by a moderator.")
    expect(chat.answers).to_have_text(["A person here."])
    operator.post(url("thread_lock", thread.pk))
    expect(chat.root.get_by_text("A moderator has locked this conversation.")).to_be_visible()
    expect(chat.box).to_be_hidden()
    chat.is_the_same_after_a_reload()
    operator.post(url("thread_lock", thread.pk), data={"unlock": ""})
    chat.ask("Again")


def test_rejecting_tells_the_model_why_and_runs_nothing(chat, mock_model):
    key = uuid.uuid4().hex
    chat.ask(prompt := script(call("pay_back", key=key, amount=5), "Understood."), "waiting")
    expect(chat.status).to_contain_text("Waiting for your approval")
    chat.cards.get_by_role("textbox", name="Reason").fill("Too little")
    chat.button("Reject").click()
    expect(chat.answers).to_have_text("Understood.")
    assert "Too little" in mock_model.requests(prompt)[-1]["body"]["messages"][-1]["content"]
    assert not Effect.objects.filter(key=key).exists()


def test_shared_state_shows_through_a_template_and_as_an_event(live_site, browser):
    chat = Chat(browser.open(live_site, "/chat/?agent=chat_writer", make_user()))
    chat.page.evaluate("addEventListener('agentenkit:state', event => window.heard = event.detail.state)")
    chat.ask(script(call("write_draft", text="Dear <Sam>"), "Written."))
    expect(chat.root.locator("[data-ak=state] dd")).to_have_text("Dear <Sam>")
    assert chat.page.evaluate("heard") == chat.root.evaluate("chat => chat.state") == {"draft": "Dear <Sam>"}
    chat.reload()
    expect(chat.root.locator("[data-ak=state] dd")).to_have_text("Dear <Sam>")
    assert "never-leaves-the-server" not in chat.page.content()

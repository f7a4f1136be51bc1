"""Nothing that was typed is lost, and nobody else sees it."""

from playwright.sync_api import expect

from tests.browser.chats import Chat, host
from tests.support.models import call, script
from tests.support.users import PASSWORD, make_user
from tests.support.waiting import eventually


def log_in(page, user):
    page.get_by_label("Username").fill(user.username)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()


def test_a_message_an_edit_and_a_card_outlast_a_reload_a_switch_and_their_thread(open_chat):
    chat = open_chat("/chat/?agent=cards_clerk")
    chat.page.route("**/send/", lambda route: None, times=1)
    chat.send(prompt := script(call("inquire", kind="form"), "Ok"))
    chat.reload()
    expect(chat.box).to_have_value(prompt)
    chat.ask(prompt, "waiting")
    thread = chat.thread
    typed = {"Street": "Elm Road", "Reason for saying no": "Unsure"}
    for label, text in typed.items():
        chat.root.get_by_label(label).fill(text)
    chat.root.get_by_label("Ring").check()
    chat.root.get_by_label("Days").select_option("tue")
    chat.box.fill("Half typed")
    chat.log.get_by_role("link", name="Edit").click()
    chat.box.fill("Half edited")
    for leave_and_return in (chat.reload, lambda: (chat.new(), chat.threads.click())):
        leave_and_return()
        expect(chat.box).to_have_value("Half edited")
        expect(chat.root.get_by_text("Editing.")).to_be_visible()
        for label, text in typed.items():
            expect(chat.root.get_by_label(label)).to_have_value(text)
        expect(chat.root.get_by_label("Ring")).to_be_checked()
        expect(chat.root.get_by_label("Days")).to_have_values(["tue"])

    thread.delete()
    expect(chat.error).to_have_text("That conversation is no longer available.")
    assert set(chat.box.input_value().split("\n\n")) == {"Half edited", "Half typed", *typed.values()}
    chat.ask("Sent")
    assert "draft" not in chat.page.evaluate("Object.keys(sessionStorage).join()")


def test_after_a_session_ends_its_user_comes_back_to_their_text_and_the_next_one_does_not(open_chat):
    # Visitors may use this agent, and the message must not be sent as one's.
    chat = open_chat(path := host('{% agent_chat "chat_greeter" %}'), user := make_user())
    page = chat.page
    first_users_page = page.request.get(path).text()
    page.context.clear_cookies(name="sessionid")
    chat.send("Private")
    expect(chat.error).to_contain_text("Your session has ended.")
    expect(chat.box).to_have_value("Private")
    chat.error.get_by_role("link", name="Log in and come back").click()
    log_in(page, user)
    expect(Chat(page).box).to_have_value("Private")

    page.request.post("/accounts/logout/", headers={"X-CSRFToken": chat.root.get_attribute("data-csrf")})
    expect(chat.error).to_contain_text("Your session has ended. What you typed is kept")
    expect(chat.box).to_have_count(0)
    page.goto(path)
    expect(Chat(page, connection="idle").box).to_have_value("")
    assert "Private" in page.evaluate("JSON.stringify(sessionStorage)")
    page.goto("/chat/login/?next=/static/agentenkit/icon.svg")
    log_in(page, make_user())
    page.wait_for_url("**/icon.svg")
    # As Back brings it up from the browser's cache.
    page.route("**/host/chat/?*", lambda route: route.fulfill(body=first_users_page, content_type="text/html"), times=1)
    page.goto(path)
    expect(chat.error).to_contain_text("Your session has ended.")
    expect(chat.box).to_have_count(0)
    page.reload()
    expect(Chat(page).box).to_have_value("")
    assert "Private" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_state_whose_save_failed_is_saved_when_it_can_be(open_piloted):
    chat = open_piloted('{% agent_chat "scribe" %}')
    letter = chat.root.get_by_label("Letter")

    def is_saved(text):
        eventually(lambda: chat.page.evaluate("true") and chat.thread.shared_state["text"] == text)

    chat.play({"text": "Slow", "delay": 60}, phase="thinking")
    letter.fill("During a run")
    letter.blur()
    expect(chat.error).to_contain_text("will be saved")
    chat.button("Stop").click()
    is_saved("During a run")
    expect(chat.error).to_be_empty()

    chat.page.route("**/state/", lambda route: route.abort())
    letter.fill("Offline")
    letter.blur()
    expect(chat.error).to_contain_text("could not be reached")
    assert chat.use("rewrite", text="Ours") == "Offline"
    expect(letter).to_have_value("Ours")

    letter.fill("Reloaded")
    chat.reload()
    expect(letter).to_have_value("Reloaded")
    chat.page.unroute("**/state/")
    is_saved("Reloaded")

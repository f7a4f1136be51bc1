"""A page changes the state that its agent shares with it."""

import pytest
from playwright.sync_api import expect

from agentenkit.models import Thread
from tests.browser.chats import host
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually

SCRIBE = '{% agent_chat "scribe" %}'
DEFAULTS = {"text": "", "copies": 1, "tags": [], "signed": False}


@pytest.fixture
def chat(open_piloted):
    chat = open_piloted(SCRIBE)
    chat.play()
    return chat


def change(chat, method, argument):
    """The state that a method resolves to, or its error's message."""
    return chat.root.evaluate(f"(chat, given) => chat.{method}(given).catch(({{message}}) => message)", argument)


def test_the_page_replaces_and_patches_writable_fields_and_other_tabs_follow(chat):
    other = chat.second_tab()
    assert change(chat, "setState", {"text": "Dear"}) == DEFAULTS | {"text": "Dear"}
    patch = [{"op": "test", "path": "/text", "value": "Dear"}, {"op": "add", "path": "/tags/-", "value": "urgent"}]
    assert change(chat, "patchState", patch) == DEFAULTS | {"text": "Dear", "tags": ["urgent"]}
    expect(other.root.get_by_label("Urgent")).to_be_checked()
    assert other.root.evaluate("chat => chat.state") == DEFAULTS | {"text": "Dear", "tags": ["urgent"]}
    assert "for the server" not in other.page.content()


def test_a_patch_that_fails_changes_nothing_and_marks_the_copy_stale_until_the_next_snapshot(chat):
    chat.js('addEventListener("agentenkit:stale", ({detail}) => log.push(detail.stale))')
    patch = [{"op": "replace", "path": "/text", "value": "Half"}, {"op": "remove", "path": "/tags/3"}]
    assert "does not apply" in change(chat, "patchState", patch)
    expect(chat.root).to_have_attribute("data-stale", "")
    assert chat.thread.shared_state == chat.root.evaluate("chat => chat.state") == DEFAULTS
    chat.use("rewrite", text="New")
    assert chat.js("return log") == [True, False]
    expect(chat.root).not_to_have_attribute("data-stale", "")


def test_only_valid_values_of_writable_fields_are_taken_and_none_during_a_run(chat):
    assert "cannot be changed: secret, signed" in change(chat, "setState", {"signed": True, "secret": "", "text": "A"})
    assert "not valid" in change(chat, "setState", {"copies": "many"})
    assert "does not apply" in change(chat, "patchState", [{"op": "copy", "from": "/secret", "path": "/text"}])
    chat.play({"text": "Slow", "delay": 60}, phase="thinking")
    assert "while the assistant is working" in change(chat, "setState", {"text": "A"})
    chat.button("Stop").click()
    assert chat.thread.shared_state == DEFAULTS


def test_state_that_is_set_before_the_first_message_goes_with_it(open_piloted):
    chat = open_piloted(SCRIBE)
    change(chat, "setState", {"text": "Early"})
    assert chat.use("rewrite", text="Later") == "Early"
    assert chat.use("rewrite", text="Last") == "Later"


def test_a_person_and_the_agent_take_turns_in_a_form(chat):
    letter = chat.root.get_by_label("Letter")
    letter.fill("Mine")
    with chat.page.expect_response("**/state/"):
        chat.box.focus()
    assert chat.use("rewrite", text="Ours") == "Mine"
    expect(letter).to_have_value("Ours")

    letter.fill("x" * 101)
    chat.button("Save").click()
    expect(chat.error).to_contain_text("at most 100 characters")
    expect(letter).to_have_value("x" * 101)


def test_a_message_that_overtakes_a_save_carries_the_edit(chat):
    held = []
    chat.page.route("**/state/", lambda route, request: held.append(route))
    chat.root.get_by_label("Letter").fill("Mine")
    chat.play(call("rewrite", text="Ours"), call("rewrite", text="Ours") | {"delay": 60}, phase="thinking")
    eventually(lambda: len(chat.bodies) == 2)
    assert chat.results == ["Mine"]
    with chat.page.expect_response("**/state/") as late:
        held[0].continue_()
    assert late.value.status == 409
    expect(chat.root.get_by_label("Letter")).to_have_value("Ours")
    expect(chat.error).to_be_empty()
    chat.button("Stop").click()


def test_the_form_works_without_javascript(live_site, browser):
    user = make_user()
    live_site.http(user).post(
        "/api/agent/run", json={"agent": "scribe", "prompt": script(call("rewrite", text="A"), "")}
    )
    thread = Thread.objects.get(user=user)
    eventually(lambda: not thread.runs.get().active)
    page = browser.open(live_site, host(SCRIBE), user, java_script_enabled=False)
    page.get_by_label("Letter").fill("One\nTwo")
    page.get_by_label("Copies").fill("3")
    page.get_by_label("Urgent").check()
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()
    thread.refresh_from_db()
    assert thread.shared_state == {"text": "One\nTwo", "copies": 3, "tags": ["urgent"], "signed": False}
    expect(page.get_by_label("Copies")).to_have_value("3")


def change_during_a_save(chat):
    """Gives the save, which is held back."""
    held = []
    chat.page.route("**/state/", lambda route, request: held.append(route), times=1)
    chat.root.get_by_label("Letter").fill("Mine")
    chat.root.get_by_label("Urgent").check()
    eventually(lambda: chat.page.evaluate("true") and held)
    return held[0]


def test_a_change_during_a_save_is_saved_after_it(chat):
    change_during_a_save(chat).continue_()
    eventually(lambda: chat.thread.shared_state == DEFAULTS | {"text": "Mine", "tags": ["urgent"]})


def test_a_message_carries_a_change_that_waits_for_a_save(chat):
    save = change_during_a_save(chat)
    chat.play({"text": "Slow", "delay": 60}, phase="thinking")
    assert chat.thread.shared_state == DEFAULTS | {"text": "Mine", "tags": ["urgent"]}
    with chat.page.expect_response("**/state/"):
        save.continue_()
    expect(chat.error).to_be_empty()
    chat.button("Stop").click()


def test_a_write_after_the_session_has_ended_says_so(chat):
    chat.page.context.clear_cookies()
    assert change(chat, "setState", {"text": "A"}) == "Your session has ended."

"""The console in Chromium, under a strict Content-Security-Policy."""

import re

from playwright.sync_api import expect

from agentenkit import actions
from agentenkit.models import Thread
from tests.agents.console import Clerk
from tests.support.console import make_operator, url
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually


def open_strictly(browser, site, path):
    def with_policy(route):
        response = route.fetch()
        route.fulfill(response=response, headers=response.headers | {"content-security-policy": "default-src 'self'"})

    page = browser.context(site, make_operator()).new_page()
    page.route(lambda address: address == site.url + path, with_policy)
    page.goto(path)
    return page


def test_a_run_s_page_streams_and_keeps_what_the_operator_opened(live_site, browser):
    user = make_user()
    run = actions.send(user, script(call("pay", note="rent"), {"words": 5000, "rate": 20}), agent=Clerk.name)
    page = open_strictly(browser, live_site, url("run_change", run.pk))
    expect(page.locator("#ak-facts")).to_contain_text("Waiting")
    first_step = page.locator("#ak-timeline details").first
    first_step.locator("summary").click()

    actions.respond(user, run.calls.get().pk, approved=True)
    streaming = page.locator("#ak-transcript li", has_text="Streaming").locator(".ak-said")
    expect(streaming).not_to_have_text(streaming.inner_text())
    expect(page.locator("#ak-timeline")).to_contain_text("Accepted")
    expect(first_step.get_by_text("You are a clerk.")).to_be_visible()

    page.get_by_role("button", name="Cancel run").click()
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    expect(page.locator("#ak-transcript")).not_to_contain_text("Streaming")


def test_a_list_s_states_change_by_themselves_and_keep_the_selection(live_site, browser):
    user = make_user()
    run = actions.send(user, script(call("pay", note="rent"), "Done"), agent=Clerk.name)
    page = open_strictly(browser, live_site, url("run_changelist"))
    page.get_by_role("searchbox", name="User").fill(user.username)
    page.keyboard.press("Enter")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    expect(page.locator(f"#state-{run.pk}")).to_have_text("Waiting")
    page.locator(".action-select").check()

    actions.respond(user, run.calls.get().pk, approved=True)
    expect(page.locator(f"#state-{run.pk}")).to_have_text("Completed")
    expect(page.locator(".action-select")).to_be_checked()


def test_new_rows_come_by_themselves_with_their_tokens_and_can_be_selected(live_site, browser):
    user = make_user()
    page = open_strictly(browser, live_site, f"{url('run_changelist')}?login={user.username}")
    run = actions.send(user, script(call("pay", note="rent")), agent=Clerk.name)
    expect(page.locator(f"#state-{run.pk}")).to_have_text("Waiting")
    expect(page.locator(".field-tokens")).not_to_have_text("0")
    expect(page.locator(".paginator")).to_contain_text("1 run")
    assert page.locator(".results").evaluate("table => table.scrollWidth <= table.clientWidth")

    page.locator("#action-toggle").check()
    page.locator("[name=action]").select_option("cancel_runs")
    page.get_by_role("button", name=re.compile("^(Go|Run)$")).click()
    expect(page.locator(f"#state-{run.pk}")).to_have_text("Stopped")


def test_a_double_click_acts_once(live_site, browser):
    thread = Thread.objects.create(agent=Clerk.name, user=make_user())
    page, posts = open_strictly(browser, live_site, url("thread_change", thread.pk)), []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.get_by_role("button", name="Lock").click()
    expect(page.get_by_role("button", name="Unlock")).to_be_visible()
    # The second click, on the page that the first one loaded.
    page.mouse.down(click_count=2)
    page.get_by_role("button", name="Unlock").dispatch_event("click", {"detail": 2})
    page.mouse.up(click_count=2)

    page.goto(url("thread_erase_user", thread.pk))
    sent = page.locator("#content-main").evaluate("""form => {
        const sent = [];
        addEventListener("submit", (event) => sent.push(!event.defaultPrevented));
        form.requestSubmit(), form.requestSubmit();
        return sent;
    }""")
    expect(page.get_by_text("was erased")).to_be_visible()
    assert (sent, len(posts)) == ([True, False], 2)


def test_the_overview_shows_a_new_wait_by_itself(live_site, browser):
    page = open_strictly(browser, live_site, url("overview_changelist"))
    waiting = page.locator("#ak-load div", has_text="Waiting").locator("dd")
    before, runs = waiting.inner_text(), page.locator("#chart-runs").text_content()
    run = actions.send(make_user(), script(call("pay", note="rent")), agent=Clerk.name)
    expect(waiting).not_to_have_text(before)
    expect(page.locator(".ak-chart")).to_have_count(5)
    expect(page.locator("#chart-runs")).not_to_have_text(runs)
    run.stop()


def test_a_reply_is_kept_until_it_is_sent_and_a_lost_connection_shows(live_site, browser):
    thread = Thread.objects.create(user=make_user(), agent=Clerk.name)
    page = browser.open(live_site, url("thread_change", thread.pk), make_operator())
    box = page.get_by_label("Reply as a human")
    box.fill("One moment")
    page.get_by_role("button", name="Take over").click()
    expect(page.get_by_role("button", name="Hand back")).to_be_visible()
    expect(box).to_have_value("One moment")

    away = page.get_by_text("The server cannot be reached")
    page.context.set_offline(True)
    expect(away).to_be_visible()
    page.context.set_offline(False)
    expect(away).to_be_hidden()

    page.route("**/reply/", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    page.get_by_role("button", name="Send reply").click()
    expect(page.locator("body")).to_have_text("Bad gateway")
    page.go_back()
    expect(box).to_have_value("One moment")
    page.get_by_role("button", name="Send reply").click()
    expect(page.get_by_text("Your reply was sent.")).to_be_visible()
    expect(box).to_be_empty()
    page.go_back()
    expect(box).to_have_value("")


def test_what_is_typed_into_an_answer_outlasts_a_reload(live_site, browser):
    run = actions.send(make_user(), script(call("pay", note="first"), "Done"), agent=Clerk.name)
    card = eventually(run.calls.filter(status="waiting").first)
    page = browser.open(live_site, url("toolcall_change", card.pk), make_operator())
    page.get_by_label("Note").fill("second")
    page.get_by_label("Reason, if you reject").fill("Too much")
    page.reload()
    expect(page.get_by_label("Note")).to_have_value("second")
    expect(page.get_by_label("Reason, if you reject")).to_have_value("Too much")
    page.get_by_role("button", name="Reject").click()
    eventually(lambda: page.get_by_label("Note").count() == 0 and page.evaluate("sessionStorage.length") == 0)

"""From a run to a verdict in Chromium, with a real worker."""

from playwright.sync_api import expect

from agentenkit.models import Run
from tests.contrib.evals.case_support import AGENT, make_curator
from tests.support.console import url
from tests.support.models import call, script
from tests.support.users import make_user
from tests.support.waiting import eventually


def test_a_run_becomes_a_case_and_the_page_shows_the_verdict_when_it_is_there(live_site, browser):
    user, prompt = make_user(), script(call("look_up", query="1234"), "It is 1234")
    live_site.http(user).post("/api/agent/run", json={"agent": AGENT, "prompt": prompt})
    run = eventually(Run.objects.filter(user=user, status=Run.Status.COMPLETED).first)
    page = browser.open(live_site, url("run_change", run.pk), make_curator())
    page.get_by_role("button", name="Save as a case").first.click()
    expect(page.get_by_label("The answer must contain")).to_have_value("1234")
    page.get_by_label("The answer must not contain").fill("It is")
    page.get_by_role("button", name="Save and evaluate").click()
    expect(page.get_by_text("The case was saved.")).to_be_visible()

    page.get_by_label("Instructions").fill("Be brief.")
    page.get_by_label("Cost limit").fill("1")
    page.get_by_role("button", name="Start the evaluation").click()
    expect(page.locator(".ak-verdict strong")).to_have_text("No clear difference")
    page.locator(".ak-pair > summary").click()
    expect(page.get_by_text("Answered from the recording")).to_have_count(2)
    page.get_by_role("link", name="Open this result").last.click()
    expect(page.get_by_text("The answer contains it.")).to_be_visible()

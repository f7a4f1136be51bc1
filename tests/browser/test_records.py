from datetime import date
from pathlib import Path

from playwright.sync_api import expect

from tests.contrib.workshop.models import Bench, Job
from tests.support.models import call, script
from tests.support.users import make_user


def test_a_table_a_chart_a_download_and_a_change(live_site, browser):
    user = make_user("workshop.change_job")
    bench = Bench.objects.create(owner=user.username, name="Oak")
    jobs = Job.objects.bulk_create(
        Job(owner=user.username, title=f"Hinge {n}", price=n * n, due=date(2024, n, 1), bench=bench) for n in (1, 2, 3)
    )
    prompt = script(
        call("find_records", model="workshop.job"),
        call(
            "summarize_records",
            model="workshop.job",
            group_by=["due__month"],
            measures=[{"fn": "sum", "field": "price"}],
        ),
        call("change_records", model="workshop.job", ids=[job.pk for job in jobs], values={"status": "d"}),
        "They are done.",
    )
    page = browser.open(live_site, "/chat/?agent=foreman", user)
    page.locator(".ak-composer textarea").fill(prompt)
    page.keyboard.press("Enter")
    expect(page.locator(".ak-waiting")).to_be_visible()
    expect(page.locator(".ak-records-chart")).to_have_css("display", "grid")
    with page.expect_download() as downloading:
        page.get_by_role("link", name="Download CSV").last.click()
    assert "2024-03,9.00,1" in Path(downloading.value.path()).read_text()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("They are done.", exact=True).first).to_be_visible()
    assert Job.objects.filter(owner=user.username, status="d").count() == 3

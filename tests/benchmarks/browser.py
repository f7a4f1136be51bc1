"""Whether the page stays responsive while a long answer streams into a long thread."""

import os
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.benchmarks import servers
from tests.benchmarks.driving import old_thread, prompt, scaled
from tests.benchmarks.tables import Row
from tests.support.browsers import Browser, Chromium

WATCH = """() => {
  window.longTasks = [];
  new PerformanceObserver((found) => longTasks.push(...found.getEntries())).observe({ type: "longtask" });
  setTimeout(() => { for (const end = performance.now() + 80; performance.now() < end; ); });
}"""
# Playwright's own waiting searches the page again and again. That must not count, nor be under way at the start.
SEND = """(text) => new Promise((resolve) => {
  const chat = document.querySelector("agent-chat");
  let began;
  const end = (state) => resolve([state, longTasks.filter((task) => task.startTime + task.duration > began)
    .map((task) => task.duration)]);
  chat.addEventListener("agentenkit:handled", ({ detail }) => {
    if (detail.type === "STATE_CHANGE" && !["QUEUED", "RUNNING"].includes(detail.state)) {
      setTimeout(() => end(detail.state), 1000);
    }
  });
  setTimeout(() => end("no end"), 120000);
  setTimeout(() => ((began = performance.now()), chat.send(text)), 500);
})"""
STYLES = {
    "prose": {},
    "one code block": {"style": "code"},
    "one table": {"style": "table"},
    "Russian": {"style": "russian"},
}


@contextmanager
def all_cores():
    """On one, a task's time would include that of the browser's own threads, which draw the page beside it."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, servers.CORES)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def long_tasks(model_url, options):
    words = 10 * options.words
    # The tests' application also serves the static files.
    with (
        servers.ours(model_url, users=1, asgi="tests.asgi:application") as site,
        all_cores(),
        Chromium() as chromium,
        chromium.in_use(),
        Browser(chromium.browser) as browser,
    ):
        place = old_thread(site, scaled(5000, options, least=200))
        page = browser.open(site, f"/chat/?thread={place['thread']}", site.users[0])
        expect(page.locator("agent-chat")).to_have_attribute("data-connection", "live")
        entries = page.locator("[data-ak=log] > .ak-entry")
        for _ in range(scaled(12, options)):
            shown = entries.count()
            page.locator("[data-ak-older]").dispatch_event("click")
            expect(entries).not_to_have_count(shown)
        # A long task of our own shows that they are noticed.
        page.evaluate(WATCH)
        page.wait_for_function("longTasks.length")
        for name, style in STYLES.items():
            shown = entries.count()
            state, tasks = page.evaluate(SEND, prompt([{"words": words, "rate": 400, **style}]))
            assert state == "COMPLETED", state
            expect(entries.last).to_contain_text("THEEND")
            assert not browser.errors, browser.errors
            result = f"{len(tasks)}, the longest {max(tasks):.0f} ms" if tasks else "0"
            yield Row(f"long tasks: {words:,} words of {name} below {shown} messages", result, "none", not tasks)

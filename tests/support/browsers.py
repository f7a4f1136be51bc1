"""The machine's Chromium, through Playwright's sync API."""

import asyncio
import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import program
from tests.support.users import cookies_for

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 30_000


class Chromium:
    """
    Playwright leaves its event loop marked as running in this thread, which breaks `asyncio.run` and makes Django
    refuse queries. So the mark is set only during browser tests, and Django is told that it is harmless there.
    """

    def __enter__(self):
        # The shell is the same engine, and opens a page for a third of the CPU.
        names = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
        executable = program(*names, package="chromium-headless-shell")
        expect.set_options(timeout=TIMEOUT_MS)
        self.playwright = sync_playwright().start()
        self.loop = asyncio.get_running_loop()
        with self.in_use():
            self.browser = self.playwright.chromium.launch(executable_path=executable, args=FLAGS)
        return self

    def __exit__(self, *exception):
        with self.in_use():
            self.browser.close()
            self.playwright.stop()

    @contextmanager
    def in_use(self):
        asyncio._set_running_loop(self.loop)
        try:
            with patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="1"):
                yield
        finally:
            asyncio._set_running_loop(None)


class Browser(ExitStack):
    """One test's browser windows. `errors` collects uncaught exceptions and breaches of a Content-Security-Policy."""

    def __init__(self, chromium):
        super().__init__()
        self.chromium = chromium
        self.errors = []

    def context(self, site, user=None, **options):
        """A profile of its own, logged in as `user`. Options are those of Playwright's `new_context`."""
        context = self.chromium.new_context(base_url=site.url, **options)
        self.callback(context.close)
        context.set_default_timeout(TIMEOUT_MS)
        context.add_cookies([{"name": k, "value": v, "url": site.url} for k, v in cookies_for(user).items()])
        context.on("weberror", lambda event: self.errors.append(str(event.error)))
        context.on("console", self._note_breach)
        return context

    def open(self, site, path, user=None, **options):
        """A page in a new profile. For a second tab, use `page.context.new_page()`."""
        page = self.context(site, user, **options).new_page()
        page.goto(path)
        return page

    def _note_breach(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text)

"""A chat on a page, as a person uses it."""

import re
from difflib import unified_diff
from urllib.parse import urlencode

from playwright.sync_api import expect

from agentenkit.models import Thread
from tests.testapp.models import Effect

CHAT = "/chat/?agent=helper"


def host(body, **query):
    """The path of a host's page with this template source in it."""
    return "/host/chat/?" + urlencode({"body": body, **query})


class Chat:
    def __init__(self, page, root=None, connection="live"):
        self.page, self.root = page, root or page.locator("agent-chat")
        self.log = self.root.locator("[data-ak=log]")
        self.box = self.root.get_by_role("textbox", name="Message")
        self.answers = self.log.locator("> .ak-answer .ak-prose")
        self.messages = self.root.locator(".ak-column > .ak-log > .ak-user:visible .ak-bubble")
        self.cards = self.log.locator(".ak-tool")
        self.status = self.root.locator(".ak-status")
        self.error = self.root.locator("[data-ak=error]")
        self.threads = self.root.locator(".ak-thread")
        self.connected(connection)

    def connected(self, state="live"):
        expect(self.root).to_have_attribute("data-connection", state)

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text, phase="idle"):
        """Send, and wait until the run has come to a phase."""
        count = self.log.locator("> .ak-user").count()
        self.send(text)
        expect(self.log.locator("> .ak-user")).to_have_count(count + 1)
        self.reaches(phase)

    def reaches(self, phase):
        expect(self.status).to_have_attribute("data-phase", phase)

    def reload(self):
        self.page.reload()
        self.connected()

    def second_tab(self):
        self.page.wait_for_url("**thread=*-*")
        page = self.page.context.new_page()
        page.goto(self.page.url)
        return Chat(page)

    def new(self):
        self.root.get_by_role("link", name="New chat").first.click()
        expect(self.log).to_be_empty()
        self.connected()

    @property
    def thread(self):
        return Thread.objects.get(pk=self.root.get_attribute("data-thread"))

    @property
    def transcript(self):
        """The conversation's elements, classes and text: what must be the same live and after a reload."""
        return self.log.evaluate(
            """log => [...log.querySelectorAll("*")].map(e => `${e.tagName}.${e.getAttribute("class")}`)
                .concat(log.textContent.split(/\\s+/))"""
        )

    def is_the_same_after_a_reload(self):
        live = self.transcript
        self.reload()
        assert self.transcript == live, list(unified_diff(live, self.transcript))


def numbered(count):
    """Text in which a word that is lost, doubled or out of order shows."""
    return " ".join(f"w{number}" for number in range(count))


def open_gate(key):
    Effect.objects.create(name="gate", key=key)


class Wire:
    """Stands between a page and its socket, to hold back what the server says or to cut the connection."""

    def __init__(self, page):
        self.held, self.urls = None, []
        page.route_web_socket(re.compile("/agentenkit/live/"), self._connect)
        page.reload()

    def _connect(self, socket):
        self.urls.append(socket.url)
        self.socket, self.server = socket, socket.connect_to_server()
        self.server.on_message(lambda frame: socket.send(frame) if self.held is None else self.held.append(frame))

    def hold(self):
        self.held = []

    def release(self):
        frames, self.held = self.held, None
        for frame in frames:
            self.socket.send(frame)

    def cut(self):
        self.server.close()
        self.socket.close()

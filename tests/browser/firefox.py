"""`make firefox`: the chat's main path in Firefox. `make test` does not collect this file.

Playwright cannot drive Debian's Firefox, so this speaks WebDriver BiDi to it.
"""

import json
import os
import uuid
from itertools import count

import pytest
from websockets.sync.client import connect

from agentenkit.models import Thread
from tests.browser.chats import CHAT, host, numbered
from tests.support.models import call, script
from tests.support.processes import Server, free_port, program
from tests.support.users import cookies_for, make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

ENTER = "\ue006"
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}
BOX, REASON = "[name=prompt]", "[name=reason]"


class Firefox:
    def __init__(self, socket):
        self.socket, self.ids, self.errors = socket, count(), []
        self.command("session.new", capabilities={})
        self.command("session.subscribe", events=["log.entryAdded"])
        self.context = self.command("browsingContext.create", type="tab")["context"]
        self.page_command("browsingContext.setViewport", viewport={"width": 1280, "height": 800})

    def command(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(60)))["type"] == "event":
            if reply["params"]["level"] == "error":
                self.errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def page_command(self, method, **params):
        return self.command(method, context=self.context, **params)

    def evaluate(self, expression):
        """The result in BiDi's form."""
        reply = self.command(
            "script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return reply["result"]

    def log_in(self, user):
        for name, value in cookies_for(user).items():
            cookie = {"name": name, "value": {"type": "string", "value": value}, "domain": "127.0.0.1"}
            self.command("storage.setCookie", cookie=cookie)

    def open(self, site, path, user):
        self.log_in(user)
        self.page_command("browsingContext.navigate", url=site.url + path, wait="complete")
        self.element("[data-connection=live]")

    def reload(self):
        self.page_command("browsingContext.reload", wait="complete")
        self.element("[data-connection=live]")

    def element(self, selector):
        """Waits for it."""
        find = f"document.querySelector({json.dumps(selector)})"
        return {"sharedId": eventually(lambda: self.evaluate(find).get("sharedId"))}

    def shows(self, selector, *texts):
        """Waits until the elements have these texts or values."""
        read = f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => e.value ?? e.textContent.trim())"
        eventually(lambda: json.loads(self.evaluate(f"JSON.stringify({read})")["value"]) == list(texts))

    def click(self, selector):
        origin = {"type": "element", "element": self.element(selector)}
        # A button that has just appeared takes no click.
        takes_clicks = f"""(async (element) => {{
            element.scrollIntoView({{ block: "nearest" }});
            await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
            return getComputedStyle(element).pointerEvents !== "none";
        }})(document.querySelector({json.dumps(selector)}))"""
        eventually(lambda: self.evaluate(takes_clicks)["value"])
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self.perform("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, selector, text):
        self.click(selector)
        self.perform("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def perform(self, device, actions):
        self.page_command("input.performActions", actions=[{"type": device, "id": device, "actions": actions}])


@pytest.fixture(scope="module")
def _firefox(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("firefox"), free_port()
    command = [program("firefox-esr", "firefox", package="firefox-esr"), "--headless", "--no-remote"]
    command += ["--profile", folder, "--remote-debugging-port", port]
    # Keeps Firefox's own services off the network.
    (folder / "user.js").write_text(
        "".join(f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in OFFLINE.items())
    )
    environment = os.environ | {"HOME": str(folder)}
    with (
        Server(command, folder / "firefox.log", port, env=environment),
        connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket,
    ):
        firefox = Firefox(socket)
        yield firefox
        firefox.command("browser.close")


@pytest.fixture
def firefox(_firefox):
    _firefox.errors.clear()
    yield _firefox
    assert not _firefox.errors


def test_a_conversation_with_an_approval_a_stop_a_file_and_a_reload(live_site, firefox, tmp_path):
    key, answers = uuid.uuid4().hex, ".ak-answer .ak-prose"
    firefox.open(live_site, CHAT, make_user())
    firefox.type(
        BOX, script({"text": numbered(60), "rate": 50, **call("pay_back", key=key, amount=5)}, "Paid.") + ENTER
    )
    firefox.type(REASON, "Unsure")
    firefox.type(BOX, "Half typed")
    firefox.reload()
    firefox.shows(f"{REASON}, {BOX}", "Unsure", "Half typed")
    firefox.click(".ak-approve .ak-primary")
    firefox.shows(answers, numbered(60), "Paid.")
    assert Effect.objects.filter(key=key).count() == 1

    firefox.click("[data-ak-open=new]")
    firefox.shows(answers)
    (note := tmp_path / "note.txt").write_text("Some words")
    firefox.page_command("input.setFiles", element=firefox.element("[name=files]"), files=[str(note)])
    firefox.type(BOX, script({"text": numbered(600), "rate": 10}) + ENTER)
    firefox.shows("[data-ak=log] .ak-chip", "note.txt")
    firefox.element(answers)
    firefox.click(".ak-stop")
    firefox.shows(".ak-phase", "Stopped")

    firefox.evaluate("history.back()")
    firefox.shows(answers, numbered(60), "Paid.")
    firefox.shows(BOX, "Half typed")
    firefox.click("[data-ak=log] [data-ak-edit]")
    firefox.evaluate(f"document.querySelector('{BOX}').value = ''")
    firefox.type(BOX, "Changed" + ENTER)
    firefox.shows(answers, "You said: Changed")
    firefox.type("[type=search]", "changed")
    firefox.shows(".ak-thread", "Changed")


def test_an_embedded_chat_saves_its_state_and_keeps_it_from_the_next_user(live_site, firefox):
    path = host('{% agent_chat "scribe" %}')
    firefox.open(live_site, path, user := make_user())
    firefox.type(BOX, "Hello" + ENTER)
    firefox.element("[data-answered] [data-phase=idle]")
    firefox.type("[name='state.text']", "Dear")
    firefox.type(BOX, "Private")
    eventually(lambda: Thread.objects.get(user=user).shared_state["text"] == "Dear")
    # Firefox refills a form on a reload.
    firefox.log_in(make_user())
    firefox.reload()
    firefox.shows(BOX, "")

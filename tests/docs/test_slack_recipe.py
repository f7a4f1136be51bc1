"""The Slack recipe, in the quick start's project, against a stand-in for Slack on loopback."""

import hashlib
import hmac
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest
import requests
from django.core.management import call_command

from tests.docs.blocks import SLACK_RECIPE
from tests.install.projects import QUICKSTART, Project, log_in
from tests.support.models import call, script
from tests.support.waiting import eventually

pytestmark = pytest.mark.once

TOKEN, SECRET, BOT = "xoxb-sample", "sample-secret", "UBOT"
numbers = count(1)


class WebAPI(BaseHTTPRequestHandler):
    """Only chat.postMessage works. An error is a 200 with `ok: false`, and a rate limit a 429 with Retry-After."""

    def do_POST(self):
        body, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), 200
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            answer = {"ok": False, "error": "invalid_auth"}
        elif self.path != "/chat.postMessage":
            # Bolt acknowledges and drops an event when its auth.test fails, so the recipe must not need that.
            answer = {"ok": False, "error": "service_unavailable"}
        elif errors := self.server.errors.get((message := json.loads(body))["channel"]):
            answer = {"ok": False, "error": errors.pop(0)}
            status = 429 if answer["error"] == "ratelimited" else 200
        else:
            self.server.posted.append(message)
            answer = {"ok": True, "channel": message["channel"], "ts": timestamp()}
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


class Slack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), WebAPI)
        self.posted, self.errors, self.project = [], {}, None

    def send(self, payload, secret=SECRET, **headers):
        body, now = json.dumps(payload), str(int(time.time()))
        signature = hmac.new(secret.encode(), f"v0:{now}:{body}".encode(), hashlib.sha256).hexdigest()
        headers |= {"X-Slack-Request-Timestamp": now, "X-Slack-Signature": f"v0={signature}"}
        headers["Content-Type"] = "application/json"
        return requests.post(f"{self.project.url}/slack/events/", data=body, headers=headers, timeout=30)

    def write(self, text, *, to=None, secret=SECRET, **fields):
        """A direct message, or a reply in the Slack thread of `to`."""
        place = {"channel": to["channel"], "thread_ts": to["ts"]} if to else {"channel": f"D{next(numbers)}"}
        event = {"type": "message", "channel_type": "im", "user": "U1", "ts": timestamp(), **place, **fields}
        event["text"] = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        if event["type"] == "app_mention":
            event |= {"text": f"<@{BOT}> {event['text']}", "channel_type": "channel"}
        assert self.send(callback(event), secret).status_code == (200 if secret == SECRET else 401)
        return event

    def replies(self, event, expected):
        def posted():
            place = (event["channel"], event["ts"])
            return [each["text"] for each in self.posted if (each["channel"], each["thread_ts"]) == place]

        eventually(lambda: len(posted()) >= expected)
        return posted()


def timestamp():
    return f"1700000000.{next(numbers):06}"


def callback(event):
    about = {"team_id": "T1", "api_app_id": "A1", "authorizations": [{"team_id": "T1", "user_id": BOT, "is_bot": True}]}
    return {"type": "event_callback", "event_id": event["ts"], "event": event, **about}


@pytest.fixture(scope="module")
def slack(tmp_path_factory, mock_model):
    directory = tmp_path_factory.mktemp("slack")
    with Slack() as slack, Project(directory, model_url=mock_model.url) as project:
        threading.Thread(target=slack.serve_forever, daemon=True).start()
        project.callback(slack.shutdown)
        project.env |= {"SLACK_TOKEN": TOKEN, "SLACK_SIGNING_SECRET": SECRET}
        (directory / "slackbot").mkdir()
        call_command("startapp", "slackbot", str(directory / "slackbot"))
        project.follow(QUICKSTART)
        project.follow(SLACK_RECIPE)
        project.add("mysite/settings.py", f"AGENTENKIT |= {{'SITE_URL': {project.url!r}, 'RETRY_SECONDS': 0.05}}\n")
        project.add("slackbot/agents.py", f"slack.base_url = 'http://127.0.0.1:{slack.server_port}/'\n")
        project.add("slackbot/agents.py", MANAGERS_TOOL)
        project.shell(SET_UP)
        project.daphne("agentenkit.asgi:application").wait_until_ready()
        slack.project = project
        yield slack


MANAGERS_TOOL = """
from agentenkit import tool
@tool(idempotent=True, approval="auth.change_user")
def refund() -> str:
    return "Refunded."
SlackAssistant.tools = [*Assistant.tools, refund]
"""
SET_UP = """
from importlib import invalidate_caches
from django.core.management import call_command
call_command("makemigrations", "slackbot")
invalidate_caches()
call_command("migrate")
for name in ["U1", "U2", "U3"]:
    call_command("createsuperuser", username=name, email="", interactive=False)
    SlackAccount.objects.create(user=User.objects.get(username=name), member_id=name)
User.objects.filter(username="U3").update(is_active=False)
"""


def test_slack_can_verify_the_address(slack):
    assert slack.send({"type": "url_verification", "challenge": "abc"}).json() == {"challenge": "abc"}


@pytest.mark.parametrize("kind", ["message", "app_mention"])
def test_a_slack_thread_is_a_thread_and_a_repeated_event_counts_once(slack, mock_model, kind):
    prompt = script("One", "Two", "Three")
    first = slack.write(prompt, type=kind)
    assert slack.send(callback(first), **{"X-Slack-Retry-Num": "1"}).status_code == 200
    slack.write("Is 1 < 2 && 3?", to=first, type=kind)
    assert slack.replies(first, 2) == ["One", "Two"]
    said = [each["content"] for each in mock_model.requests(prompt)[-1]["body"]["messages"] if each["role"] == "user"]
    assert [text for text in said if prompt in text or "1 < 2 && 3" in text] == said
    assert len(said) == 2
    assert BOT not in str(said)


def test_only_a_signed_message_of_a_linked_and_active_person_is_answered(slack):
    first = slack.write(script("Hello", "Again"))
    slack.write(script("Forged"), to=first, secret="wrong")
    slack.write(script("A bot"), to=first, bot_id="B2")
    slack.write(script("An edit"), to=first, subtype="message_changed")
    slack.write(script("Overheard"), to=first, channel_type="channel")
    slack.write("More", to=first)
    assert slack.replies(first, 2) == ["Hello", "Again"]
    assert slack.replies(slack.write("Hi", user="U9"), 1) == ["Ask an administrator to link your Slack account."]
    assert slack.replies(slack.write("Hi", user="U3"), 1) == ["You are not allowed to do that."]


def test_the_models_text_notifies_nobody_and_a_long_answer_links_to_the_rest(slack):
    assert slack.replies(slack.write(script("<!channel> & co")), 1) == ["&lt;!channel&gt; &amp; co"]
    (long,) = slack.replies(slack.write(script({"words": 2000})), 1)
    assert len(long) < 4200
    assert long.endswith("|See it all>")
    assert not any(each["unfurl_links"] or each["unfurl_media"] for each in slack.posted)


def test_an_answer_waits_out_a_rate_limit_and_one_that_cannot_be_posted_holds_up_nothing(slack):
    slack.errors["D0"] = ["not_in_channel", "ratelimited", "internal_error"]
    first = slack.write(script("Lost", "Late", "Next"), channel="D0")
    slack.write("More", to=first)
    slack.write("More again", to=first)
    assert slack.replies(first, 2) == ["Late", "Next"]


def test_a_failed_run_is_told(slack):
    (told,) = slack.replies(slack.write(script({"fault": 401})), 1)
    assert "model" in told.lower()


@pytest.mark.parametrize(
    ("step", "approver"), [(call("change_name", first_name="Sam"), "U1"), (call("refund"), "U2")], ids=["own", "inbox"]
)
def test_a_card_links_to_its_approval(slack, browser, step, approver):
    first = slack.write(script(step, "Done"))
    (card,) = slack.replies(first, 1)
    page = browser.open(slack.project, re.search(r"<(.+)\|", card)[1].removeprefix(slack.project.url))
    log_in(page, approver)
    page.get_by_role("button", name="Approve", exact=True).click()
    assert slack.replies(first, 2) == [card, "Done"]

"""Clients of the JSON API that hold every answer and event they get to openapi.json."""

import json
import re
from contextlib import contextmanager
from functools import cache

from django.contrib.auth import get_user_model
from jsonschema import Draft202012Validator, FormatChecker

from agentenkit.api.views import OPENAPI
from tests.support.users import client_for
from tests.support.waiting import eventually

SPEC = json.loads(OPENAPI.read_text())
ENDED = ("COMPLETED", "CANCELLED", "FAILED")
TOKENS = f"{__name__}.user_by_token"


def user_by_token(request):
    """The token is the user's last name, so that a test can revoke it."""
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return get_user_model().objects.filter(last_name=token).exclude(last_name="").first()


@cache
def validator(schema):
    return Draft202012Validator(json.loads(schema) | {"components": SPEC["components"]}, format_checker=FormatChecker())


def conform(value, schema):
    validator(json.dumps(schema)).validate(value)


def checked(method, route, response):
    described = SPEC["paths"][f"/{route}"][method.lower()]["responses"][str(response.status_code)]
    described = SPEC["components"]["responses"]["Refused"] if "$ref" in described else described
    if "content" in described:
        conform(response.json(), described["content"][response.headers["Content-Type"]]["schema"])
    return response


class Api:
    """Through Django's test client."""

    def __init__(self, user, **options):
        self.client = client_for(user, **options)

    def request(self, method, route, query, body):
        body = body if isinstance(body, str | bytes) else json.dumps(body)
        return self.client.generic(method, f"/api/{route}", body, "application/json", query_params=query)

    def call(self, method, route, query=None, body=""):
        return checked(method, route, self.request(method, route, query, body))

    def get(self, route, **query):
        return self.call("GET", route, query)

    def post(self, route, **body):
        return self.call("POST", f"agent/{route}", body=body)

    def start(self, prompt="Hello", agent="api_clerk", **fields):
        response = self.post("run", prompt=prompt, agent=agent, **fields)
        assert response.status_code == 202, response.json()
        return response.json()["threadId"]

    def history(self, thread, **query):
        return self.get("agent/history", threadId=thread, **query).json()


class LiveApi(Api):
    def __init__(self, site, user=None):
        self.http = site.http(user)

    def request(self, method, route, query, body):
        options = {"json": body} if body else {}
        return self.http.request(method, f"/api/{route}", params=query, **options)

    def reach(self, thread, *states):
        """The history, once the thread is in one of the states, or has ended."""

        def reached():
            history = self.history(thread)
            return history["thread"]["state"] in (states or ENDED) and history

        return eventually(reached)

    @contextmanager
    def stream(self, thread, headers=None, **query):
        params = {"threadId": thread, **query}
        with self.http.get("/api/agent/stream", params=params, headers=headers, stream=True) as response:
            assert (response.status_code, response.headers["Content-Type"]) == (200, "text/event-stream")
            assert response.headers["X-Accel-Buffering"] == "no"
            # Django's WSGI server sends no chunks, and a larger read would wait until it is full.
            yield events_in(response.iter_lines(None if response.raw.chunked else 1))

    def replay(self, thread, **query):
        with self.stream(thread, **query) as events:
            return until(events, ends)


def events_in(lines):
    heartbeats = 0
    for line in lines:
        heartbeats += line.startswith(b":")
        assert heartbeats < 3, "The awaited event did not come"
        if line.startswith(b"id: "):
            cursor = line[4:].decode()
            assert re.fullmatch(r"\d+ \S+ \d+", cursor)
        elif line.startswith(b"data: "):
            event = json.loads(line[6:])
            conform(event, EVENTS[event["type"]])
            yield event | {"id": cursor}


EVENTS = {each["properties"]["type"]["const"]: each for each in SPEC["components"]["schemas"]["StreamEvent"]["oneOf"]}


def ends(event):
    state = event["payload"]["thread"] if event["type"] == "SNAPSHOT" else event["payload"]
    return event["type"] in ("SNAPSHOT", "STATE_CHANGE") and state["state"] in ENDED


def until(events, last):
    """The events up to one of a type, or one that a function picks."""
    seen = []
    for event in events:
        seen.append(event)
        if event["type"] == last or (callable(last) and last(event)):
            return seen
    raise AssertionError(f"The stream ended after {seen[-3:]}")


def payloads(events, type):
    return [event["payload"] for event in events if event["type"] == type]


def answer_in(events):
    """The text that a client shows which starts again at each snapshot, and adds each delta."""
    text = ""
    for event in events:
        if event["type"] == "SNAPSHOT":
            text = answer_of(event["payload"])
        elif event["type"] == "TEXT_DELTA":
            text += event["payload"]["text"]
    return text


def answer_of(history):
    return "".join(e["text"] for e in history["entries"] if (e["role"], e["kind"]) == ("assistant", "text"))

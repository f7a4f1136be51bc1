import base64
import json
import uuid

import pytest
from django.contrib.sessions.models import Session
from django.db import OperationalError, connection

from agentenkit import Agent, Policy, Refused, web
from agentenkit.api import parsers
from agentenkit.models import Attachment, Message, Run, Thread
from tests.agents.cards import Address
from tests.api.clients import Api
from tests.support.cards import waiting
from tests.support.files import PNG
from tests.support.users import make_user


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def refusal(response):
    body = response.json()
    assert body["accepted"] is False
    return response.status_code, body["reason"]


class Closed(Policy):
    def admit(self, user, agent, scope):
        raise Refused("We are closed.", reason="closed", retry_after=90)


class DatabaseAway(Policy):
    def admit(self, user, agent, scope):
        raise OperationalError("database is locked")


class OutsideTransactions(Policy):
    def admit(self, user, agent, scope):
        assert not connection.in_atomic_block


def test_a_message_is_stored_and_queued(api):
    run_id = str(uuid.uuid4())
    response = api.post("run", agent="api_clerk", prompt="Hi", runId=run_id, maxSteps=3, model=None, page="cart")
    run = Run.objects.get()
    assert response.json() == {"accepted": True, "threadId": str(run.thread_id), "runId": run_id}
    assert (run.status, run.max_steps, run.extra) == ("QUEUED", 3, {"page": "cart"})
    history = api.history(run.thread_id)
    assert [(entry["role"], entry["parts"]) for entry in history["entries"]] == [
        ("user", [{"type": "text", "text": "Hi"}])
    ]
    assert [(each["id"], each["state"]) for each in history["runs"]] == [(run_id, "QUEUED")]


def test_max_steps_only_lowers_the_limit(api):
    api.start(maxSteps=10**30)
    assert Run.objects.get().max_steps == 25


def test_the_same_client_message_id_gets_the_first_answer(api):
    first, second = (api.post("run", agent="api_clerk", prompt="Hi", clientMessageId="one") for _ in range(2))
    assert (second.status_code, second.json()) == (202, first.json())
    assert Message.objects.count() == Thread.objects.count() == 1


def test_a_busy_thread_refuses(api):
    assert refusal(api.post("run", threadId=api.start(), prompt="More")) == (409, "active_run")


def test_a_full_queue_says_when_to_try_again(api, configure):
    configure(MAX_QUEUED_RUNS=1)
    api.start()
    response = api.post("run", agent="api_clerk", prompt="Hi")
    assert refusal(response) == (429, "queue_full")
    assert response["Retry-After"] == str(response.json()["retryAfterSeconds"])


def test_a_spent_budget_is_billing(api, configure):
    configure(BUDGETS=[{"PER": "user", "TOKENS": 0}])
    assert refusal(api.post("run", agent="api_clerk", prompt="Hi")) == (402, "billing")


def test_the_hosts_own_reason_reaches_the_client(api, configure):
    configure(POLICY=f"{__name__}.Closed")
    body = api.post("run", agent="api_clerk", prompt="Hi").json()
    assert body == {"accepted": False, "error": "We are closed.", "reason": "closed", "retryAfterSeconds": 90}


def test_a_database_that_is_away_is_a_refusal(api, configure):
    configure(POLICY=f"{__name__}.DatabaseAway")
    assert refusal(api.post("run", agent="api_clerk", prompt="Hi")) == (503, "unavailable")


@pytest.mark.django_db(transaction=True)
def test_views_opt_out_of_atomic_requests(api, configure, monkeypatch):
    configure(POLICY=f"{__name__}.OutsideTransactions")
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert api.start()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"prompt": 5}, "prompt"),
        ({"prompt": " "}, "empty"),
        ({"prompt": "x" * 32_001}, "32000"),
        ({"agent": None}, "which assistant"),
        ({"agent": "nobody"}, "no assistant"),
        ({"threadId": ["a"]}, "threadId"),
        ({"runId": "first"}, "runId"),
        ({"maxSteps": 0}, "maxSteps"),
        ({"maxSteps": True}, "maxSteps"),
        ({"model": "dearer"}, "model"),
        ({"providerOptions": []}, "providerOptions"),
        ({"providerOptions": {"temperature": 2}}, "temperature"),
        ({"subject": "forged"}, "token"),
        ({"subject": web.sign_subject("api_greeter", None)}, "another assistant"),
        ({"clientMessageId": "x" * 151}, "150"),
        ({"attachments": ["x"]}, "attachments.0"),
        ({"attachments": [{"url": "data:image/png;base64,%%"}]}, "base64"),
        ({"attachments": [{"url": data_url(bytes(9))}]}, "PNG"),
        ({"attachments": [{"url": "ftp://example.com/a.png", "mediaType": "image/png"}]}, "http(s)"),
        ({"attachments": [{"url": data_url(PNG)}] * 11}, "10 files"),
        ({"more": "x" * 70_000}, "65536"),
        ({"more": json.loads("[" * 40 + "]" * 40)}, "32 levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_by_name_and_stores_nothing(api, fields, named):
    response = api.post("run", **{"agent": "api_clerk", "prompt": "Hi", **fields})
    assert refusal(response)[0] == 400
    assert named in response.json()["error"]
    assert not Thread.objects.exists()


@pytest.mark.parametrize("route", ["run", "control", "respond", "state"])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"{", "invalid"),
        (b"[]", "invalid"),
        (b'{"prompt": "\xff"}', "invalid"),
        (b"[" * 100_000, "too_large"),
        (b'{"a": [' + b"0," * 1_000_000 + b"0]}", "too_large"),
    ],
    ids=["cut", "list", "bytes", "deep", "wide"],
)
def test_a_body_that_is_no_fit_json_is_refused(api, route, body, reason):
    response = api.call("POST", f"agent/{route}", body=body)
    assert (response.status_code, response.json()["reason"]) == (400, reason)


def test_a_form_post_and_a_wrong_method_are_refused_as_json(api):
    assert "Content-Type" in api.client.post("/api/agent/run", {"prompt": "Hi"}).json()["error"]
    response = api.client.get("/api/agent/run")
    assert (refusal(response), response["Allow"]) == ((405, "method"), "POST")


def test_a_signed_subject_names_the_agent_and_the_subject(api, user):
    api.start(agent=None, subject=web.sign_subject("api_clerk", user))
    assert Thread.objects.values_list("agent", "subject").get() == ("api_clerk", f"auth.user:{user.pk}")


def test_a_file_past_djangos_own_limit_is_stored_and_served_to_its_readers(api, settings):
    image = PNG + bytes(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
    thread = api.start(attachments=[{"url": data_url(image), "mediaType": "text/html"}, {"url": "data:,a%20note"}])
    _text, picture, note = api.history(thread)["entries"][0]["parts"]
    assert (picture["type"], picture["mimeType"], note["mimeType"]) == ("image", "image/png", "text/plain")
    assert api.client.get(picture["image"]).getvalue() == image
    assert api.client.get(note["file"]).getvalue() == b"a note"
    assert Api(make_user()).client.get(picture["image"]).status_code == 404


@pytest.mark.parametrize("size", [1001, 2_000_000])
def test_a_file_past_the_limit_is_refused(api, configure, size):
    configure(MAX_UPLOAD_BYTES=1000)
    response = api.post("run", agent="api_clerk", attachments=[{"url": data_url(PNG + bytes(size))}])
    assert refusal(response) == (400, "too_large")
    assert not Attachment.objects.exists()


def test_a_linked_file_stays_a_link(api):
    url = "https://example.com/cat.png"
    thread = api.start(attachments=[{"url": url, "mediaType": "image/png"}])
    assert api.history(thread)["entries"][0]["parts"][1]["image"] == url
    assert not Attachment.objects.exists()


@pytest.mark.django_db
def test_a_visitor_who_drops_the_cookie_is_limited_by_address(configure):
    configure(MAX_SENDS_PER_MINUTE=2)
    statuses = [Api(None).post("run", agent="api_greeter", prompt="Hi").status_code for _ in range(3)]
    assert statuses == [202, 202, 429]
    assert Api(None, REMOTE_ADDR="192.0.2.7").start(agent="api_greeter")


@pytest.mark.django_db
def test_a_visitor_is_held_to_the_agents_budget():
    class Spent(Agent):
        name = "api_spent"
        access = "anyone"
        budgets = [{"PER": "agent", "TOKENS": 0}]

    assert refusal(Api(None).post("run", agent="api_spent", prompt="Hi")) == (402, "billing")


@pytest.mark.parametrize("name", ["a.txt\n", "\ra.txt", "a.txt\x7f\x85"])
def test_a_files_name_loses_its_control_characters(api, name):
    file = api.history(api.start(attachments=[{"url": "data:,hi", "name": name}]))["entries"][0]["parts"][1]
    assert api.client.get(file["file"])["Content-Disposition"] == 'attachment; filename="a.txt"'


def test_too_many_percent_escapes_are_refused_undecoded(api, monkeypatch):
    monkeypatch.delattr(parsers, "unquote_to_bytes")
    response = api.post("run", agent="api_clerk", attachments=[{"url": "data:," + "%" * 500_000}] * 2)
    assert refusal(response) == (400, "too_large")
    assert "base64" in response.json()["error"]


def test_too_many_values_are_refused_but_text_that_looks_like_them_is_not(api):
    body = {"agent": "api_clerk", "prompt": "\\", "attachments": [{}] * 70_000}
    assert refusal(api.post("run", **body)) == (400, "too_large")
    assert refusal(api.call("POST", "agent/run", body=json.dumps(body).encode("utf-16"))) == (400, "invalid")
    assert api.start(attachments=[{"url": "data:," + '"{},' * 40_000}])


@pytest.mark.django_db
def test_a_visitor_gets_a_session_only_once_a_send_is_accepted():
    visitor = Api(None)
    assert refusal(visitor.post("run", agent="api_greeter", prompt="")) == (400, "invalid")
    assert visitor.client.post("/chat/send/", {"agent": "api_greeter"}).status_code == 400
    assert visitor.client.post("/agui/api_greeter/", {}, "application/json").status_code == 400
    assert not Session.objects.exists()
    assert visitor.history(visitor.start(agent="api_greeter"))["entries"]


@pytest.mark.django_db
def test_a_request_that_crosses_a_login_does_not_undo_it():
    visitor = Api(None)
    visitor.client.cookies["sessionid"] = "the-key-from-before-the-login"
    assert "sessionid" not in visitor.get("threads").cookies


def test_a_question_whose_form_is_broken_can_still_be_rejected(api, user, monkeypatch):
    asked = waiting(user, "inquire", kind="form")
    monkeypatch.setattr(Address, "__init__", lambda self: None)
    assert api.history(asked.thread_id)["pendingInputs"][0]["schema"] == {}
    answer = {"threadId": str(asked.thread_id), "toolCallId": str(asked.pk)}
    assert api.post("respond", approved=True, payload={}, **answer).status_code == 409
    assert api.post("respond", approved=False, **answer).json() == {"delivered": True}


@pytest.mark.parametrize("encoded", ["aGVsbG8", "aGVs\r\nbG8=\n"])
def test_a_data_url_is_read_as_a_browser_reads_it(api, encoded):
    api.start(attachments=[{"url": f"data:text/plain;base64,{encoded}"}])
    with Attachment.objects.get().file.open("rb") as file:
        assert file.read() == b"hello"

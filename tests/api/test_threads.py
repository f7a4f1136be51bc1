import json

import pytest
from jsonschema import Draft202012Validator

from agentenkit.actions import threads
from agentenkit.api import schemas as inputs
from agentenkit.api import urls
from agentenkit.feed import entries
from agentenkit.models import Event, Thread
from tests.api.clients import EVENTS, SPEC

# Takes /a 25 levels further down.
BURY = [
    {"op": "add", "path": "/b", "value": json.loads("[" * 25 + "]" * 25)},
    {"op": "move", "from": "/a", "path": "/b" + "/0" * 25},
    {"op": "move", "from": "/b", "path": "/a"},
]
COPY_AND_DROP = [{"op": "copy", "from": "/draft", "path": "/a"}, {"op": "remove", "path": "/a"}]


def stopped(api, prompt="Hello", **fields):
    thread = api.start(prompt, **fields)
    assert api.post("control", threadId=thread).json() == {"accepted": True}
    return thread


def test_stop_retry_and_regenerate(api):
    thread = stopped(api)
    nothing = api.post("control", threadId=thread, action="stop")
    assert (nothing.status_code, nothing.json()["accepted"]) == (409, False)
    assert api.post("control", threadId=thread, action="pause").status_code == 400
    retried = api.post("control", threadId=thread, action="retry").json()["runId"]
    assert api.post("control", threadId=thread, action="regenerate").status_code == 409
    api.post("control", threadId=thread)
    again = api.post("control", threadId=thread, action="regenerate").json()["runId"]
    runs = api.history(thread)["runs"]
    assert [(run["id"], run["state"]) for run in runs[1:]] == [(retried, "CANCELLED"), (again, "QUEUED")]


def test_an_edit_replaces_the_turn(api):
    thread = stopped(api, "Old")
    api.start("New", threadId=thread, editMessageId=api.history(thread)["entries"][0]["id"])
    assert [entry["text"] for entry in api.history(thread)["entries"]] == ["New"]


def test_state_is_replaced_or_patched_unless_a_run_is_queued(api):
    assert api.post("state", threadId=api.start(), value={"draft": "x"}).status_code == 409
    thread = stopped(api)
    replaced = api.post("state", threadId=thread, value={"draft": "one"}).json()
    assert replaced == {"sharedState": {"draft": "one", "status": "new"}}
    api.post("state", threadId=thread, patch=[{"op": "replace", "path": "/draft", "value": "two"}])
    assert api.history(thread)["sharedState"] == {"draft": "two", "status": "new"}


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"value": {"draft": 5}},
        {"value": {"status": "paid"}},
        {"value": {"secret": "mine"}},
        {"patch": [{"op": "replace", "path": "/draft", "value": "x"}, {"op": "remove", "path": "/none"}]},
        {"patch": [{"op": "copy", "from": "/secret", "path": "/draft"}]},
        {"patch": [{"op": "move", "from": 5, "path": "/draft"}]},
        {"patch": [{"op": ["add"], "path": 5}]},
        {"patch": [5]},
        {"patch": [{"op": "add", "path": "/a", "value": 1}, *BURY * 100, {"op": "test", "path": "/a", "value": 1}]},
        {"patch": [{"op": "add", "path": "/draft", "value": "x" * 9000}, *COPY_AND_DROP * 100]},
        {"patch": ["op"]},
    ],
)
def test_a_state_change_that_does_not_apply_leaves_the_old_state(api, change):
    thread = stopped(api)
    assert api.post("state", threadId=thread, **change).status_code == 400
    assert api.history(thread)["sharedState"] == {"draft": "", "status": "new"}


@pytest.mark.parametrize("before", [lambda page: page["before"], lambda page: page["entries"][0]["id"]])
def test_history_goes_back_a_page_at_a_time(api, monkeypatch, before):
    monkeypatch.setattr(entries, "PAGE_MESSAGES", 2)
    thread = stopped(api, "0")
    for number in "1234":
        stopped(api, number, threadId=thread)
    pages = [api.history(thread)]
    while pages[0]["before"]:
        pages.insert(0, api.history(thread, before=before(pages[0])))
    assert [[entry["text"] for entry in page["entries"]] for page in pages] == [["0"], ["1", "2"], ["3", "4"]]
    assert [len(page["runs"]) for page in pages] == [1, 2, 2]
    assert api.get("agent/history", threadId=thread, before="soon").status_code == 400


def test_threads_are_listed_renamed_and_deleted(api, monkeypatch):
    monkeypatch.setattr(threads, "PAGE_THREADS", 2)
    first, second, third = (api.start(prompt) for prompt in ["Apples", "Pears", "Plums"])
    page = api.get("threads").json()
    rest = api.get("threads", after=page["next"]).json()
    assert [each["id"] for each in page["threads"] + rest["threads"]] == [third, second, first]
    assert rest["next"] is None
    api.call("PATCH", "threads", body={"threadId": first, "title": "Quinces"})
    assert [each["id"] for each in api.get("threads", search="quince").json()["threads"]] == [first]
    assert api.call("DELETE", "threads", {"threadId": first}).status_code == 204
    assert api.call("DELETE", "threads", body={"threadId": second}).status_code == 204
    assert str(Thread.objects.get().pk) == third


def test_the_openapi_file_has_every_route_input_and_event(api):
    assert api.get("openapi.json").json() == SPEC
    assert set(SPEC["paths"]) == {f"/{url.pattern}".replace("<", "{").replace(">", "}") for url in urls.urlpatterns}
    for path, operations in SPEC["paths"].items():
        assert set(api.client.options(f"/api{path}")["Allow"].lower().split(", ")) == set(operations)
    schemas = SPEC["components"]["schemas"]
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    for shape in [inputs.Send, inputs.Control, inputs.Respond, inputs.SetState, inputs.Rename, inputs.Rate]:
        real, described = shape.model_json_schema(), schemas[shape.__name__]
        assert real["properties"].keys() == described["properties"].keys()
        assert real.get("required") == described.get("required")
    assert set(Event.Type) - set(EVENTS) == {Event.Type.HISTORY_CHANGED, Event.Type.REVIEWED}

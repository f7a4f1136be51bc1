"""The admin's pages for cases."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from hypothesis import given, settings
from hypothesis import strategies as st

from agentenkit import Refused
from agentenkit.actions import rate, text_removal
from agentenkit.contrib.evals import editing
from agentenkit.contrib.evals.admin import value_text
from agentenkit.contrib.evals.models import Case
from agentenkit.contrib.evals.recording import case_from_run
from agentenkit.models import AuditRecord, Thread
from tests.contrib.evals.case_support import AGENT, form_of, make_case, make_curator
from tests.support.console import READ, TENANTS, talk, url
from tests.support.models import call
from tests.support.users import client_for

ODD = {
    "prompt": "\n <b>Two</b>\r\nlines ",
    "history": [
        {"role": "user", "text": " Hi\r"},
        {"role": "assistant", "tools": [{"name": "look_up", "arguments": {}, "result": [1]}]},
    ],
    "state": {"zip": "01067", "n": "20", "a: b": {"c": None}},
    "subject": "auth.user:1",
    "tools": [
        {"name": "pay", "arguments": {}, "result": "20", "final": True, "agent": "helper", "state": {"a": 1}},
        {"name": "pay", "result": {"a": "1"}, "status": "failed"},
        {"name": "pay", "arguments": {"a": 1.0}},
    ],
    "expect": {"contains": [" a\nb "], "no_calls": ["pay"], "output": {"a": True}, "functions": ["gone"]},
}


@pytest.fixture
def console(db):
    return client_for(make_curator())


def save(console, case, **changes):
    address = url("evals_case_change", case.pk)
    response = console.post(address, form_of(console.get(address)) | changes)
    case.refresh_from_db()
    return response


def actions():
    return list(AuditRecord.objects.order_by("pk").values_list("action", flat=True))


def test_one_click_on_a_run_or_in_a_transcript_makes_a_case(console, user):
    first = talk(user, call("look_up", query="a"), "One")
    second = talk(user, "Two", thread_id=first.thread_id)
    buttons = [url("evals_case_from_run", run.pk) for run in (first, second)]
    assert [console.get(url("thread_change", first.thread_id)).text.count(each) for each in buttons] == [1, 1]
    assert buttons[0] in console.get(url("run_change", first.pk)).text
    assert console.get(buttons[0]).status_code == 405
    page = console.post(buttons[0], follow=True)
    assert form_of(page)["calls-0-name"] == ["look_up"]
    assert (Case.objects.get().run_id, actions()) == (first.pk, ["case_saved"])


def test_saving_without_a_change_changes_nothing(console):
    history = [{"role": "user", "text": str(number)} for number in range(500)] + ODD["history"]
    tools = [{"name": "big", "result": "x" * 3_000_000}, *ODD["tools"]]
    case = make_case(**ODD | {"history": history, "tools": tools})
    before = case.spec
    assert save(console, case).status_code == 302
    assert case.spec == before
    assert "<b>" not in console.get(url("evals_case_change", case.pk)).text


def test_every_part_can_be_edited(console):
    case = make_case(**ODD)
    changes = {
        "contains": "a\r\n\r\n b",
        "judge": "Is polite",
        "output": "",
        "functions": [],
        "state": "n: 20",
        "calls-1-name": "look_up",
        "calls-1-arguments": 'query: red shoes\r\nzip: "20"',
        "tools-0-kind": "json",
        "tools-1-DELETE": "on",
        "tools-2-arguments": "",
        "tools-3-name": "look_up",
        "tools-3-kind": "values",
        "tools-3-result": "found: true",
        "history-0-text": "Hey",
        "history-2-role": "assistant",
        "history-2-text": "Yes",
    }
    assert save(console, case, **changes).status_code == 302
    assert case.spec.dump() == ODD | {
        "name": "sample",
        "history": [{"role": "user", "text": "Hey"}, ODD["history"][1], {"role": "assistant", "text": "Yes"}],
        "state": {"n": 20},
        "tools": [ODD["tools"][0] | {"result": 20}, {"name": "pay"}, {"name": "look_up", "result": {"found": True}}],
        "expect": {
            "calls": [{"name": "look_up", "arguments": {"query": "red shoes", "zip": "20"}}],
            "no_calls": ["pay"],
            "contains": ["a", "b"],
            "judge": "Is polite",
        },
    }
    assert actions() == ["case_changed"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompt": " "}, "required"),
        ({"name": "taken"}, "already has a case"),
        ({"state": "a: 1\nno colon"}, "Line 2"),
        ({"state": "a: " + "[" * 50 + "]" * 50}, "levels deep"),
        ({"calls-1-arguments": "a: 1"}, "required"),
        ({"tools-2-result": "[1"}, "not valid JSON"),
        ({"functions": "os.system"}, "valid choice"),
        ({"subject": "auth.user:2"}, "may not use the subject"),
        ({"tools-INITIAL_FORMS": "1"}, "correct the errors"),
    ],
    ids=range(9),
)
def test_a_mistake_is_named_and_nothing_is_saved(console, changes, message):
    case, _ = make_case(**ODD), make_case("taken")
    before = case.spec
    assert message in save(console, case, **changes).text
    assert case.spec == before


@settings(max_examples=200, deadline=None)
@given(st.dictionaries(st.text(), st.text() | st.sampled_from(["20", "true", "NaN", "[", 1, 1.5, None, [""], {}])))
def test_named_values_read_back_as_they_were(values):
    assert value_text.read(value_text.show(values)) == values


def test_a_case_can_be_written_from_nothing_and_deleted(console):
    form = form_of(console.get(url("evals_case_add"))) | {"agent": AGENT, "name": "Secret", "prompt": "Hi"}
    page = console.post(url("evals_case_add"), form | {"_continue": ""}, follow=True)
    assert "any answer passes" in page.text
    assert "Nothing yet" in console.get(url("evals_case_changelist"), {"q": "secret"}).text
    console.post(url("evals_case_delete", Case.objects.get().pk), {"post": "yes"})
    assert (Case.objects.count(), LogEntry.objects.count(), actions()) == (0, 0, ["case_saved", "case_deleted"])


def test_an_open_form_cannot_bring_back_removed_text(console, user):
    case = case_from_run(talk(user, "Hi", said="hunter2"))
    form = form_of(console.get(address := url("evals_case_change", case.pk)))
    text_removal.remove_text(make_curator(), case.thread_id, "hunter2")
    page = console.post(address, form, follow=True)
    assert "in the meantime" in page.text
    assert "hunter2" not in page.text + str(list(Case.objects.values()))


def statuses(client, case):
    pages = {
        "list": client.get(url("evals_case_changelist")),
        "show": client.get(url("evals_case_change", case.pk)),
        "change": client.post(url("evals_case_change", case.pk)),
        "add": client.get(url("evals_case_add")),
        "import": client.get(url("evals_case_import")),
        "export": client.get(url("evals_case_export")),
        "delete": client.get(url("evals_case_delete", case.pk)),
        "save": client.post(url("evals_case_from_run", case.run_id)),
    }
    return {name for name, response in pages.items() if response.status_code in (403, 404)}


def test_each_page_needs_its_permission(db, user):
    case = case_from_run(talk(user, "Hi"))
    for without, refused in [
        (READ, "list show change add import export delete save"),
        ("agentenkit_evals.add_case", "add import save"),
        ("agentenkit_evals.change_case", "change"),
        ("agentenkit_evals.delete_case", "delete"),
    ]:
        client = client_for(make_curator(without=[without]))
        assert statuses(client, case) == set(refused.split())
        assert ("Save as a case" in client.get(url("run_change", case.run_id)).text) != ("save" in refused)


def test_a_tenant_s_operator_has_only_that_tenant_s_cases(db, user, configure):
    runs = {scope: talk(user, "Hi", said=f"said-{scope}") for scope in ("ours", "theirs")}
    for scope, run in runs.items():
        Thread.objects.filter(pk=run.thread_id).update(scope=scope)
        make_case(f"written-{scope}", scope=scope)
    ours, theirs = map(case_from_run, runs.values())
    make_case("written-for-all")
    configure(POLICY=TENANTS)
    console = client_for(make_curator(last_name="ours"))
    assert statuses(console, ours) == set()
    assert statuses(console, theirs) == {"show", "change", "save"}
    console.post(url("evals_case_delete", theirs.pk), {"post": "yes"})
    assert Case.objects.count() == 5
    for page in (console.get(url("evals_case_changelist")), console.get(url("evals_case_export"))):
        assert [each in page.text for each in ("said-ours", "written-ours", "theirs", "for-all")] == [1, 1, 0, 0]
    form = form_of(console.get(url("evals_case_add"))) | {"agent": AGENT, "name": "New", "prompt": "Hi"}
    assert [console.post(url("evals_case_add"), form | {"scope": each}).status_code for each in runs] == [302, 200]
    # An agent that has never run for this tenant may be another's.
    assert console.post(url("evals_case_add"), form | {"scope": "ours", "agent": "plain"}).status_code == 200
    with pytest.raises(Refused, match="no agent"):
        editing.import_cases(b'{"name": "a", "prompt": "b"}', "plain", "ours", operator=make_curator(last_name="ours"))


def test_a_misspelt_tool_is_pointed_out(console):
    case = make_case(expect={"no_calls": ["Look_up", "pay", "find_records", "inqiure"]})
    page = console.get(url("evals_case_change", case.pk)).text
    assert re.findall("named “(.*?)” is known. Did you mean “(.*?)”", page) == [
        ("Look_up", "look_up"),
        ("inqiure", "inquire"),
    ]


def test_a_bad_answer_is_not_expected_again_and_its_comment_is_shown(console, user):
    good, bad = (talk(user, call("look_up", query="1234"), "It is 1234") for _ in range(2))
    rate(user, bad.thread_id, bad.messages.latest("seq").pk, "down", "Wrong number")
    assert [case_from_run(run).spec.expect.contains for run in (good, bad)] == [["1234"], []]
    assert "Wrong number" in console.get(url("evals_case_change", case_from_run(bad).pk)).text

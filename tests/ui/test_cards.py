"""Cards as a browser without JavaScript uses them."""

import re
from html.parser import HTMLParser

import pytest
from django.forms import PasswordInput
from django.utils import translation
from django.utils.html import strip_tags

from agentenkit import testing
from agentenkit.definitions.schemas import Schema
from agentenkit.models import AuditRecord
from agentenkit.testing import ScriptedModel
from agentenkit.ui.arguments import rows_of
from agentenkit.ui.arguments_form import ArgumentsForm
from tests.agents.cards import APPROVE, Address, Clerk, ship
from tests.support.cards import SCRIPTED, waiting
from tests.support.users import client_for, make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db


class Forms(HTMLParser):
    """What a browser would send for each of a page's forms."""

    def __init__(self, html):
        super().__init__()
        self.found, self.open = [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form":
            self.found.append({})
        elif tag in ("select", "textarea"):
            self.open = given["name"]
        elif tag == "option" and ("selected" in given or self.open not in self.found[-1]):
            self.found[-1][self.open] = given["value"]
        elif tag == "input" and "name" in given and given.get("type") not in ("radio", "checkbox"):
            self.found[-1][given["name"]] = given.get("value", "")

    def handle_data(self, text):
        if self.open and self.lasttag == "textarea":
            self.found[-1][self.open] = re.sub("\r\n?|\n", "\r\n", text.removeprefix("\n"))

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self.open = None


def form_in(html, decision="submit"):
    return next(form for form in Forms(html).found if form.get("decision") == decision)


def page(user, call):
    return client_for(user).get("/chat/", {"thread": call.thread_id}).text


def submit(user, call, decision="submit", /, *, headers=None, **typed):
    prefix = "" if decision != "submit" else "answer-" if call.reason == "question" else "argument-"
    form = form_in(page(user, call), decision) | {prefix + name: text for name, text in typed.items()}
    response = client_for(user).post("/chat/respond/", form, headers=headers)
    call.refresh_from_db()
    return response


def finish(call):
    with ScriptedModel("Done"):
        testing.finish(call.run)


@pytest.mark.parametrize(
    "arguments",
    [
        {"count": 1, "price": 5},
        {"count": "2", "price": "5.10", "weight": 2, "gift": True, "speed": "fast", "floor": 2, "day": "2030-01-02"},
        {"count": 1, "price": 1e-7, "note": "\n a\r\nb\rc\u202e </textarea> ", "boxes": [{"width": 1}], "day": None},
    ],
)
def test_an_untouched_editor_changes_nothing(user, arguments):
    call = waiting(user, "ship", **arguments)
    assert submit(user, call).status_code == 303
    assert (call.status, call.edited_arguments) == ("ready", None)
    assert not AuditRecord.objects.filter(action="edited").exists()


def test_each_kind_of_field_gives_its_json_type(user):
    call = waiting(user, "ship", count=1, price=5)
    typed = {"count": "3", "price": "0.10", "weight": "2.5", "gift": "true", "speed": '"fast"', "floor": "2"}
    submit(user, call, **typed, day="2030-01-02", note="a\r\nb", boxes='[{"width": 4}]')
    assert call.status == "ready"
    assert call.arguments == {
        "count": 3,
        "price": "0.10",
        "weight": 2.5,
        "gift": True,
        "speed": "fast",
        "floor": 2,
        "day": "2030-01-02",
        "note": "a\nb",
        "boxes": [{"width": 4}],
    }


def test_an_emptied_field_is_null_or_empty_text_or_the_default(user):
    call = waiting(user, "ship", count=1, price=5, weight=9, day="2030-01-02", note="a")
    submit(user, call, weight="", day="", note="")
    assert call.arguments == {"count": 1, "price": 5, "day": None, "note": ""}


@pytest.mark.parametrize("headers", [None, SCRIPTED])
@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("count", "0", "greater than 0"),
        ("count", "", "required"),
        ("price", "NaN", "Enter a number"),
        ("boxes", "[{", "not valid JSON"),
        ("boxes", "[{}]", "Field required"),
    ],
)
def test_an_invalid_edit_shows_its_error_by_the_field_and_keeps_what_was_typed(user, headers, name, text, error):
    call = waiting(user, "ship", count=1, price=5)
    response = submit(user, call, headers=headers, note="Half <typed>", **{name: text})
    assert (response.status_code, call.status, call.edited_arguments) == (400, "waiting", None)
    assert re.search(f'argument-{name}_error"[^>]*>[^<]*{error}', response.text)
    kept = form_in(f"<form>{response.text}")
    assert (kept[f"argument-{name}"], kept["argument-note"]) == (text, "Half <typed>")


def test_a_mended_form_leads_back_to_the_page_of_the_card_and_never_to_another_site(user):
    call, chat = waiting(user, "ship", count=1, price=5), "http://testserver/chat/?thread=1"
    form = form_in(submit(user, call, count="0", headers={"Referer": chat}).text) | {"argument-count": "2"}
    assert client_for(user).post("/chat/respond/", form).url == chat
    form = form_in(page(user, waiting(user, amount=5)), "approve") | {"back": "https://example.com/"}
    assert client_for(user).post("/chat/respond/", form).url == "/chat/"


def test_an_edit_that_needs_somebody_else_says_so_and_outdates_the_old_card(user):
    call, manager = waiting(user, amount=5), make_user(APPROVE, first_name="Sample", last_name="<Manager>")
    old = form_in(page(user, call), "approve")
    assert "they need someone else" in submit(user, call, amount="50000").text
    assert (call.status, call.permission) == ("waiting", APPROVE)
    assert "edited arguments need someone else" in page(user, call)
    assert 'value="approve"' not in page(user, call)
    for decision in ("approve", "submit"):
        assert client_for(manager).post("/chat/respond/", old | {"decision": decision}).status_code == 409
    call.respond(manager)
    assert "Approved by Sample &lt;Manager&gt;." in page(user, call)


def test_a_rejection_shows_who_said_no_and_why_but_no_user_name(user):
    call, manager = waiting(user), make_user(APPROVE)
    call.respond(manager, approved=False, reason="Too <much>")
    html = page(user, call)
    assert re.search(r"Rejected by someone else\.\s*<q[^>]*>Too &lt;much&gt;", html)
    assert manager.username not in html


def test_a_form_with_no_decision_decides_nothing(user):
    call = waiting(user, amount=5)
    assert client_for(user).post("/chat/respond/", {"call": call.pk}).status_code == 400
    assert testing.pending(call.run)


def test_the_card_shows_defaults_long_values_whole_and_unseen_characters(user):
    note = "x" * 30_000 + "<i>end\u202e\u200b\u3164\U000e0041"
    call = waiting(user, "ship", count=1, price=5, note=note, boxes=[{"width": 1}])
    shown = strip_tags(re.search('<dl class="ak-pairs ak-arguments">.*?</dl>', page(user, call), re.DOTALL)[0])
    assert "x" * 30_000 + "&lt;i&gt;endU+202E U+200B U+3164 U+E0041" in shown
    assert "Weight1.5defaultGiftNodefaultSpeedslowdefaultFloornone by default" in shown
    assert "&quot;fragile&quot;: false" in shown
    assert f'datetime="{call.expires_at.isoformat()}"' in page(user, call)


def test_a_card_whose_tool_cannot_be_looked_up_says_so_and_can_be_rejected(user, monkeypatch):
    call = waiting(user, amount=5)
    monkeypatch.setattr(Clerk, "get_tools", lambda self, ctx: 1 / 0)
    assert "cannot be looked up" in page(user, call)
    submit(user, call, "reject", reason="No")
    assert (call.status, call.result["reason"]) == ("denied", "No")


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a"}}},
        {"properties": {"a b": {"$ref": "#/no~where"}, "errors": True}, "required": 3},
        {"properties": {"a b": {"type": ["array", "null"], "items": [{}]}, "errors": {"anyOf": [1, {"enum": 2}]}}},
    ],
)
def test_any_schema_gives_a_card_and_an_editor(schema):
    arguments = {"a b": [1], "errors": "2"}
    assert len(rows_of(arguments, Schema.of(schema))) == 2
    typed = {field.html_name: field.initial for field in ArgumentsForm(Schema.of(schema), arguments)}
    form = ArgumentsForm(Schema.of(schema), arguments, typed | {"argument-errors": '"3"'})
    assert form.is_valid()
    assert form.edited == {"a b": [1], "errors": "3"}


def test_defaults_cannot_blow_a_card_up():
    item = {"properties": {f"p{number}": {"default": 0} for number in range(2000)}}
    shown, more = rows_of({"items": [{}] * 10_000}, Schema.of({"properties": {"items": {"items": item}}}))
    assert (len(shown.value) < 2_000_000, more.note) == (True, "There are more defaults than can be shown.")


def test_a_question_whose_form_is_broken_can_be_declined(user, monkeypatch):
    call = waiting(user, "inquire", kind="form")
    monkeypatch.setattr(Address, "__init__", lambda self: None)
    assert "form cannot be shown" in page(user, call)
    submit(user, call, "reject")
    assert call.status == "denied"


@pytest.mark.parametrize(("decision", "times"), [("approve", 2), ("reject", 1)])
def test_an_interrupted_call_is_repeated_or_not(user, decision, times):
    call = waiting(user, "wire", key="k")
    assert re.search("may happen twice.*Run it again.*Do not run it again", page(user, call), re.DOTALL)
    submit(user, call, decision)
    finish(call)
    assert Effect.objects.filter(name="wire").count() == times


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "result"),
    [
        ("text", {"answer": " "}, {"answer": "a\r\nb"}, "a\nb"),
        ("choice", {"answer": "Green"}, {"answer": "Blue"}, "Blue"),
        (
            "form",
            {"street": "Sample Street 1", "floor": "-1"},
            {"street": "Sample Street 1", "decision": "ring", "days": ["mon", "tue"]},
            {"street": "Sample Street 1", "floor": 2, "decision": "ring", "seen": False, "days": ["mon", "tue"]},
        ),
    ],
)
def test_a_question_is_validated_on_the_server_and_its_answer_is_the_result(user, kind, wrong, right, result):
    call = waiting(user, "inquire", kind=kind)
    assert "What &lt;b&gt;now&lt;/b&gt;?" in page(user, call)
    response = submit(user, call, **wrong)
    assert (response.status_code, call.status) == (400, "waiting")
    assert 'aria-invalid="true"' in response.text
    submit(user, call, **right)
    assert (call.status, call.result) == ("done", result)


def test_an_answer_past_the_limit_is_refused_in_the_form_and_not_lost(user):
    call = waiting(user, "inquire", kind="text")
    response = submit(user, call, answer="x" * 70_000)
    assert "larger than the limit" in response.text
    assert form_in(response.text)["answer-answer"] == "x" * 70_000


@pytest.mark.parametrize(
    ("language", "typed", "stored"),
    [
        ("de", {"price": "100,50", "weight": "2,5"}, {"price": "100.50", "weight": 2.5}),
        ("de", {"price": "100.50"}, {"price": "100.50"}),
        ("de", {"price": "1.000"}, None),
        ("de", {"count": "1.000"}, None),
        ("de", {"price": "1.000,50"}, None),
        ("en", {"price": "100,50"}, None),
    ],
)
def test_the_editor_reads_numbers_in_the_persons_language_and_guesses_none(language, typed, stored):
    arguments, data = {"count": 1, "price": "5.100"}, {f"argument-{name}": text for name, text in typed.items()}
    with translation.override(language):
        form = ArgumentsForm(Schema.of(ship.schema), arguments, data)
        assert form.fields["argument-price"].initial == {"de": "5,100", "en": "5.100"}[language]
        assert (form.edited if form.is_valid() else None) == (stored and arguments | stored)


def shown(user, call):
    return " ".join(strip_tags(page(user, call).replace("<dd", " <dd")).split())


def test_an_answered_question_shows_the_question_and_the_answer(user, monkeypatch):
    text, form = waiting(user, "inquire", kind="text"), waiting(user, "inquire", kind="form")
    text.respond(user, payload="<i>Blue</i>")
    assert "What &lt;b&gt;now&lt;/b&gt;? &lt;i&gt;Blue&lt;/i&gt; You answered." in shown(user, text)

    form.respond(user, payload={"street": "Secret", "floor": 0, "decision": "leave", "days": ["mon", "tue"]})
    monkeypatch.setattr(Address.base_fields["street"], "widget", PasswordInput())
    assert "Street ••••Floor 0Decision Leave itSeen NoDays Monday, Tuesday" in shown(user, form)
    assert "Secret" not in page(user, form)


def test_a_card_says_that_an_approved_call_has_not_run_and_hides_the_models_note_of_a_rejection(user):
    approved, rejected = waiting(user, amount=5), waiting(user, amount=5)
    approved.respond(user), rejected.respond(user, approved=False)
    assert "Repay Not run yet" in shown(user, approved)
    assert rejected.result["message"] not in page(user, rejected)

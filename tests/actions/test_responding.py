"""An approval holds for the arguments that its giver saw."""

import pytest
from django import forms
from django.contrib.auth.models import Permission

from agentenkit import Ask, Refused, actions, testing, tool
from agentenkit.api import answer_schema
from agentenkit.errors import OutcomeUnknown
from agentenkit.testing import ScriptedModel
from tests.api.clients import Api
from tests.support.cards import waiting
from tests.support.engine import agent_with
from tests.support.users import make_user

pytestmark = pytest.mark.django_db
CLERK, MANAGER = "testapp.request_refund", "testapp.approve_refund"


@tool(approval=lambda ctx, amount: True if amount < 10 else CLERK if amount < 100 else MANAGER)
def pay(amount: int):
    raise OutcomeUnknown


def card_for(user, amount):
    return waiting(user, "pay", agent=agent_with(pay), amount=amount)


def approve(user, card, **fields):
    about = {"threadId": str(card.thread_id), "toolCallId": str(card.pk), "approved": True}
    return Api(user).post("respond", **about | fields)


@pytest.mark.parametrize("naming", ["version", "arguments", "a rejection"])
@pytest.mark.parametrize("saw_it_as", ["approver", "reader"])
def test_whoever_may_have_seen_other_arguments_must_say_which_they_approve(user, configure, saw_it_as, naming):
    manager = make_user(MANAGER, CLERK) if saw_it_as == "approver" else make_user(MANAGER)
    if saw_it_as == "reader":
        configure(POLICY="tests.api.test_identity.EveryoneReads")
    card = card_for(user, 50)
    card.respond(make_user(CLERK), arguments={"amount": 50_000})

    refused = approve(manager, card)
    assert (refused.status_code, "“version”" in refused.json()["error"]) == (409, True)
    fields = {"version": card.seq, "arguments": card.arguments}
    named = {naming: fields[naming]} if naming in fields else {"approved": False}
    assert approve(manager, card, **named).json() == {"delivered": True}


def test_an_approver_who_was_asked_only_after_the_edit_needs_no_version(user):
    card = card_for(user, 5)
    card.respond(user, arguments={"amount": 50_000})
    assert approve(make_user(MANAGER), card).json() == {"delivered": True}


def test_a_late_approval_does_not_repeat_a_call_that_someone_else_edited(user):
    card, editor = card_for(user, 500), make_user(MANAGER)
    with ScriptedModel():
        assert testing.pending(testing.approve(card.run, editor, arguments={"amount": 900})).reason == "interrupted"
    assert [approve(each, card).status_code for each in (make_user(MANAGER), editor)] == [409, 409]
    assert approve(editor, card, version=testing.pending(card.run).seq).status_code == 200


@pytest.mark.parametrize(("given", "is_edit"), [([True], True), ([1.0], False)])
def test_true_is_not_taken_for_one(user, given, is_edit):
    @tool(approval=True)
    def store(values: list): ...

    card = waiting(user, "store", agent=agent_with(store), values=[1])
    card.respond(user, arguments={"values": given})
    assert (card.edited_arguments is not None) == is_edit


def test_an_answer_to_a_card_that_has_changed_is_refused(user):
    card = card_for(user, 5)
    actions.respond(user, card.pk, approved=True, arguments={"amount": 500})
    with pytest.raises(Refused, match="changed in the meantime"):
        card.respond(make_user(MANAGER))


class Counted(forms.ModelChoiceField):
    labels = 0

    def label_from_instance(self, row):
        Counted.labels += 1
        return row.codename


class Pick(forms.Form):
    row = Counted(Permission.objects.all())


def test_a_questions_schema_does_not_read_a_whole_table(user, monkeypatch):
    monkeypatch.setattr(answer_schema, "MAX_CHOICES", 3)
    card = waiting(user, "ask", agent=agent_with(tool(lambda: Ask("Which?", form=Pick), name="ask")))
    assert answer_schema.answer_schema(card)["properties"]["row"] == {"title": "Row", "type": "string"}
    assert Counted.labels == 4

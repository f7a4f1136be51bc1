"""Removing text and erasing a user reach an agent's state, and leave it valid."""

import pytest
from pydantic import BaseModel, Field, field_validator

from agentenkit import RunContext, tool
from agentenkit.actions import data, moderation
from agentenkit.models import Run, Thread
from agentenkit.testing import ScriptedModel, call
from tests.actions.test_text_removal import CARD, Wallet, remove, say
from tests.support.console import make_operator, places_of, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db


@tool(idempotent=True)
def store(ctx: RunContext, card: str):
    ctx.state = Wallet(notes=[*ctx.state.notes, card], number=int(card), checked=card, kept="kept")


@tool(idempotent=True)
def clear(ctx: RunContext):
    ctx.state = Wallet()


@pytest.fixture
def cashier():
    return agent_with(store, clear, state_model=Wallet)


def test_the_state_stays_valid(user, cashier):
    run = say(cashier, user, "Keep", call("store", card=CARD), "Ok")
    remove(run, CARD)
    assert Thread.objects.get().state == {"notes": ["[removed]"], "number": 0, "checked": "0", "kept": "kept"}
    assert say(cashier, user, "More", "Ok", thread_id=run.thread_id).status == "COMPLETED"


class Account(BaseModel):
    card: str = Field(pattern=r"^\d{16}$")
    number: int = Field(gt=0)
    holder: str = "Ann"

    @field_validator("holder")
    @classmethod
    def is_known(cls, holder):
        assert holder in ("Ann", "Bea")
        return holder


def test_a_required_field_that_cannot_hold_the_placeholder_is_masked(user):
    agent = agent_with(state_model=Account)
    with ScriptedModel("Ok"):
        run = agent.run("Hi", user=user, state={"card": CARD, "number": int(CARD)})
    remove(run, CARD)
    assert Thread.objects.get().state == {"card": "0" * 16, "number": 1, "holder": "Ann"}
    assert say(agent, user, "More", "Ok", thread_id=run.thread_id).status == "COMPLETED"


def test_a_removal_that_would_leave_the_state_invalid_is_refused(user):
    class Strict(Account):
        holder: str

    agent = agent_with(state_model=Strict)
    with ScriptedModel("Ok"):
        run = agent.run("I am Bea", user=user, state={"card": CARD, "number": 1, "holder": "Bea"})
    before = places_of("Bea")
    response = client_for(make_operator()).post(url("thread_remove_text", run.thread_id), {"text": "Bea", "remove": ""})
    assert ("You can delete the thread" in response.text, places_of("Bea")) == (True, before)
    assert say(agent, user, "More", "Ok", thread_id=run.thread_id).status == "COMPLETED"


@pytest.mark.parametrize("superseded", [False, True])
def test_a_number_that_left_the_state_goes_from_the_runs_copies(user, cashier, superseded):
    first = say(cashier, user, "Keep", call("store", card=CARD), "Ok")
    second = say(cashier, user, "Forget", call("clear"), "Ok", thread_id=first.thread_id)
    message = first.messages.get(role="user")
    if superseded:
        say(
            cashier, user, "Other", call("store", card="7"), "Ok", thread_id=first.thread_id, edit_message_id=message.pk
        )
    assert places_of(CARD) & {"Thread.state", "Run.state"} == {"Run.state"}

    console, address = client_for(make_operator()), url("thread_redact", first.thread_id, message.pk)
    assert CARD in console.get(address).text
    console.post(address, {"restore_state": "on"})
    if not superseded:
        edited = second.messages.get(role="user").pk
        say(cashier, user, "Again", "Ok", thread_id=first.thread_id, edit_message_id=edited)
    assert not places_of(CARD) & {"Thread.state", "Run.state"}
    assert Thread.objects.get().state["number"] == (7 if superseded else 0)


def test_restoring_the_state_empties_the_states_of_later_subagents(user, cashier):
    agent = agent_with(cashier, state_model=Wallet)
    first = say(agent, user, "Hi", "Ok")
    say(
        agent,
        user,
        "Go",
        call(cashier.name, task="Keep"),
        call("store", card=CARD),
        "Ok",
        "Ok",
        thread_id=first.thread_id,
    )
    assert "Run.state" in places_of(CARD)
    moderation.redact(make_operator(), first.thread_id, first.messages.get(role="user").pk, restore_state=True)
    assert "Run.state" not in places_of(CARD)


def test_erasure_takes_a_user_s_part_out_of_another_s_state_and_keeps_the_rest(user, cashier):
    owner = make_user()
    thread = say(cashier, owner, "Keep", call("store", card="1"), "Ok").thread
    with ScriptedModel(call("store", card=CARD), "Ok"):
        cashier.run("Mine", user=user, thread=thread)
    say(cashier, owner, "Keep", call("store", card="2"), "Theirs", thread_id=thread.pk)

    data.erase_user(user)
    assert places_of(CARD) == set()
    assert Thread.objects.get().state == {"notes": ["1", "2"], "number": 2, "checked": "2", "kept": "kept"}
    assert list(Run.objects.order_by("seq").values_list("text", flat=True)) == ["Ok", "", "Theirs"]

"""What the inbox says of a call that no longer waits, and an Approve that carries its editor."""

import re
import uuid

import pytest
from django.utils.html import strip_tags

from agentenkit.models import ToolCall
from agentenkit.transitions import calls
from agentenkit.transitions.change import lock_thread
from agentenkit.ui import inbox
from tests.agents.cards import APPROVE
from tests.support.cards import SCRIPTED, waiting
from tests.support.users import client_for, make_user
from tests.ui.test_cards import finish, form_in, page
from tests.ui.test_inbox import INBOX, LIVE, copies, listed

pytestmark = pytest.mark.django_db


@pytest.fixture
def manager():
    return make_user(APPROVE)


def poll(user, *shown):
    return client_for(user).get(LIVE, {"shown": ".".join(call.pk.hex for call in shown)}, headers=SCRIPTED).text


def told(user, call):
    return " ".join(strip_tags(poll(user, call)).split())


def test_an_approver_is_told_what_they_decided_for_whom_and_then_how_it_ended(user, manager):
    call = waiting(user)
    call.respond(manager)
    assert f"Amount500 You approved Repay for {user.username}. It has not run yet." in told(manager, call)
    finish(call)
    assert "It ran." in told(manager, call)
    assert "repaid" not in poll(manager, call)


@pytest.mark.parametrize(("status", "ending"), [("failed", "It failed."), ("unknown", "Nobody knows")])
def test_an_outcome_has_no_result_or_error(user, manager, status, ending):
    call = waiting(user)
    call.respond(manager)
    ToolCall.objects.update(status=status, result={"error": "Secret"}, display="Secret", progress="Secret")
    assert ending in told(manager, call)
    assert "Secret" not in poll(manager, call)


def test_another_approver_learns_no_reason_answer_or_name(user, manager):
    other = make_user(APPROVE)
    rejected, asked = waiting(user), waiting(user, "inquire", kind="text", to=APPROVE)
    rejected.respond(other, approved=False, reason="Secret")
    asked.respond(other, payload="Secret")
    html = poll(manager, rejected, asked)
    assert re.search("Someone else rejected Repay.*Someone else answered Inquire", html, re.DOTALL)
    # A question's card shows no arguments either.
    assert not re.search(f"Secret|{other.username}|Kind", html)


def test_a_call_that_was_never_for_the_user_looks_like_one_that_does_not_exist(user, manager, configure):
    configure(POLICY="tests.support.cards.ByDomain")
    own, decided, still_waiting = waiting(user, amount=5), waiting(user), waiting(user)
    own.respond(user), decided.respond(manager)
    stranger, nothing = make_user(APPROVE, email="a@example.org"), ToolCall(pk=uuid.uuid4())
    assert {told(stranger, call) for call in (own, decided, still_waiting)} == {told(stranger, nothing)}
    assert told(manager, own).startswith("This no longer waits for you.")


def test_an_approved_call_that_waits_again_says_so_or_is_a_card_again(user, manager):
    call = waiting(user)
    call.respond(manager)
    with lock_thread(call.thread_id) as change:
        calls.wait(change, call, ToolCall.Reason.APPROVAL, call.approval_timeout, permission="testapp.request_refund")
    assert f"You approved Repay for {user.username}. It has not run: it needs someone else" in told(manager, call)
    assert "Amount" not in told(manager, call)
    ToolCall.objects.update(permission=APPROVE)
    assert "Waiting for your approval" in told(manager, call)


def test_calls_keep_their_places_until_the_oldest_outcomes_go(user, manager, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_SHOWN", 3)
    oldest = waiting(user)
    first, second, third = copies(waiting(user), 3)
    ToolCall.objects.exclude(pk__in=[oldest.pk, first.pk]).update(status="cancelled")
    assert listed(poll(manager, first, second, third)) == [str(call.pk) for call in (first, third, oldest)]


def test_an_invalid_form_in_the_inbox_still_leads_to_the_outcome(user, manager):
    call, client = waiting(user), client_for(manager)
    again = client.post("/chat/respond/", form_in(client.get(INBOX).text) | {"argument-amount": "x"})
    done = client.post("/chat/respond/", form_in(again.text) | {"argument-amount": "400"}, follow=True)
    assert (listed(done.text), "You approved" in done.text) == ([str(call.pk)], True)


@pytest.mark.parametrize(("typed", "status"), [("1", "ready"), (" 1", "ready"), ("2", "waiting"), ("x", "waiting")])
def test_a_plain_approve_goes_through_only_if_the_editor_is_unchanged(user, typed, status):
    call = waiting(user, "ship", count=1, price=5)
    form = form_in(page(user, call)) | {"unedited": "1", "argument-count": typed}
    response = client_for(user).post("/chat/respond/", form)
    call.refresh_from_db()
    assert (call.status, call.edited_arguments) == (status, None)
    assert ("You changed the arguments" in response.text) == (status == "waiting")


def test_an_approver_sees_the_question_and_their_own_answer(user, manager):
    call = waiting(user, "inquire", kind="text", to=APPROVE)
    call.respond(manager, payload="Blue")
    assert "What &lt;b&gt;now&lt;/b&gt;? Blue You answered" in told(manager, call)

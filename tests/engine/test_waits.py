"""Approvals, questions and events."""

import json
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal

import pytest
from django import forms

from agentenkit import Ask, Network, Policy, Refused, RunContext, Wait, access, actions, feed, send_event, testing, tool
from agentenkit.actions import responding
from agentenkit.models import AuditRecord, Run, ToolCall
from agentenkit.testing import ScriptedModel, call
from agentenkit.worker import sweeper
from tests.support import models as mock
from tests.support.engine import agent_with, in_thread, results
from tests.support.users import make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db
APPROVE = "testapp.approve_refund"


def refund_tool(approval, **options):
    @tool(atomic=True, approval=approval, **options)
    def refund(ctx: RunContext, amount: Decimal) -> str:
        Effect.objects.create(name="refund", key=str(amount), value=str(ctx.approved_by and ctx.approved_by.pk))
        return f"Refunded {amount}"

    return refund


def by_amount(ctx, amount):
    return True if amount < 100 else APPROVE


def refunds():
    return list(Effect.objects.filter(name="refund").order_by("pk").values_list("key", flat=True))


def reason_of(action, *args, **kwargs):
    with pytest.raises(Refused) as refused:
        action(*args, **kwargs)
    return refused.value.reason


def test_a_call_runs_only_once_approved_and_the_wait_holds_nothing(user):
    with ScriptedModel(call("refund", amount=5), "Done"):
        run = agent_with(refund_tool(True)).run("Refund", user=user)
        assert (run.status, run.worker, refunds()) == ("WAITING_FOR_INPUT", "", [])
        assert testing.approve(run, user).text == "Done"
    assert (refunds(), Effect.objects.get().value) == (["5"], str(user.pk))


def test_a_rejection_and_its_reason_reach_the_model(user):
    with ScriptedModel(call("refund", amount=5), "All right") as model:
        testing.reject(agent_with(refund_tool(True)).run("Refund", user=user), user, reason="Too soon")
    assert json.loads(results(model.requests[1])[0].text)["reason"] == "Too soon"
    assert refunds() == []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_plain_call_runs_at_once_and_the_run_goes_on_after_the_last_answer(user, order):
    note = tool(lambda: Effect.objects.create(name="note").name, name="note")
    with ScriptedModel([call("refund", amount=1), call("note"), call("refund", amount=2)], "Done"):
        run = agent_with(refund_tool(True), note).run("Go", user=user)
        cards = list(run.calls.filter(status="waiting").order_by("position"))
        cards[order[0]].respond(user)
        assert (testing.finish(run).status, refunds()) == ("WAITING_FOR_INPUT", [])
        cards[order[1]].respond(user)
        assert testing.finish(run).text == "Done"
    assert (refunds(), Effect.objects.filter(name="note").count()) == (["1", "2"], 1)


def test_an_edit_is_validated_runs_and_is_told_to_the_model_and_the_audit(user):
    with ScriptedModel(call("refund", amount=50), "Done") as model:
        run = agent_with(refund_tool(True)).run("Refund", user=user)
        with pytest.raises(Refused) as refused:
            testing.approve(run, user, arguments={"amount": "lots"})
        assert (list(refused.value.fields), testing.pending(run).arguments) == (["amount"], {"amount": 50})
        testing.approve(run, user, arguments={"amount": 30})
    assert refunds() == ["30"]
    assert 'changed this call\'s arguments to {"amount":30}' in results(model.requests[1])[0].text
    record = AuditRecord.objects.get(action="approved")
    assert (record.actor, record.requester) == (str(user.pk), str(user.pk))
    assert record.content == {"before": {"amount": 50}, "after": {"amount": 30}}
    with pytest.raises(TypeError, match="never changes"):
        record.save()


def test_an_edit_goes_through_the_rule_again():
    requester, manager = make_user(APPROVE), make_user(APPROVE)
    with ScriptedModel(call("refund", amount=50), "Done"):
        run = agent_with(refund_tool(by_amount)).run("Refund", user=requester)
        old = testing.pending(run)
        testing.approve(run, requester, arguments={"amount": 50_000})
        card = testing.pending(run)
        assert (card.permission, card.arguments, refunds()) == (APPROVE, {"amount": 50_000}, [])
        assert reason_of(card.respond, requester) == "forbidden"
        assert reason_of(card.respond, requester, arguments={"amount": 50}) == "forbidden"
        assert reason_of(actions.respond, manager, card.pk, approved=True, seen=old.seq) == "conflict"
        testing.approve(run, manager, arguments={"amount": 80})
    assert refunds() == ["80"]


@pytest.mark.parametrize("rule", [lambda ctx, amount: None, lambda ctx, amount: 1 / 0, lambda ctx, amount: ""])
def test_a_rule_that_raises_or_says_nothing_refuses(user, rule):
    with ScriptedModel(call("refund", amount=5), "Sorry") as model:
        agent_with(refund_tool(rule)).run("Refund", user=user)
    assert (results(model.requests[1])[0].failed, refunds()) == (True, [])


class Tenants(Policy):
    def threads(self, user):
        return super().threads(user).model.objects.filter(scope=user.last_name)

    def approvers(self, call):
        return super().approvers(call).filter(last_name=call.thread.scope)


def test_only_the_entitled_may_answer(configure):
    configure(POLICY=f"{__name__}.Tenants")
    owner, viewer = make_user(last_name="a"), make_user(last_name="a")
    manager, outsider = make_user(APPROVE, last_name="a", first_name="Sample"), make_user(APPROVE, last_name="b")
    with ScriptedModel([call("refund", amount=5), call("refund", amount=500)]):
        run = agent_with(refund_tool(by_amount)).run("Refund", user=owner, scope="a")
    small, large = run.calls.order_by("position")
    assert [reason_of(small.respond, each) for each in (viewer, manager, outsider)] == ["forbidden"] * 2 + ["not_found"]
    assert [reason_of(large.respond, each) for each in (owner, viewer, outsider)] == ["forbidden"] * 2 + ["not_found"]
    assert list(access.approvers(large)) == [manager]
    labels = [pending.label for pending in feed.snapshot(owner, run.thread_id).status.pending]
    assert labels == ["Waiting for your approval", "Waiting for Sample a"]


def test_a_background_run_has_no_permissions_and_its_cards_go_to_operators(user):
    guarded = tool(lambda: "ran", name="guarded", permission="testapp.request_refund")
    with ScriptedModel([call("guarded"), call("refund", amount=5)], "Done") as model:
        run = agent_with(guarded, refund_tool(True)).run("Nightly")
        assert reason_of(testing.approve, run, user) == "not_found"
        operator = make_user("agentenkit.moderate_thread")
        assert list(access.inbox_candidates(operator)) == [testing.pending(run)]
        testing.approve(run, operator)
    assert [result.failed for result in results(model.requests[1])] == [True, False]


def test_a_permission_is_checked_again_when_the_tool_runs():
    user = make_user("testapp.request_refund")
    with ScriptedModel(call("refund", amount=5), "Sorry") as model:
        run = agent_with(refund_tool(True, permission="testapp.request_refund")).run("Refund", user=user)
        user.user_permissions.clear()
        testing.approve(run, user)
    assert ("permission" in results(model.requests[1])[0].text, refunds()) == (True, [])


def test_an_approved_call_whose_tool_is_gone_ends_the_run_with_the_reason(user):
    agent = agent_with(refund_tool(True))
    with ScriptedModel(call("refund", amount=5)):
        run = agent.run("Refund", user=user)
        agent.tools = ()
        assert testing.approve(run, user).error == "The tool “refund” no longer exists on this site."
    assert run.calls.get().status == "cancelled"


def test_stopping_rejects_what_is_open(user):
    with ScriptedModel(call("refund", amount=5)):
        run = agent_with(refund_tool(True)).run("Refund", user=user)
    card = testing.pending(run)
    assert (run.stop(), run.status, run.stop()) == (True, "CANCELLED", False)
    assert (reason_of(card.respond, user), run.calls.get().status) == ("conflict", "cancelled")


@pytest.mark.parametrize("waits_for", [None, Ask("Well?"), Wait("parcel")], ids=["approval", "question", "event"])
def test_stop_during_a_wait_leaves_a_history_that_providers_accept(user, waits_for):
    agent = agent_with(tool(lambda: waits_for, name="pause", approval=waits_for is None))
    run = agent.run(mock.script(mock.call("pause")), user=user)
    assert (run.status, run.stop()) == ("WAITING_FOR_INPUT", True)
    assert agent.run(mock.script("Next"), user=user, thread=run.thread).text == "Next"


def test_a_sweeper_refuses_a_call_that_nobody_answered(user):
    with ScriptedModel(call("refund", amount=5), "Too late") as model:
        run = agent_with(refund_tool(True, approval_timeout=timedelta(0))).run("Refund", user=user)
        assert reason_of(testing.approve, run, user) == "conflict"
        sweeper.handle_deadlines()
        assert testing.finish(run).text == "Too late"
    assert ("counts as refused" in results(model.requests[1])[0].text, refunds()) == (True, [])


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("rival", ["approve", "reject", "stop"])
def test_of_two_answers_at_once_one_wins(user, rival):
    agent = agent_with(refund_tool(True))
    for _round in range(5):
        Effect.objects.all().delete()
        with testing.FunctionModel(lambda request: "Done" if results(request) else call("refund", amount=5)):
            run = agent.run("Refund", user=user)
            card = testing.pending(run).pk
            first = in_thread(actions.respond, user, card, approved=True)
            if rival == "stop":
                second = in_thread(Run.objects.get(pk=run.pk).stop)
            else:
                second = in_thread(actions.respond, user, card, approved=rival == "approve")
            errors = [each.exception(20) for each in (first, second)]
            testing.finish(run)
        assert all(error is None or error.reason == "conflict" for error in errors)
        if rival == "stop":
            assert (run.status, refunds()) == ("CANCELLED", [])
        else:
            assert errors.count(None) == 1
            assert len(refunds()) == (rival == "approve" or errors[0] is None)


class AddressForm(forms.Form):
    street = forms.CharField(max_length=10)
    day = forms.DateField(required=False)


@pytest.mark.parametrize(
    ("options", "wrong", "right", "result"),
    [
        ({}, "", "Blue", "Blue"),
        ({"choices": ["Red", "Blue"]}, "Green", "Red", "Red"),
        ({"form": AddressForm}, {"street": "x" * 11}, {"street": "Elm"}, '{"street":"Elm","day":null}'),
        ({"form": AddressForm}, {"street": "Elm", "day": 5}, {"street": "Oak"}, '{"street":"Oak","day":null}'),
    ],
)
def test_a_question_is_validated_and_its_answer_is_the_result(user, options, wrong, right, result):
    with ScriptedModel(call("ask"), "Thanks") as model:
        run = agent_with(tool(lambda: Ask("Which?", **options), name="ask")).run("Go", user=user)
        assert reason_of(testing.answer, run, user, wrong) == "invalid"
        assert reason_of(testing.answer, run, user, "x" * 70_000) == "too_large"
        testing.answer(run, user, right)
    assert results(model.requests[1])[0].text == result


def test_a_question_can_go_to_someone_with_a_permission():
    requester, manager = make_user(APPROVE), make_user(APPROVE)
    with ScriptedModel(call("ask"), "Thanks"):
        run = agent_with(tool(lambda: Ask("May I?", to=APPROVE), name="ask")).run("Go", user=requester)
        assert reason_of(testing.answer, run, requester, "Yes") == "forbidden"
        assert testing.answer(run, manager, "Yes").status == "COMPLETED"


waiter = tool(lambda: Wait("ticket.answered", key=7), name="waiter")


@pytest.mark.django_db(transaction=True)
def test_an_event_wakes_every_wait_early_or_late_and_the_first_data_wins():
    agent = agent_with(waiter)
    with testing.FunctionModel(lambda request: results(request)[0].text if results(request) else call("waiter")):
        waiting = [agent.run("Go"), agent.run("Go")]
        assert send_event("ticket.answered", key=8, data="other")
        assert [testing.finish(run).status for run in waiting] == ["WAITING_FOR_INPUT"] * 2
        assert (send_event("ticket.answered", key="7", data="first"), send_event("ticket.answered", key=7)) == (1, 0)
        assert [testing.finish(run).text for run in waiting] == ["first", "first"]
        assert agent.run("Late").text == "first"


def test_a_sweeper_delivers_an_event_whose_sender_died_after_its_commit():
    with ScriptedModel(call("waiter"), "Done"):
        run = agent_with(waiter).run("Go")
        # A TestCase never commits, so the event is not delivered on commit.
        send_event("ticket.answered", key=7)
        assert testing.finish(run).status == "WAITING_FOR_INPUT"
        sweeper.deliver_events()
        assert testing.finish(run).text == "Done"


def test_a_wait_that_times_out_tells_the_model():
    with ScriptedModel(call("waiter"), "No reply") as model:
        testing.time_out(agent_with(waiter).run("Go"))
    assert "Timed out" in results(model.requests[1])[0].text
    assert ToolCall.objects.get().status == "expired"


def test_an_edit_meets_the_rule_inside_the_same_around_step_as_the_model_did(user):
    limit = ContextVar("limit", default=10**9)

    @contextmanager
    def around_step(self, ctx):
        token = limit.set(100)
        yield
        limit.reset(token)

    member = agent_with(refund_tool(lambda ctx, amount: True if amount < limit.get() else APPROVE))
    inner = agent_with(base=Network, agents=[member], around_step=around_step, route=lambda self, ctx: member)
    outer = agent_with(base=Network, agents=[inner], route=lambda self, ctx: inner)
    with ScriptedModel(call("refund", amount=50)):
        run = testing.approve(outer.run("Go", user=user), user, arguments={"amount": 50_000})
    assert (testing.pending(run).permission, refunds()) == (APPROVE, [])


def test_an_instance_approves_only_the_arguments_that_it_was_read_with(user):
    with ScriptedModel(call("refund", amount=50)):
        run = agent_with(refund_tool(by_amount)).run("Refund", user=user)
        read_earlier = testing.pending(run)
        testing.approve(run, user, arguments={"amount": 50_000})
    assert (reason_of(read_earlier.respond, make_user(APPROVE)), refunds()) == ("conflict", [])


def test_not_a_number_does_not_slip_past_a_rule(user):
    @tool(approval=lambda ctx, amounts: sum(amounts) > 100)
    def pay(amounts: list[float]):
        return "paid"

    with ScriptedModel(call("pay", amounts=["NaN"]), "Sorry") as model:
        agent_with(pay).run("Go", user=user)
    assert "finite number" in results(model.requests[1])[0].text


@pytest.mark.parametrize(
    "wrong", [lambda: Ask("?", to="staff"), lambda: Ask("?", timeout=60), lambda: Wait("x", timeout=None)]
)
def test_a_wait_that_could_never_end_fails_its_call_and_not_the_run(user, wrong):
    with ScriptedModel(call("wrong"), "Sorry") as model:
        agent_with(tool(wrong, name="wrong")).run("Go", user=user)
    assert results(model.requests[1])[0].failed


def test_an_approval_that_the_expiry_overtakes_is_told_so(user, monkeypatch):
    checked = responding.answerable_call

    def then_expire(*args, **kwargs):
        call = checked(*args, **kwargs)
        testing.time_out(run)
        return call

    monkeypatch.setattr(responding, "answerable_call", then_expire)
    with ScriptedModel(call("refund", amount=5), "Too late"):
        run = agent_with(refund_tool(True)).run("Refund", user=user)
        assert (reason_of(testing.approve, run, user), run.text, refunds()) == ("conflict", "Too late", [])

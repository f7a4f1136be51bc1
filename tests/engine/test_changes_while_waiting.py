"""Code and permissions may change while a call waits. Only what a still-entitled person approved may run."""

from datetime import timedelta
from typing import Literal

import pytest
from django.contrib.auth import get_user_model
from django.utils import timezone
from pydantic import BaseModel

from agentenkit import Policy, Refused, actions, testing, tool
from agentenkit.errors import OutcomeUnknown
from agentenkit.models import AuditRecord
from agentenkit.testing import FunctionModel, ScriptedModel, call
from agentenkit.ui.cards import Card
from tests.api.clients import Api
from tests.support.console import make_operator
from tests.support.engine import agent_with, results
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db

MANAGER = "testapp.approve_refund"
ran = []


@pytest.fixture(autouse=True)
def _model():
    ran.clear()
    with FunctionModel(lambda request: "Done" if results(request) else call("ship", order=1)):
        yield


def ship(*, default=False, approval=True, **options):
    """Define the tool as one version of the host's code would."""

    def ship(order: int, express: bool = default):
        ran.append((order, express))

    return tool(ship, approval=approval, **options)


def sent(agent, user):
    return testing.finish(actions.send(user, "Go", agent=agent.name))


def change(user, **fields):
    """Change the row without sending a signal, like `QuerySet.update`."""
    get_user_model().objects.filter(pk=user.pk).update(**fields)
    user.refresh_from_db()


def shown(run):
    return {str(row.label): str(row.value) for row in Card(testing.pending(run)).rows}


@pytest.mark.parametrize("deployed", ["before the approval", "after the approval"])
def test_the_default_that_the_card_showed_is_the_one_that_runs(user, deployed):
    run = sent(agent := agent_with(ship()), user)
    if deployed == "before the approval":
        agent.tools = [ship(default=True)]
    assert shown(run) == {"Order": "1", "Express": "No"}
    testing.pending(run).respond(user)
    agent.tools = [ship(default=True)]
    assert (testing.finish(run).text, ran) == ("Done", [(1, False)])


def test_an_edit_keeps_the_default_that_the_card_showed(user):
    run = sent(agent := agent_with(ship()), user)
    agent.tools = [ship(default=True)]
    testing.approve(run, user, arguments={"order": 2})
    assert ran == [(2, False)]


def test_a_nested_default_holds_and_one_that_did_not_change_stays_unset(user):
    def release(default):
        class Item(BaseModel):
            count: int = default
            note: str | None = None

        def pack(items: list[Item]):
            ran.extend(item.model_dump(exclude_unset=True) for item in items)

        return tool(pack, approval=True)

    with ScriptedModel(call("pack", items=[{}, {"count": 5}]), "Done"):
        run = sent(agent := agent_with(release(1)), user)
        agent.tools = [release(99)]
        testing.approve(run, user)
    assert ran == [{"count": 1}, {"count": 5}]


@pytest.mark.parametrize("deployed", ["before the approval", "after the approval"])
def test_a_parameter_that_no_card_showed_is_asked_about(user, deployed):
    def old(order: int):
        ran.append(order)

    run = sent(agent := agent_with(tool(old, name="ship", approval=True)), user)
    card = testing.pending(run)
    if deployed == "before the approval":
        agent.tools = [ship(default=True)]
    card.respond(user)
    agent.tools = [ship(default=True)]
    assert (shown(testing.finish(run))["Express"], ran) == ("Yes", [])
    testing.approve(run, user)
    assert ran == [(1, True)]


@pytest.mark.parametrize("deployed", ["before the approval", "after the approval"])
def test_a_rule_that_was_tightened_holds_for_a_waiting_call(user, deployed):
    run = sent(agent := agent_with(ship()), user)
    if deployed == "before the approval":
        agent.tools = [ship(approval=MANAGER)]
    testing.pending(run).respond(user)
    agent.tools = [ship(approval=MANAGER)]
    assert (testing.pending(testing.finish(run)).permission, ran) == (MANAGER, [])
    with pytest.raises(Refused, match="someone else"):
        testing.approve(run, user)
    testing.approve(run, make_user(MANAGER))
    assert ran == [(1, False)]


@pytest.mark.parametrize(("guarantee", "reason"), [("atomic", "approval"), ("idempotent", "interrupted")])
def test_a_call_that_needed_no_approval_does_not_begin_again_once_it_needs_one(user, guarantee, reason):
    agent = agent_with(ship(approval=False, **{guarantee: True}))
    run = testing.crash(agent.enqueue("Go", user=user), at="tool_starting")
    agent.tools = [ship(approval=MANAGER, **{guarantee: True})]
    card = testing.pending(testing.resume(run))
    assert (card.reason, card.permission, ran) == (reason, MANAGER, [])


def test_a_rule_is_asked_about_the_data_as_it_is_when_the_call_runs(user):
    def once_only(ctx, **arguments):
        return MANAGER if ran else True

    with ScriptedModel([call("ship", order=1), call("ship", order=2)]):
        agent = agent_with(ship(approval=once_only, atomic=True))
        run = sent(agent, user)
        for card in run.calls.order_by("position"):
            card.respond(user)
        assert (testing.pending(testing.finish(run)).permission, ran) == (MANAGER, [(1, False)])


@pytest.mark.parametrize("loss", ["permission", "account", "deletion"])
def test_an_approval_lapses_with_its_approvers_right_to_give_it(user, loss):
    run, manager = sent(agent_with(ship(approval=MANAGER)), user), make_user(MANAGER)
    testing.pending(run).respond(manager)
    lose = {"permission": manager.user_permissions.clear, "deletion": manager.delete}
    lose.get(loss, lambda: change(manager, is_active=False))()
    assert (testing.pending(testing.finish(run)).reason, ran) == ("approval", [])


def test_an_operators_approval_of_a_users_card_holds(user):
    run = sent(agent_with(ship()), user)
    actions.respond(make_operator(), testing.pending(run).pk, approved=True, operator=True)
    assert (testing.finish(run).text, ran) == ("Done", [(1, False)])


@pytest.mark.parametrize("approval", [True, False])
@pytest.mark.parametrize("fields", [{}, {"arguments": {"order": 1}}], ids=str)
def test_an_approval_with_no_version_that_arrives_twice_runs_the_call_once(user, approval, fields):
    def ship(order: int):
        ran.append(order)
        raise OutcomeUnknown

    run, api = sent(agent_with(tool(ship, approval=approval)), user), Api(user)
    body = {"threadId": str(run.thread_id), "toolCallId": str(testing.pending(run).pk), "approved": True, **fields}
    assert api.post("respond", **body).status_code == 200
    before, card = len(ran) + 1, testing.pending(testing.finish(run))
    assert api.post("respond", **body).status_code == 409
    assert (testing.finish(run).status, len(ran)) == ("WAITING_FOR_INPUT", before)
    assert api.post("respond", **body, version=card.seq).status_code == 200


def test_a_deactivated_users_scheduled_run_does_nothing(user):
    run = agent_with(ship(approval=False)).enqueue("Go", user=user, run_at=timezone.now() + timedelta(days=1))
    change(user, is_active=False)
    assert (testing.finish(run).error_code, run.steps.count(), ran) == ("forbidden", 0, [])


@pytest.mark.parametrize("lost", [{"is_active": False}, {"is_staff": False}], ids=str)
def test_a_waiting_run_does_nothing_for_a_requester_who_lost_access(lost):
    agent, manager = agent_with(ship(approval=MANAGER), access="staff"), make_user(MANAGER)
    staff = make_user(is_staff=True)
    approved, waiting = sent(agent, staff), sent(agent, staff)
    testing.pending(approved).respond(manager)
    change(staff, **lost)
    with pytest.raises(Refused, match="may no longer"):
        testing.approve(waiting, manager)
    assert testing.finish(approved).error_code == testing.reject(waiting, manager).error_code == "forbidden"
    with pytest.raises(Refused, match="may no longer"):
        actions.retry(make_operator(), approved.thread_id, operator=True)
    assert ran == []


@pytest.mark.parametrize("same_step", [False, True])
def test_a_run_at_work_runs_no_tool_after_its_user_was_deactivated(user, same_step):
    def leave(ctx):
        change(user, is_active=False)

    def stay(ctx):
        ran.append(1)

    calls = [call("leave"), call("stay")]
    with ScriptedModel(*[calls] if same_step else calls):
        run = sent(agent_with(tool(leave, atomic=True), tool(stay, atomic=True)), user)
    assert (run.error_code, ran) == ("forbidden", [])


@pytest.mark.parametrize("started_by", ["the user", "code"])
@pytest.mark.parametrize("arguments", [None, {"order": 999}])
def test_whoever_lost_access_to_an_agent_cannot_answer_its_cards(started_by, arguments):
    agent, staff = agent_with(ship(), access="staff"), make_user(is_staff=True)
    run = agent.run("Go", user=staff) if started_by == "code" else sent(agent, staff)
    change(staff, is_staff=False)
    with pytest.raises(Refused) as refused:
        testing.approve(run, staff, arguments=arguments)
    assert (refused.value.status, testing.pending(run).arguments, ran) == (403, {"order": 1}, [])


@pytest.mark.parametrize("access", ["", "staff"])
def test_a_user_answers_the_cards_of_an_agent_that_only_code_could_start_for_them(user, access):
    testing.approve(agent_with(ship(), access=access).run("Go", user=user), user)
    assert ran == [(1, False)]


def ship_without_express(**options):
    def ship(order: int):
        ran.append(order)

    return tool(ship, **options)


def body_for(run, **more):
    return {"threadId": str(run.thread_id), "toolCallId": str(testing.pending(run).pk), "approved": True, **more}


class Companies(Policy):
    """As in the tenants recipe. A user's last name is their company."""

    def threads(self, user):
        return super().threads(user).filter(scope=user.last_name)


def moved(configure, approval):
    configure(POLICY=f"{__name__}.Companies")
    user = make_user(last_name="acme")
    run = sent(agent_with(ship(approval=approval), get_scope=lambda *args, **kwargs: "acme"), user)
    assert run.thread.scope == "acme"
    get_user_model().objects.filter(pk=user.pk).update(last_name="globex")
    assert Api(user).client.get("/api/agent/history", {"threadId": run.thread_id}).status_code == 404
    return user, run


def test_whoever_the_policy_shut_out_of_a_thread_cannot_edit_and_approve_its_card(configure):
    user, run = moved(configure, True)
    status = Api(user).post("respond", **body_for(run, arguments={"order": 999})).status_code
    testing.finish(run)
    assert (status in (403, 404), ran) == (True, [])


def test_a_run_does_not_go_on_for_a_requester_whom_the_policy_shut_out_of_its_thread(configure):
    _user, run = moved(configure, MANAGER)
    Api(make_user(MANAGER)).post("respond", **body_for(run))
    testing.finish(run)
    assert ran == []


def test_an_approval_with_no_version_that_arrives_twice_does_not_approve_a_new_parameter(user):
    run = sent(agent := agent_with(ship_without_express(approval=True)), user)
    body, api = body_for(run), Api(user)
    agent.tools = [ship(default=True)]
    assert api.post("respond", **body).json()["pending"]
    api.post("respond", **body)
    testing.finish(run)
    assert ran == []


def test_the_api_shows_the_new_parameter_that_it_asks_about(user):
    run = sent(agent := agent_with(ship_without_express(approval=True)), user)
    agent.tools, api = [ship(default=True)], Api(user)
    assert api.post("respond", **body_for(run, version=testing.pending(run).seq)).json()["pending"]
    (card,) = api.client.get("/api/agent/history", {"threadId": run.thread_id}).json()["pendingInputs"]
    assert "express" in str(card)


def test_a_plain_approve_after_a_deploy_is_not_recorded_as_an_edit(user):
    run = sent(agent := agent_with(ship()), user)
    agent.tools, card = [ship(default=True)], testing.pending(run)
    form = {field.html_name: field.value() for field in Card(card).form}
    data = {"call": card.pk, "seen": card.seq, "decision": "submit", "unedited": "1", **form}
    assert client_for(user).post("/chat/respond/", data).status_code == 303
    testing.finish(run)
    assert ran == [(1, False)]
    assert not AuditRecord.objects.filter(action="edited").exists()


def test_a_default_inside_a_union_does_not_change_under_an_approval(user):
    def release(default):
        class Post(BaseModel):
            kind: Literal["post"]
            express: bool = default

        class Pickup(BaseModel):
            kind: Literal["pickup"]

        def deliver(by: Post | Pickup):
            ran.append(by.express)

        return tool(deliver, approval=True)

    with ScriptedModel(call("deliver", by={"kind": "post"}), "Done"):
        run = sent(agent := agent_with(release(False)), user)
        testing.pending(run).respond(user)
        agent.tools = [release(True)]
        testing.finish(run)
    assert True not in ran


@pytest.mark.parametrize("loss", ["account", "deletion"])
def test_an_operators_approval_lapses_with_the_operator(user, loss):
    run, operator = sent(agent_with(ship()), user), make_operator()
    actions.respond(operator, testing.pending(run).pk, approved=True, operator=True)
    if loss == "deletion":
        operator.delete()
    else:
        get_user_model().objects.filter(pk=operator.pk).update(is_active=False)
    testing.finish(run)
    assert ran == []


def test_a_deploy_that_drops_an_optional_parameter_does_not_fail_a_call_that_never_gave_it(user):
    agent = agent_with(ship(approval=False, atomic=True))
    run = testing.crash(agent.enqueue("Go", user=user), at="tool_starting")
    agent.tools = [ship_without_express(atomic=True)]
    assert (testing.resume(run).calls.get().result, ran) == (None, [1])


def test_a_scheduled_run_does_nothing_for_someone_who_has_since_lost_the_agent():
    staff, agent = make_user(is_staff=True), agent_with(ship(approval=False), access="staff")
    run = agent.enqueue("Go", user=staff, run_at=timezone.now() + timedelta(days=1))
    assert run.had_access
    get_user_model().objects.filter(pk=staff.pk).update(is_staff=False)
    testing.finish(run)
    assert ran == []


def test_an_answer_from_code_that_names_its_version_runs_the_call_once(user):
    def ship(order: int):
        ran.append(order)
        raise OutcomeUnknown

    run = sent(agent_with(tool(ship, approval=True)), user)
    version = testing.pending(run).version
    testing.pending(run).respond(user, version=version)
    with pytest.raises(Refused, match="changed in the meantime"):
        testing.pending(testing.finish(run)).respond(user, version=version)
    assert (testing.finish(run).status, ran) == ("WAITING_FOR_INPUT", [1])


@pytest.mark.parametrize("lost", [{"is_active": False}, {"is_staff": False}], ids=str)
@pytest.mark.parametrize("after", ["a stop", "a hand-back"])
def test_a_queued_message_is_not_answered_for_a_sender_who_lost_access(lost, after):
    user, agent = make_user(is_staff=True), agent_with(ship(), access="staff")
    first = sent(agent, user)
    run = agent.send("And another", user=user, thread=first.thread)
    assert run.is_queued_message
    change(user, **lost)
    if after == "a stop":
        first.stop()
    else:
        first.thread.hand_over()
        run = first.thread.hand_back()
    assert (testing.finish(run).error_code, run.steps.count()) == ("forbidden", 0)

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
from django.dispatch import Signal
from pydantic import BaseModel

from agentenkit import (
    Ask,
    HandOver,
    Network,
    Policy,
    Refused,
    Wait,
    access,
    actions,
    send_event,
    signals,
    testing,
    tool,
    trials,
)
from agentenkit.actions import overview
from agentenkit.agui import RemoteAgent
from agentenkit.memory import Memories
from agentenkit.models import AuditRecord, Delivery, LedgerEntry, Memory, Pause, Run, SentEvent, Thread, ToolCall
from agentenkit.testing import FunctionModel, ScriptedModel, call
from agentenkit.transitions.hand_overs import RESULT
from agentenkit.trials import Trial
from tests.agents.records import Foreman
from tests.contrib.workshop.models import Bench
from tests.support.engine import agent_with, results, said
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db

PRICED = {"default": {"MODEL": "openai-chat:mock", "PRICES": {"INPUT": 1, "OUTPUT": 1}}}


def forbidden(*args, **kwargs):
    pytest.fail("It was called in a trial.")


@tool(approval=forbidden, preview=forbidden)
def refund(number: int, amount: float = 5) -> str:
    forbidden()


def replays(run):
    return list(run.thread.calls.exclude(replay="").order_by("seq").values_list("name", "replay"))


def test_no_tool_hook_signal_or_approver_is_called(user):
    heard = []
    hooks = {
        name: lambda *args, name=name: heard.append(name) for name in ("on_output", "deliver", "on_event", "on_run_end")
    }
    agent = agent_with(refund, Memories(), model_titles=True, **hooks)
    public = [each for each in vars(signals).values() if isinstance(each, Signal) and each is not signals.run_queued]

    def hear(signal, **kwargs):
        heard.append(signal)

    with ExitStack() as stack, ScriptedModel([call("refund", number=7), call("remember", text="Tea")], "Done") as model:
        for signal in set(public) - {signals.choose_overrides}:
            signal.connect(hear)
            stack.callback(signal.disconnect, hear)
        run = trials.run(agent, "Go", Trial(), user=user, tools=[{"name": "refund", "result": "Refunded."}])
    assert (run.text, heard) == ("Done", [])
    assert replays(run) == [("refund", "recorded"), ("remember", "unrecorded")]
    recorded, unrecorded = results(model.requests[1])
    assert (recorded.text, "no result was recorded" in unrecorded.text) == ("Refunded.", True)
    assert not any(model.objects.exists() for model in (Memory, Delivery, AuditRecord))


def test_a_call_is_matched_as_its_tool_would_read_it_and_equal_calls_in_order():
    recording = [
        {"name": "refund", "arguments": {"number": 7}, "result": "First"},
        {"name": "refund", "arguments": {"number": 8}, "status": "failed", "result": "No such order."},
        {"name": "refund", "arguments": {"number": 7, "amount": 5}, "result": "Second"},
        {"name": "refund", "arguments": {"number": "outdated"}, "result": "Never"},
        {"name": "refund", "arguments": {"number": 9}, "result": "Another's", "agent": "other"},
    ]
    again = [call("refund", number=7), call("refund", number=7, amount=6), call("refund", number=9), call("refund")]
    with ScriptedModel(
        [call("refund", number="7", amount=5.0), call("refund", number=8)], again, again[0], "Done"
    ) as model:
        run = trials.run(agent_with(refund), "Go", Trial(), tools=recording)
    texts = [each.text[:14] for each in results(model.requests[-1])]
    assert texts == ["First", "No such order.", "Second", "This call was ", "This call was ", texts[5], "Second"]
    assert run.calls.get(proposed_arguments={}).replay == ""


@pytest.mark.parametrize(
    ("recorded", "text"), [({"result": RESULT}, ""), ({"result": 1, "final": True, "display": "Sent."}, "Sent.")]
)
def test_a_hand_over_or_a_final_result_ends_the_run(recorded, text):
    with ScriptedModel(call("refund", number=1)):
        run = trials.run(agent_with(refund), "Go", Trial(), tools=[{"name": "refund", **recorded}])
    assert (run.status, run.text, run.thread.handed_over) == ("COMPLETED", text, False)
    with pytest.raises(Refused):
        run.thread.hand_over()


def test_recorded_sources_are_numbered_after_those_of_the_history_and_can_be_cited():
    old, new = ({"name": "refund", "sources": [{"title": title, "passage": "30 days"}]} for title in ("Old", "New"))
    history = [{"role": "user", "text": "Hi"}, {"role": "assistant", "tools": [old]}]
    with ScriptedModel(call("refund", number=1), "A month [2].") as model:
        run = trials.run(agent_with(refund), "Go", Trial(), history=history, tools=[new])
    assert "[2] New\n30 days" in results(model.requests[1])[1].text
    assert [source.title for source in run.sources] == ["New"]


def test_only_named_tools_run_live_and_none_makes_anyone_wait(user):
    Bench.objects.create(owner=user.username, name="Oak")
    waits = {"ask": Ask("Sure?"), "wait": Wait("paid"), "person": HandOver()}
    tools = [replace(tool(lambda: None, name=name), function=partial(waits.get, name)) for name in waits]
    agent = agent_with(refund, *tools, *Foreman.tools, live_tools=["refund", "find_records"])
    find, delete = call("find_records", model="workshop.bench"), call("delete_records", model="workshop.bench", ids=[1])
    with ScriptedModel([find, delete, call("refund", number=1), *map(call, waits)], "Done") as model:
        run = trials.run(agent, "Go", Trial(live_tools=list(waits)), user=user)
    assert (run.status, "Oak" in results(model.requests[1])[0].text) == ("COMPLETED", True)
    assert {name for name, replay in replays(run) if replay != "unrecorded"} == {"find_records"}


@pytest.mark.django_db(transaction=True)
def test_a_live_tool_that_hangs_or_crashes_asks_nobody():
    release = threading.Event()
    agent = agent_with(tool(lambda: release.wait(30), name="look", timeout=0.05), live_tools=["look"])
    with ScriptedModel(call("look"), "Done", call("look"), "Done"):
        assert trials.run(agent, "Go", Trial()).text == "Done"
        release.set()
        with trials.without_workers():
            crashed = testing.crash(trials.enqueue(agent, "Go", Trial()), at="tool_starting")
        assert testing.resume(crashed).text == "Done"


def test_the_users_permissions_still_count(user):
    agent = agent_with(replace(refund, permission="testapp.request_refund"))
    for who, replay in [(user, []), (None, [("refund", "recorded")])]:
        with ScriptedModel(call("refund", number=1), "Done"):
            assert replays(trials.run(agent, "Go", Trial(), user=who, tools=[{"name": "refund"}])) == replay


def test_it_has_the_history_state_subject_and_candidate(user):
    class State(BaseModel):
        paid: bool = False
        tier: str = ""

    child = agent_with(refund, instructions="Code")
    first = agent_with(child, state_model=State, get_instructions=lambda self, ctx: f"{ctx.state.tier} {ctx.user.pk}")
    second = agent_with(refund, state_model=State)
    network = agent_with(
        base=Network,
        agents=[first, second],
        route=lambda self, ctx: None if ctx.state.paid else second if ctx.turn_count else first,
    )
    history = [
        {"role": "user", "text": "Hi"},
        {"role": "assistant", "tools": [{"name": "gone", "arguments": {"n": 1}, "result": "Earlier"}]},
        {"role": "assistant", "text": "Hello"},
    ]
    steps = [call(child.name, task="Do"), call("refund", number=1), "Did", "One", call("refund", number=2), "Two"]
    recording = [
        {"name": "refund", "arguments": {"number": 1}, "agent": child.name},
        {"name": "refund", "arguments": {"number": 2}, "state": {"paid": True}},
    ]
    trial = Trial(overrides={child.name: {"instructions": "Draft"}})
    with ScriptedModel(*steps) as model:
        options = {"user": user, "subject": f"auth.user:{user.pk}", "state": {"tier": "gold"}}
        run = trials.run(network, "Go", trial, history=history, tools=recording, **options)
    assert (run.text, [each.instructions for each in model.requests[:2]]) == ("Two", [f"gold {user.pk}", "Draft"])
    assert said(model.requests[0])[1:] == [("user", "Hi"), ("assistant", "Hello"), ("user", "Go")]
    assert [each.text for each in results(model.requests[0])] == ["Earlier"]
    assert replays(run).count(("refund", "recorded")) == 2
    assert not Run.objects.filter(trial=False).exists()
    operator = client_for(make_user(is_staff=True, is_superuser=True))
    for page in (f"thread/{run.thread_id}", f"run/{run.pk}"):
        assert operator.get(f"/admin/agentenkit/{page}/", follow=True).status_code == 200


def test_a_remote_agent_is_never_asked():
    remote = agent_with(base=RemoteAgent, run_agent=forbidden)
    with ScriptedModel(call(remote.name, task="Book"), "Done") as model:
        trials.run(agent_with(remote), "Go", Trial(), tools=[{"name": remote.name, "result": "Booked."}])
        network = agent_with(base=Network, agents=[remote], route=lambda self, ctx: remote)
        assert {trials.run(each, "Go", Trial()).error_code for each in (remote, network)} == {"not_in_trials"}
    assert results(model.requests[1])[0].text == "Booked."


class Everything(Policy):
    def threads(self, user):
        return Thread.objects.all()

    admit = forbidden


def test_it_stays_out_of_lists_limits_budgets_and_figures(user, configure):
    configure(POLICY=f"{__name__}.Everything", BUDGETS=[{"PER": "site", "TOKENS": 0}], MAX_ACTIVE_RUNS=1)
    agent, operator = agent_with(), make_user(is_staff=True, is_superuser=True)
    Pause.objects.create(kind="agent", name=agent.name)
    with ScriptedModel("Hi", "Hello", "Again"):
        job = trials.run(agent, "Go", Trial(), user=user)
        chat = trials.chat(agent, Trial(overrides={agent.name: {}}, versions={agent.name: "draft"}), user=user)
        for prompt in ("Go", "More"):
            sent = testing.finish(actions.send(user, prompt, thread_id=chat.pk))
    assert (job.text, sent.text, sent.versions) == ("Hi", "Again", {agent.name: "draft"})
    assert not Run.objects.filter(account=f"user:{user.pk}").exists()
    assert actions.list_threads(user)[0] == []
    found = [access.find_thread(*each) for each in [(user, job.thread_id), (operator, chat.pk), (user, chat.pk)]]
    assert found == [None, None, chat]
    for page in ("thread", "run"):
        assert client_for(operator).get(f"/admin/agentenkit/{page}/").context["cl"].result_count == 0
    total = overview.total(overview.by_day(operator, 1))
    assert (total.runs, total.calls) == (0, 0)
    Thread.objects.all().delete()
    assert not LedgerEntry.objects.exists()


@pytest.mark.parametrize("models", [PRICED, {"default": "openai-chat:unknown"}], ids=["priced", "unpriced"])
def test_threads_share_a_cost_limit(configure, models):
    configure(MODELS=models)
    agent, requests = agent_with(), []
    with FunctionModel(lambda request: requests.append(request) or "word" * 3000):
        codes = [trials.run(agent, "Go", Trial(max_cost=0.01, name="one")).error_code for _ in range(3)]
        assert codes == ["", "", "cost_limit"]
        assert trials.run(agent, "Go", Trial(max_cost=0.01, name="two")).status == "COMPLETED"
    assert requests[0].options["max_tokens"] == 4096


@pytest.mark.parametrize(
    ("options", "budgets", "code"),
    [({}, [], "cost_limit"), ({"max_tokens": 9}, [], ""), ({}, [{"PER": "site", "TOKENS": 9}], "")],
)
def test_an_answer_that_only_the_trial_cut_off_is_not_taken_for_the_agents(configure, options, budgets, code):
    configure(MODELS={"default": PRICED["default"] | {"OPTIONS": options}}, BUDGETS=budgets)
    with ScriptedModel(testing.say("Well, ", truncated=True)):
        run = trials.run(agent_with(), "Go", Trial())
    assert (run.error_code, "max_tokens" in run.error) == (code, bool(code))
    assert Thread.objects.get().cost_micros > 0


def test_an_agent_that_a_hook_runs_is_tried_too():
    inner, made = agent_with(refund, on_output=forbidden), []

    def get_instructions(self, ctx):
        made.append(inner.run("Check", batch="january", idempotency_key="once"))
        return made[0].text

    with ScriptedModel(call("refund", number=1), "Checked", "Done"):
        run = trials.run(agent_with(get_instructions=get_instructions), "Go", Trial(), tools=[{"name": "refund"}])
    assert (run.text, made[0].text, replays(made[0])) == ("Done", "Checked", [("refund", "recorded")])
    assert set(Run.objects.values_list("trial", "account", "batch", "idempotency_key")) == {(True, run.account, "", "")}


def test_a_live_tool_reaches_no_real_conversation(user):
    real = agent_with()
    with ScriptedModel("Hi"):
        thread = real.run("Hello", user=user).thread
    effects = {
        "event": lambda: send_event("paid"),
        "job": lambda: str(real.enqueue("More", thread=thread)),
        "message": lambda: str(real.send("More", user=user, key="slack")),
    }
    agent = agent_with(*(tool(each, name=name) for name, each in effects.items()), live_tools=list(effects))
    with ScriptedModel(*map(call, effects), "Done") as model:
        trials.run(agent, "Go", Trial(), user=user)
    assert ["trial" in each.text for each in results(model.requests[-1])] == [False, True, True]
    assert (Run.objects.filter(trial=False).count(), SentEvent.objects.count()) == (1, 0)


@pytest.mark.parametrize(
    ("trial", "options"),
    [
        (Trial(max_cost=0), {}),
        (Trial(max_cost=float("nan")), {}),
        (Trial(overrides={"nobody": {}}), {}),
        (Trial(overrides={"plain": {"model": "none"}}), {}),
        (Trial(), {"subject": "auth.user:none"}),
        (Trial(), {"history": [{"role": "tool"}]}),
    ],
)
def test_a_wrong_trial_is_refused(trial, options):
    with pytest.raises(Refused):
        trials.enqueue("plain", "Go", trial, **options)
    assert not (Thread.objects.exists())
    assert not (ToolCall.objects.exists())

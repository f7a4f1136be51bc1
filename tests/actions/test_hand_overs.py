"""A person takes a thread over, and hands it back."""

import json
from contextvars import Context
from datetime import timedelta

import pytest
from django.utils import timezone, translation
from pydantic import BaseModel

from agentenkit import HandOver, Network, Policy, Refused, RunContext, access, actions, feed, signals, testing, tool
from agentenkit.actions import batches, hand_overs, moderation, overview
from agentenkit.engine import fault_points
from agentenkit.models import AuditRecord, Pause, Run, Thread
from agentenkit.testing import ScriptedModel, call, finish
from tests.agents.console import look_up, pay
from tests.api.clients import Api
from tests.faults.promises import check_promises
from tests.support.console import READ, TENANTS, make_operator, url
from tests.support.engine import agent_with, in_thread, results, said, transcript
from tests.support.users import client_for

pytestmark = pytest.mark.django_db

FETCH = call("fetch_person", reason="A chargeback")


@tool(idempotent=True)
def fetch_person(reason: str) -> HandOver:
    """Hand over."""
    return HandOver(reason)


@pytest.fixture
def agent():
    return agent_with(fetch_person, look_up, pay, access="anyone")


@pytest.fixture
def anna():
    return make_operator(first_name="Anna")


@pytest.fixture
def thread(agent, user):
    """A tool has handed it over."""
    return start(agent, user, FETCH)


def start(agent, user, *steps):
    with ScriptedModel(*steps):
        return fresh(finish(actions.send(user, "Help", agent=agent.name)).thread)


def fresh(thread):
    check_promises(thread.pk)
    return Thread.objects.get(pk=thread.pk)


def write(thread, text, **options):
    return actions.send(thread.user, text, thread_id=thread.pk, **options)


def answer(run, *steps):
    """The last request that the model got."""
    with ScriptedModel(*steps or ["Done"]) as model:
        assert finish(run).status == "COMPLETED"
    return model.requests[-1]


def expire(thread):
    Thread.objects.filter(pk=thread.pk).exclude(hand_back_at=None).update(hand_back_at=timezone.now())
    hand_overs.expire_overdue()
    return fresh(thread)


def refusal(action, *args, **kwargs):
    with pytest.raises(Refused) as caught:
        action(*args, **kwargs)
    return caught.value.reason


def test_a_person_answers_and_the_agent_then_knows_what_was_said(thread, anna):
    for _time in range(2):
        assert (thread.handed_over, thread.status, thread.hand_over_reason) == (True, "COMPLETED", "A chargeback")
        assert feed.snapshot(thread.user, thread.pk).status.label == "Waiting for a person"
        assert write(thread, "Hello?").status == "COMPLETED"
        thread.reply(anna, "I have sent the money.")
        assert feed.snapshot(thread.user, thread.pk).status.label == "You are talking to Anna"
        write(thread, "And my order?")
        request = answer(thread.hand_back(), FETCH)
        assert said(request)[-4:] == [
            ("user", "Hello?"),
            ("user", "[The next reply was written by a person from the team, not by you.]"),
            ("assistant", "I have sent the money."),
            ("user", "And my order?"),
        ]
        thread = fresh(thread)
    assert [text for role, text in transcript(thread) if role == "system"][:3] == [
        "We have asked a person to take over. You can keep writing here.",
        "Anna has joined the conversation.",
        "You are talking to the assistant again.",
    ]
    audited = list(AuditRecord.objects.order_by("pk").values_list("action", flat=True))
    assert audited == ["handed_over", "taken_over", "replied", "handed_back"] * 2 + ["handed_over"]


def test_what_a_person_answered_is_not_answered_again(thread, anna):
    thread.reply(anna, "Solved")
    assert expire(thread).handed_over
    assert (thread.hand_back(), thread.hand_back(), thread.handed_over) == (None, None, False)


def test_if_nobody_comes_the_agent_goes_on_and_cannot_hand_over_without_end(thread):
    hand_overs.expire_overdue()
    assert fresh(thread).handed_over
    thread = expire(thread)
    assert "Nobody from the team" in transcript(thread)[-1][1]
    request = answer(thread.run, FETCH, "I will try myself")
    assert [each.failed for each in results(request)] == [False, True]
    answer(write(thread, "Try again"), FETCH)
    assert fresh(thread).handed_over


def test_an_operator_who_leaves_or_loses_access_holds_nobody_up(thread, anna, django_capture_on_commit_callbacks):
    thread.reply(anna, "One moment")
    anna.user_permissions.clear()
    needed = []

    def note(thread, **kwargs):
        needed.append(thread.pk)

    signals.person_needed.connect(note)
    with django_capture_on_commit_callbacks(execute=True):
        write(thread, "Still there?")
    assert (fresh(thread).operator, needed) == (None, [thread.pk])
    assert refusal(thread.reply, type(anna).objects.get(pk=anna.pk), "Back") == "forbidden"
    assert said(answer(expire(thread).run))[-1] == ("user", "Still there?")


def test_other_calls_finish_and_cards_are_withdrawn(agent, user):
    thread = start(agent, user, [call("pay", note="x"), FETCH, call("look_up", query="x"), FETCH])
    statuses = list(thread.calls.order_by("position").values_list("status", flat=True))
    assert (statuses, thread.status) == (["cancelled", "done", "done", "done"], "COMPLETED")
    assert AuditRecord.objects.filter(action="handed_over").count() == 1


def test_a_subagent_and_a_member_of_a_network_hand_over_the_whole_thread(agent, user):
    parent = agent_with(agent, pay)
    network = agent_with(base=Network, agents=[parent], route=lambda self, ctx: None if ctx.agents_run else parent)
    thread = start(network, user, [call(agent.name, task="Ask"), call("pay", note="x")], FETCH)
    assert (thread.handed_over, {run.status for run in thread.runs.all()}) == (True, {"COMPLETED"})
    assert "handed_over" in results(answer(thread.hand_back()))[0].text


def test_a_sibling_subagent_is_stopped(agent, user):
    thread = start(agent_with(agent), user, [call(agent.name, task="One"), call(agent.name, task="Two")], FETCH)
    assert sorted(run.status for run in thread.runs.all()) == ["CANCELLED", "COMPLETED", "COMPLETED"]


def test_messages_are_accepted_while_the_worker_that_handed_over_is_dead(agent, user):
    with ScriptedModel(FETCH):
        run = testing.crash(actions.send(user, "Help", agent=agent.name), at="tool_committed")
        write(run.thread, "Hello?")
        assert testing.resume(run).status == "COMPLETED"
    assert said(answer(fresh(run.thread).hand_back()))[-1] == ("user", "Hello?")


def test_messages_that_were_queued_reach_the_operator(agent, user):
    run = actions.send(user, "Help", agent=agent.name)
    write(run.thread, "It is urgent", if_busy="queue")
    answer(run, FETCH)
    thread = fresh(run.thread)
    assert (("user", "It is urgent") in transcript(thread), thread.queued_messages) == (True, 0)
    assert said(answer(thread.hand_back()))[-1] == ("user", "It is urgent")


def test_an_operator_takes_a_thread_while_the_model_answers(agent, user, anna, monkeypatch):
    run = actions.send(user, "Help", agent=agent.name)

    def take(point, run):
        if point == "model_answered":
            # In a context of its own, as another process would.
            Context().run(hand_overs.hand_over, run.thread_id, operator=anna)

    monkeypatch.setattr(fault_points, "hooks", [take])
    with ScriptedModel(call("look_up", query="x")):
        assert finish(run).status == "CANCELLED"
    thread = fresh(run.thread)
    assert not thread.calls.exists()
    thread.reply(anna, "Solved")
    assert (thread.hand_back(), thread.status) == (None, "COMPLETED")
    assert refusal(actions.retry, user, thread.pk) == "conflict"


def test_a_stopped_answer_is_not_resumed_by_a_hand_back(agent, user):
    run = actions.send(user, "Pay", agent=agent.name)
    run.stop()
    run.thread.hand_over()
    assert run.thread.hand_back() is None


def test_a_hook_hands_over_its_own_thread(user):
    def on_output(self, ctx: RunContext, output):
        ctx.thread.hand_over("Check this")

    with ScriptedModel("Probably"):
        thread = Thread.objects.get(pk=agent_with(on_output=on_output).run("Help", user=user).thread_id)
    assert (thread.handed_over, thread.run.text, thread.hand_back()) == (True, "Probably", None)


def test_nothing_else_starts_the_model(thread, agent):
    asked = thread.messages.get(role="user")
    assert refusal(write, thread, "Other", edit_message_id=asked.pk) == "conflict"
    assert refusal(actions.regenerate, thread.user, thread.pk) == "conflict"
    assert refusal(agent.run, "Now", thread=thread) == "conflict"
    later = agent.enqueue("Later", thread=thread)
    assert finish(later).status == "QUEUED"
    answer(thread.hand_back())
    answer(later)


def test_a_paused_agent_takes_messages_and_fails_the_hand_back_with_its_reason(thread, agent):
    Pause.objects.create(kind="agent", name=agent.name)
    assert write(thread, "Hello?", client_message_id="1") == write(thread, "Hello?", client_message_id="1")
    assert thread.hand_back().error_code == "paused"
    Pause.objects.all().delete()
    assert said(answer(actions.retry(thread.user, thread.pk)))[-1] == ("user", "Hello?")


class Broken(Policy):
    def admit(self, user, agent, scope):
        raise KeyError


def test_a_policy_that_raises_does_not_keep_the_thread_handed_over(thread, configure):
    configure(POLICY=f"{__name__}.Broken")
    assert expire(thread).run.error_code == "error"


def test_a_locked_thread_is_answered_once_it_is_unlocked(thread, anna):
    moderation.set_locked(anna, thread.pk, True)
    assert refusal(write, thread, "Hello?") == "locked"
    assert (expire(thread).handed_over, thread.runs.count()) == (False, 1)
    moderation.set_locked(anna, thread.pk, False)
    answer(fresh(thread).run)


def test_a_deleted_thread_leaves_the_queue(thread, anna):
    actions.delete_thread(thread.user, thread.pk)
    assert not hand_overs.handed_over_threads(anna)
    assert {refusal(thread.hand_back), refusal(thread.hand_over), refusal(thread.reply, anna, "Hi")} == {"not_found"}


def test_a_visitor_is_told_in_their_language(agent, anna):
    visitor = access.Visitor("key", "127.0.0.1")
    with translation.override("de"):
        thread = start(agent, visitor, FETCH)
    thread.reply(anna, "Hallo")
    assert ("system", "Anna ist der Unterhaltung beigetreten.") in transcript(thread)
    actions.send(visitor, "Danke", thread_id=thread.pk)
    answer(thread.hand_back())


@pytest.mark.django_db(transaction=True)
def test_of_two_operators_at_once_one_gets_the_thread(thread, anna):
    bo = make_operator()
    tries = {each: in_thread(hand_overs.hand_over, thread.pk, operator=each) for each in (anna, bo)}
    (loser,) = [each for each, future in tries.items() if future.exception()]
    assert fresh(thread).operator != loser
    client_for(loser).post(url("thread_take_over", thread.pk), {"force": ""})
    assert fresh(thread).operator == loser


def test_the_queue_keeps_to_tenants_and_to_those_who_may_read(thread, configure):
    configure(POLICY=TENANTS)
    Thread.objects.update(scope="north")

    def sees(**options):
        page = client_for(make_operator(**options)).get(url("handoverqueue_changelist")).text
        return str(thread.pk) in page, "A chargeback" in page

    assert sees(last_name="north") == (True, True)
    assert sees(last_name="north", without=[READ]) == (True, False)
    assert sees(last_name="south") == (False, False)


def test_a_double_click_sends_one_reply(thread, anna):
    console = client_for(anna)
    key = console.get(url("thread_change", thread.pk)).context["reply"]["key"].value()
    for text in ["Hello", "Hello", "Written after going back"]:
        console.post(url("thread_reply", thread.pk), {"text": text, "key": key})
    assert [text for role, text in transcript(thread) if role == "operator"] == ["Hello", "Written after going back"]


def test_the_api_accepts_messages_and_names_the_operator_but_not_the_reason(thread, anna):
    api = Api(thread.user)
    assert api.post("run", threadId=str(thread.pk), prompt="Hello?").status_code == 202
    thread.reply(anna, "Hello")
    history = api.get("agent/history", threadId=thread.pk).json()
    assert (history["activity"]["phase"], history["entries"][-1]["author"]) == ("handed_over", "Anna")


def test_an_ag_ui_client_waits_for_the_reply_and_for_the_answer_after_the_hand_back(thread, agent, anna):
    def run(messages):
        body = {"threadId": str(thread.pk), "runId": "r", "messages": messages, "tools": [], "context": []}
        body |= {"state": {}, "forwardedProps": {}}
        return iter(client_for(thread.user).post(f"/agui/{agent.name}/", body, "application/json"))

    def events(*chunks):
        return [json.loads(line[6:]) for line in b"".join(chunks).splitlines() if line.startswith(b"data: ")]

    def listen():
        *_, snapshot = (each for each in events(*run([])) if each["type"] == "MESSAGES_SNAPSHOT")
        stream = run(snapshot["messages"])
        assert [each["type"] for each in events(next(stream))] == ["RUN_STARTED"]
        return stream

    stream = listen()
    thread.reply(anna, "Hello")
    assert [each.get("name") for each in events(*stream) if each["type"] == "TEXT_MESSAGE_START"] == [None, "Anna"]
    assert events(*run([{"id": "1", "role": "user", "content": "Thanks"}]))[-1]["type"] == "RUN_FINISHED"
    stream = listen()
    resumed = thread.hand_back()
    assert "RUN_FINISHED" not in [each["type"] for each in events(next(stream))]
    answer(resumed, "You are welcome")
    assert "You are welcome" in "".join(each.get("delta", "") for each in events(*stream))


def test_a_tool_sets_its_own_timeout(user):
    @tool(atomic=True)
    def briefly() -> HandOver:
        """Hand over."""
        return HandOver(timeout=timedelta(0))

    start(agent_with(briefly), user, call("briefly"))
    hand_overs.expire_overdue()
    assert Run.objects.filter(status="QUEUED").count() == 1


def test_a_message_to_a_person_is_accepted_however_many_runs_its_sender_has(thread, agent, configure):
    configure(MAX_ACTIVE_RUNS=1)
    actions.send(thread.user, "Something else", agent=agent.name)
    assert write(thread, "Hello?").status == "COMPLETED"


def test_messages_to_a_person_are_not_counted_as_runs(thread, anna):
    write(thread, "Hello?")
    assert overview.total(overview.by_day(anna, 2)).runs == 1
    thread.delete()
    assert overview.total(overview.by_day(anna, 2)).runs == 1


def test_a_record_of_a_batch_counts_once(agent, anna):
    run = agent.enqueue("Help", batch="january")
    answer(run, FETCH)
    answer(run.thread.hand_back())
    assert batches.summaries(anna, ["january"])[0].total == 1


def test_a_message_that_came_while_the_last_answer_was_written_is_still_answered(user):
    def after_model(self, ctx, reply):
        if reply.parts[0].text == "Probably":
            ctx.thread.hand_over("Check this")
        return reply

    run = actions.send(user, "Help", agent=agent_with(after_model=after_model).name)
    write(run.thread, "It is urgent", if_busy="queue")
    answer(run, "Probably")
    assert said(answer(fresh(run.thread).hand_back()))[-2:] == [("assistant", "Probably"), ("user", "It is urgent")]


def test_a_thread_can_be_unlocked_while_an_operators_retry_answers_it(agent, user, anna):
    thread = actions.send(user, "Help", agent=agent.name).thread
    thread.hand_over()
    moderation.set_locked(anna, thread.pk, True)
    thread.hand_back()
    retried = actions.retry(anna, thread.pk, operator=True)
    moderation.set_locked(anna, thread.pk, False)
    assert fresh(thread).run == retried


class NoVisitors(Policy):
    def admit(self, user, agent, scope):
        if user and user.key == "key":
            raise Refused("Please log in.", reason="log_in")


def test_the_policy_is_asked_about_the_visitor_at_the_hand_back(agent, configure):
    thread = start(agent, access.Visitor("key", "127.0.0.1"), FETCH)
    configure(POLICY=f"{__name__}.NoVisitors")
    assert thread.hand_back().error_code == "log_in"


def test_regenerating_after_a_hand_back_starts_from_the_state_of_the_question(user):
    class Tries(BaseModel):
        count: int = 0

    @tool(idempotent=True)
    def attempt(ctx: RunContext):
        ctx.state.count += 1

    thread = start(agent_with(attempt, fetch_person, state_model=Tries), user, call("attempt"), FETCH)
    answer(thread.hand_back())
    actions.regenerate(user, thread.pk)
    assert fresh(thread).state["count"] == 0

"""Messages that are sent while the agent works."""

import json

import pytest
from pydantic import BaseModel

from agentenkit import Policy, Refused, actions, feed, testing, tool
from agentenkit.actions import Upload, erasure, exports, moderation, text_removal
from agentenkit.engine import fault_points
from agentenkit.models import Attachment, Run, Thread
from agentenkit.testing import FunctionModel, call
from agentenkit.transitions.message_queue import MAX_MESSAGES
from tests.support.engine import agent_with, said, transcript
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db
NOTE = Upload("note.txt", b"A note")


class Desk(BaseModel):
    draft: str = ""


@tool(atomic=True, approval=True)
def pay():
    return "paid"


@pytest.fixture(autouse=True)
def model():
    def answer(request):
        model.requests.append(request)
        text = "Paid" if request.turns[-1].role == "tool" else request.turns[-1].parts[0].text
        if text == "Fail":
            return RuntimeError("no")
        return call("pay") if text == "Pay" else f"Re: {text}"

    with FunctionModel(answer) as model:
        model.requests = []
        yield model


@pytest.fixture
def agent():
    return agent_with(pay, state_model=Desk, shared=["draft"], writable=["draft"])


@pytest.fixture
def operator():
    return make_user(is_staff=True, is_superuser=True)


@pytest.fixture
def first(agent, user):
    return actions.send(user, "One", agent=agent.name)


@pytest.fixture
def waiting(agent, user):
    return testing.finish(actions.send(user, "Pay", agent=agent.name))


def queue(run, text, if_busy="queue", **options):
    return actions.send(run.user, text, thread_id=run.thread_id, if_busy=if_busy, **options)


def queued(run):
    return [entry.text for entry in feed.snapshot(run.user, run.thread_id).status.queued]


def texts(run):
    return [text for _role, text in transcript(run.thread_id)]


def test_queued_messages_are_answered_in_order_and_no_model_sees_one_early(first, model):
    queue(first, "Two", uploads=[NOTE], state={"draft": "Mine"})
    third = queue(first, "Three")
    assert (queued(first), texts(first), Thread.objects.get().state) == (["Two", "Three"], ["One"], {"draft": ""})
    assert testing.finish(third).text == "Re: Three"
    assert texts(first) == ["One", "Re: One", "Two", "Re: Two", "Three", "Re: Three"]
    assert (said(model.requests[0]), queued(first)) == ([("user", "One")], [])
    assert "A note" in str(model.requests[1].turns)
    assert Thread.objects.get().state == {"draft": "Mine"}


def test_a_message_that_comes_while_the_model_answers_starts_with_that_answers_commit(first, monkeypatch):
    sent = []
    hook = lambda point, run: point == "model_answered" and not sent and sent.append(queue(first, "Two"))  # noqa: E731
    monkeypatch.setattr(fault_points, "hooks", [hook])
    testing.finish(first)
    assert Thread.objects.get().run == sent[0]
    assert testing.finish(sent[0]).text == "Re: Two"


@pytest.mark.parametrize("ending", ["crash", "failure", "stop"])
def test_it_is_answered_however_the_run_before_it_ends(agent, user, ending):
    first = actions.send(user, "Fail" if ending == "failure" else "One", agent=agent.name)
    second = queue(first, "Two")
    if ending == "crash":
        testing.recover(testing.crash(first, at="model_answered"))
    elif ending == "stop":
        actions.stop(user, first.thread_id, first.pk)
        with pytest.raises(Refused, match="nothing to stop"):
            actions.stop(user, first.thread_id, first.pk)
    assert testing.finish(second).text == "Re: Two"
    assert texts(first).count("Two") == 1


def test_a_failure_stays_in_the_conversation_when_a_queued_message_follows(agent, user):
    first = actions.send(user, "Fail", agent=agent.name)
    testing.finish(queue(first, "Two"))
    first.refresh_from_db()
    assert texts(first) == ["Fail", f"This could not be answered. {first.error}", "Two", "Re: Two"]
    alone = testing.finish(actions.send(user, "Fail", agent=agent.name))
    assert texts(alone) == ["Fail"]


def test_a_removed_message_leaves_nothing_and_is_not_sent_by_a_late_repeat(first, user):
    second = queue(first, "Secret", uploads=[NOTE], extra={"a": "Secret"}, client_message_id="m")
    third = queue(first, "Three")
    with pytest.raises(Refused, match="not yours"):
        actions.remove_queued(make_user(), first.thread_id, second.pk)
    actions.remove_queued(user, first.thread_id, second.pk)
    assert (queued(first), Attachment.objects.count()) == (["Three"], 0)
    assert "Secret" not in str(list(Run.objects.values()))
    testing.finish(first)
    for run in (second, third):
        with pytest.raises(Refused, match="no longer queued"):
            actions.remove_queued(user, first.thread_id, run.pk)
    testing.finish(third)
    assert queue(first, "Secret", client_message_id="m") == second
    assert texts(first) == ["One", "Re: One", "Three", "Re: Three"]


@pytest.mark.parametrize("if_busy", ["queue", "interrupt", "refuse"])
def test_a_repeat_changes_nothing(agent, user, if_busy):
    first = actions.send(user, "One", agent=agent.name, client_message_id="1")
    second = queue(first, "Two", client_message_id="2")
    assert queue(first, "One", if_busy, client_message_id="1") == first
    assert queue(first, "Two", if_busy, client_message_id="2") == second
    assert actions.send(user, "Two", agent=agent.name, client_message_id="2") == second
    testing.finish(second)
    assert queue(first, "Two", if_busy, client_message_id="2") == second
    assert texts(first) == ["One", "Re: One", "Two", "Re: Two"]


def test_a_card_holds_the_queue_and_a_refusal_names_it(waiting, user):
    with pytest.raises(Refused, match="waiting for a response to “Pay”"):
        queue(waiting, "Two", "refuse")
    second = queue(waiting, "Two")
    assert testing.finish(second).is_queued_message
    testing.approve(waiting, user)
    assert testing.finish(second).text == "Re: Two"


def test_an_interruption_withdraws_the_card_and_answers_the_last_message_knowing_the_others(waiting, model):
    card, second = testing.pending(waiting), queue(waiting, "Two")
    testing.finish(queue(waiting, "Three", "interrupt"))
    card.refresh_from_db()
    assert (card.status, testing.finish(second).status) == ("cancelled", "CANCELLED")
    assert texts(waiting) == ["Pay", "Two", "Three", "Re: Three"]


def test_an_interruption_waits_for_the_worker_to_stop(first):
    testing.crash(first, at="model_answered")
    second = queue(first, "Two", "interrupt")
    assert queued(first) == ["Two"]
    assert testing.recover(first).status == "CANCELLED"
    assert testing.finish(second).text == "Re: Two"


def test_an_edit_is_never_queued_but_may_interrupt(waiting):
    asked, second = waiting.messages.get(role="user"), queue(waiting, "Two")
    with pytest.raises(Refused, match="waiting for"):
        queue(waiting, "New", edit_message_id=asked.pk)
    queue(waiting, "New", "interrupt", edit_message_id=asked.pk)
    testing.finish(second)
    assert texts(waiting) == ["New", "Re: New", "Two", "Re: Two"]


def test_the_limits_of_a_queue(first, agent, user, configure):
    configure(MAX_ACTIVE_RUNS=2, MAX_QUEUED_RUNS=2, MAX_SENDS_PER_MINUTE=MAX_MESSAGES + 2)
    for _each in range(MAX_MESSAGES):
        queue(first, "More")
    with pytest.raises(Refused, match="already waiting"):
        queue(first, "More", uploads=[NOTE])
    other = actions.send(user, "Queued messages are not runs at once", agent=agent.name)
    configure(MAX_QUEUED_RUNS=10)
    with pytest.raises(Refused, match="too fast"):
        queue(other, "More")
    assert not Attachment.objects.exists()


@pytest.mark.parametrize("right", ["can_start", "can_write"])
def test_access_is_checked_again_when_its_turn_comes(first, model, monkeypatch, right):
    second = queue(first, "Two")
    testing.finish(first)
    monkeypatch.setattr(Policy, right, lambda *args: False)
    assert (testing.finish(second).error_code, len(model.requests)) == ("forbidden", 1)


def test_a_lock_holds_the_queue(first, operator):
    second = queue(first, "Two")
    moderation.set_locked(operator, first.thread_id, True)
    with pytest.raises(Refused, match="locked"):
        queue(first, "Three", "interrupt")
    assert testing.finish(second).is_queued_message
    moderation.set_locked(operator, first.thread_id, False)
    assert texts(testing.finish(second)) == ["One", "Re: One", "Two", "Re: Two"]


def test_text_removal_reaches_the_queue_and_leaves_it_whole(waiting, operator):
    queue(waiting, "Two")
    last = queue(waiting, "My name is 4111", uploads=[Upload("4111.txt", b"4111")], client_message_id="name")
    assert "My name is 4111" in "".join(exports.as_markdown(exports.thread_record(waiting.thread)))
    text_removal.remove_text(operator, waiting.thread_id, "4111", "name")
    assert "4111" not in "".join(exports.as_json(exports.thread_record(waiting.thread)))
    assert testing.finish(last).text.startswith("Re: My ")
    assert last.messages.get(role="user").client_message_id == "name"


def test_erasure_and_deletion_end_queued_messages(first, user):
    queue(first, "Secret", uploads=[NOTE])
    Thread.objects.update(user=make_user())
    assert "Secret" in "".join(exports.as_json(exports.user_record(user, None)))
    erasure.erase_user(user)
    assert "Secret" not in str([*Run.objects.values(), *texts(first)])
    assert (Thread.objects.get().queued_messages, Attachment.objects.count()) == (0, 0)


def test_the_api_refuses_by_default_and_shows_and_removes_what_is_queued(waiting, user):
    client, thread = client_for(user), str(waiting.thread_id)

    def post(path, accept="application/json", **body):
        return client.post(f"/api/agent/{path}", {"threadId": thread, **body}, "application/json", HTTP_ACCEPT=accept)

    assert (post("run", prompt="Two").status_code, post("run", prompt="Two", ifBusy="no").status_code) == (409, 400)
    accepted = post("run", prompt="Two", ifBusy="queue", clientMessageId="m").json()
    history = client.get("/api/agent/history", {"threadId": thread}).json()
    (shown,) = history["queuedMessages"]
    assert (shown["text"], shown["runId"], shown["clientMessageId"]) == ("Two", accepted["runId"], "m")
    assert (accepted["queued"], len(history["runs"])) == (True, 1)
    streamed = b"".join(post("run", "text/event-stream", prompt="Three", ifBusy="queue").streaming_content)
    last = json.loads(streamed.decode().rpartition("data: ")[2])
    assert [each["text"] for each in last["payload"]["queuedMessages"]] == ["Two", "Three"]
    assert post("control", action="remove", runId=accepted["runId"]).status_code == 200
    assert queued(waiting) == ["Three"]

"""`Agent.send` and `deliver`."""

import threading

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser
from django.core.files.base import ContentFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit import Ask, HandOver, Policy, Refused, RunContext, ToolResult, testing, tool
from agentenkit.actions import moderation
from agentenkit.db.clock import database_time
from agentenkit.engine import delivery
from agentenkit.engine.runner import advance
from agentenkit.models import Delivery, Run, Thread
from agentenkit.testing import FunctionModel, ScriptedModel, call
from agentenkit.worker import deliveries
from tests.support.engine import agent_with, in_thread
from tests.support.users import make_user
from tests.support.waiting import eventually
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db


@tool(atomic=True, approval=True)
def pay():
    return "paid"


@tool(idempotent=True)
def ask():
    return Ask("Which one?")


def test_a_key_finds_or_starts_the_users_own_thread(user):
    agent = agent_with()
    first = agent.send("One", user=user, key="slack:1", attachments=[ContentFile(b"Text", name="a.txt")])
    second = async_to_sync(agent.asend)("Two", user=user, key="slack:1", idempotency_key="event")
    assert agent.send("Two", user=user, key="slack:1", idempotency_key="event") == second
    assert (second.thread, second.is_queued_message, first.priority) == (first.thread, True, Run.Priority.PERSON)
    with pytest.raises(Refused, match="still working"):
        agent.send("Three", user=user, thread=first.thread, if_busy="refuse")
    agent.send("Another key", user=user, key="slack:2")
    agent.send("Another user", user=make_user(), key="slack:1")
    agent_with().send("Another agent", user=user, key="slack:1", idempotency_key="event")
    agent.send("No key", user=user)
    agent.send("No key", user=user)
    assert (Thread.objects.count(), first.thread.attachments.count()) == (6, 1)


def test_send_keeps_to_access_and_the_limits(user, configure):
    configure(MAX_SENDS_PER_MINUTE=1)
    agent = agent_with()
    theirs = agent.send("Hello", user=make_user(), key="k").thread
    for reason, sender, options in [
        ("forbidden", agent_with(access="staff"), {"user": user}),
        ("forbidden", agent_with(access="anyone"), {"user": AnonymousUser(), "key": "k"}),
        ("forbidden", agent_with(access="anyone"), {"user": make_user(is_active=False)}),
        ("not_found", agent, {"user": user, "thread": theirs}),
        ("invalid", agent, {"user": user, "key": "k" * 256}),
        ("invalid", agent, {"user": theirs.user, "key": "k", "subject": user}),
        ("rate_limited", agent, {"user": theirs.user}),
    ]:
        with pytest.raises(Refused) as refused:
            sender.send("Hello", **options)
        assert refused.value.reason == reason
    for options in [{}, {"user": None}, {"user": user, "if_busy": "wait"}, {"user": user, "batch": "b"}]:
        with pytest.raises(TypeError):
            agent.send("Hello", **options)


@pytest.mark.django_db(transaction=True)
def test_first_messages_that_race_share_their_thread(user):
    agent = agent_with()
    sends = [in_thread(agent.send, f"Message {number}", user=user, key="k") for number in range(4)]
    assert len({each.result().thread_id for each in sends}) == 1


def test_each_answer_card_and_reply_is_delivered_in_order(user):
    got = []
    helper = agent_with(ask, description="Helps.")
    agent = agent_with(pay, helper, deliver=lambda self, ctx, entry: got.append((ctx.thread.key, ctx.user, entry)))
    steps = [["Let me see.", call("pay")], call(helper.name, task="Go"), call("ask"), "Inner", "Done"]
    with ScriptedModel(*steps):
        run = testing.finish(agent.send("Go", user=user, key="k"))
        moderation.reply(make_user(is_staff=True, is_superuser=True), run.thread_id, "Hello")
        got[-1][2].call.respond(user)
        testing.answer(testing.finish(run), user, "That")
    assert {each[:2] for each in got} == {("k", user)}
    assert [(entry.kind, entry.role, entry.text) for *_ctx, entry in got] == [
        ("text", "assistant", "Let me see."),
        ("tool", "assistant", "“Pay” needs an approval."),
        ("text", "operator", "Hello"),
        ("tool", "assistant", "Which one?"),
        ("text", "assistant", "Done"),
    ]
    assert not Delivery.objects.exists()


def test_a_tools_files_come_with_the_next_answer_even_if_that_has_no_text(user):
    @tool(idempotent=True)
    def export(name: str, final: bool = False):
        return ToolResult("", files=[ContentFile(b"1,2", name=name)], final=final)

    def deliver(self, ctx, entry):
        files = [(file.name, ctx.thread.attachments.get(pk=file.attachment).read()) for file in entry.files]
        got.append((entry.text, files))

    got = []
    with ScriptedModel(call("export", name="a.txt"), ["One more.", call("export", name="b.txt", final=True)]):
        agent_with(export, deliver=deliver).run("Go", user=user)
    assert got == [("One more.", [("a.txt", b"1,2")]), ("", [("b.txt", b"1,2")])]


def recording(*tools, **attributes):
    """An agent, and the text and file names of each entry that it has delivered."""
    got = []

    def deliver(self, ctx, entry):
        got.append((entry.text, *(file.name for file in entry.files)))

    return agent_with(*tools, deliver=deliver, **attributes), got


def test_files_from_before_a_hand_over_come_once_with_the_answer_after_it(user):
    @tool(idempotent=True)
    def export(name: str, final: bool = False):
        return ToolResult("", files=[ContentFile(b"1,2", name=name)], final=final)

    agent, got = recording(export, tool(lambda: HandOver("Why"), name="fetch", idempotent=True))
    with ScriptedModel(call("export", name="a.txt", final=True), [call("export", name="b.txt"), call("fetch")], "Here"):
        testing.finish(agent.send("One", user=user, key="k"))
        testing.finish(testing.finish(agent.send("Two", user=user, key="k")).thread.hand_back())
    assert [each for each in got if each[1:]] == [("", "a.txt"), ("Here", "b.txt")]


class NoThreads(Policy):
    def threads(self, user):
        return Thread.objects.none()


@pytest.mark.parametrize("loss", ["deactivated", "policy"])
def test_nothing_is_delivered_to_a_user_who_may_no_longer_read_the_thread(user, configure, loss):
    agent, got = recording()
    thread = agent.send("Go", user=user, key="k").thread
    thread.reply(make_user(is_staff=True, is_superuser=True), "Secret")
    if loss == "policy":
        configure(POLICY=f"{__name__}.NoThreads")
    else:
        type(user).objects.filter(pk=user.pk).update(is_active=False)
    delivery.deliver_now(thread.pk)
    assert (got, Delivery.objects.count()) == ([], 0)


def test_a_job_is_delivered_to_a_user_who_never_could_read_its_thread(user, configure):
    configure(POLICY=f"{__name__}.NoThreads")
    agent, got = recording()
    with ScriptedModel("Your report"):
        agent.run("Go", user=user)
    assert got == [("Your report",)]


def test_a_redacted_question_is_delivered_as_redacted(user):
    agent, got = recording(ask)
    with ScriptedModel(call("ask")):
        run = agent.send("Go", user=user)
        advance(run.thread_id, run.pk)
    moderation.redact(make_user(is_staff=True, is_superuser=True), run.thread_id, run.calls.get().message_id)
    delivery.deliver_now(run.thread_id)
    assert got == [("This message was removed by a moderator.",)]


def test_the_note_that_stands_for_an_answer_is_delivered(user):
    @tool(atomic=True)
    def close(ctx: RunContext):
        ctx.subject.delete()

    helper = agent_with(close, description="Closes.")
    agent, got = recording(helper, subject_model=Effect)
    with ScriptedModel(call(helper.name, task="Close it"), call("close"), "Closed it."):
        run = testing.finish(agent.send("Close it", user=user, subject=Effect.objects.create(name="account")))
    assert (run.status, got) == ("COMPLETED", [(run.text,)])


def test_a_failure_is_tried_again_later_with_its_key_and_holds_back_what_follows(user, configure):
    configure(RETRY_SECONDS=60)
    tried = []

    def deliver(self, ctx, entry):
        tried.append((entry.text, ctx.idempotency_key))
        if len(tried) == 1:
            raise ConnectionError

    agent = agent_with(deliver=deliver)
    with ScriptedModel("Secret", "Two"):
        first = testing.finish(agent.send("1", user=user, key="k"))
        testing.finish(agent.send("2", user=user, key="k"))
    assert (first.status, len(tried)) == ("COMPLETED", 1)
    moderation.redact(
        make_user(is_staff=True, is_superuser=True), first.thread_id, first.messages.get(text="Secret").pk
    )
    Delivery.objects.update(due_at=database_time(-1))
    delivery.deliver_now(first.thread_id)
    texts, keys = zip(*tried, strict=True)
    assert texts == ("Secret", "This message was removed by a moderator.", "Two")
    assert keys[0] == keys[1] != keys[2]


def test_an_agent_without_the_hook_costs_no_query(user, monkeypatch):
    agent, deliverer = agent_with(), deliveries.Deliverer()
    monkeypatch.setattr(deliveries, "registry", {agent.name: agent})
    deliverer.queues = None
    with ScriptedModel("Hi"), CaptureQueriesContext(connection) as queries:
        testing.finish(agent.send("Hello", user=user))
        deliverer.sweep()
    assert not [query for query in queries if "delivery" in query["sql"]]


@pytest.mark.django_db(transaction=True)
def test_a_hook_that_hangs_holds_up_no_other_thread_or_run_and_another_worker_takes_over(user, monkeypatch):
    got, release = [], threading.Event()

    def deliver(self, ctx, entry):
        got.append(entry.text)
        if got.count("slow 1") == 1 and entry.text == "slow 1":
            release.wait(30)

    def say(key, number):
        run = agent.send(f"{key} {number}", user=user, key=key)
        advance(run.thread_id, run.pk)
        for worker in workers:
            worker.sweep()

    agent, workers = agent_with(deliver=deliver), [deliveries.Deliverer(), deliveries.Deliverer()]
    for worker in workers:
        worker.queues = None
    with FunctionModel(lambda request: request.turns[-1].parts[0].text):
        say("slow", 1)
        eventually(lambda: got)
        say("slow", 2)
        say("fast", 1)
    eventually(lambda: got == ["slow 1", "fast 1"])
    # As when the worker has died, and its lease has lapsed.
    Delivery.objects.update(due_at=database_time(-1))
    workers.append(deliveries.Deliverer())
    workers[-1].queues = None
    workers[-1].sweep()
    eventually(lambda: not Delivery.objects.exists())
    release.set()
    eventually(lambda: not any(thread.name == "agentenkit-deliver" for thread in threading.enumerate()))
    assert [text for text in got if "slow" in text] == ["slow 1", "slow 1", "slow 2"]


@pytest.mark.django_db(transaction=True)
def test_a_hook_keeps_its_lease_only_until_its_time_is_up(user, monkeypatch, configure):
    configure(LEASE_SECONDS=0.2)
    monkeypatch.setattr(delivery, "TIMEOUT", 0)
    got, release = [], threading.Event()

    def deliver(self, ctx, entry):
        got.append(ctx.idempotency_key)
        if len(got) == 1:
            release.wait(30)

    worker, run = deliveries.Deliverer(), agent_with(deliver=deliver).send("Hello", user=user)
    worker.queues = None
    with ScriptedModel("Hi"):
        advance(run.thread_id, run.pk)
    eventually(lambda: worker.sweep() or not Delivery.objects.exists())
    release.set()
    eventually(lambda: not any(thread.name == "agentenkit-deliver" for thread in threading.enumerate()))
    assert len(got) > len(set(got)) == 1


def test_a_cut_off_answer_is_delivered_with_its_note(user):
    agent, got = recording()
    with ScriptedModel(testing.say("It is safe to", truncated=True)):
        agent.run("Go", user=user)
    assert got == [("It is safe to\n\n[This answer was cut off before its end.]",)]

import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone
from pydantic import BaseModel

from agentenkit import Refused, RunContext, access, actions, feed, testing, tool
from agentenkit.actions import Upload
from agentenkit.llm.types import ModelFailure
from agentenkit.models import Attachment, Event, Message, Run, Thread
from agentenkit.testing import FunctionModel, ScriptedModel, call
from agentenkit.worker import sweeper
from tests.support.engine import agent_with, in_thread, results, said, transcript
from tests.support.files import PNG
from tests.support.users import make_user

pytestmark = pytest.mark.django_db


def stored(settings):
    files = [path for path in Path(settings.MEDIA_ROOT).rglob("*") if path.is_file()]
    return [len(files), *(model.objects.count() for model in (Thread, Run, Message, Event, Attachment))]


@pytest.mark.parametrize(
    ("limits", "given", "reason", "cause"),
    [
        ({}, {"prompt": "x" * 32_001}, "too_large", "32001 characters, and the limit is 32000"),
        ({}, {"prompt": " \n"}, "invalid", "empty"),
        ({}, {"extra": {"a": "x" * 66_000}}, "too_large", "65536 bytes"),
        ({"MAX_JSON_DEPTH": 2}, {"extra": {"a": [[1]]}}, "too_large", "2 levels"),
        ({"MAX_UPLOAD_BYTES": 10}, {"uploads": [Upload("a.png", PNG)]}, "too_large", "“a.png” is larger"),
        ({"MAX_UPLOADS": 1}, {"uploads": [Upload("a.png", PNG)] * 2}, "too_large", "1 files at most"),
        ({}, {"uploads": [Upload("a.png", PNG), Upload("a.txt", bytes(9))]}, "invalid", "not a kind of file"),
        ({}, {"uploads": [Upload("a", url="file:///etc/passwd", media_type="image/png")]}, "invalid", "http"),
        ({"MAX_SENDS_PER_MINUTE": 1}, {"uploads": [Upload("a.png", PNG)]}, "rate_limited", "too fast"),
        ({"MAX_ACTIVE_RUNS": 1}, {}, "too_many_runs", "too many"),
        ({"MAX_QUEUED_RUNS": 1}, {}, "queue_full", "busy"),
        ({}, {"model": "dear"}, "invalid", "that model"),
        ({}, {"provider_options": {"temperature": 2}}, "invalid", "temperature"),
        ({}, {"provider_options": {"extra_headers": {}}}, "invalid", "extra_headers"),
        ({}, {"agent": "nobody"}, "invalid", "no assistant"),
        ({}, {"thread_id": "nonsense"}, "not_found", "does not exist"),
        ({}, {"edit_message_id": uuid.uuid4()}, "invalid", "not a message of yours"),
    ],
)
def test_a_refusal_names_its_cause_and_stores_nothing(user, configure, settings, limits, given, reason, cause):
    agent = agent_with(provider_options={"temperature": [0, 1]})
    actions.send(user, "First", agent=agent.name)
    configure(**limits)
    before = stored(settings)
    with pytest.raises(Refused, match=cause) as refused:
        actions.send(user, **{"prompt": "Hi", "agent": agent.name} | given)
    assert (refused.value.reason, stored(settings)) == (reason, before)
    assert bool(refused.value.retry_after) == (refused.value.status == 429)


def test_a_client_may_choose_what_the_agent_lists(user, configure):
    large = ScriptedModel("Hi")
    configure(MODELS={"default": ScriptedModel(), "large": large})
    agent = agent_with(models=["large"], provider_options={"temperature": [0, 1]}, max_steps=5)
    run = actions.send(user, "Go", agent=agent.name, model="large", provider_options={"temperature": 1}, max_steps=99)
    assert (testing.finish(run).max_steps, large.requests[0].options) == (5, {"temperature": 1})


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [("", ""), ("anyone", "vusp"), ("users", "usp"), ("staff", "s"), ("testapp.request_refund", "p")],
)
def test_access_decides_who_may_start_an_agent(rule, allowed):
    people = {"v": access.Visitor("key"), "u": make_user(), "s": make_user(is_staff=True)}
    people |= {"p": make_user("testapp.request_refund"), "i": make_user(is_active=False)}
    agent = agent_with(access=rule)
    assert "".join(name for name in "vusp" if access.can_start(people[name], agent)) == allowed
    assert access.can_start(people["i"], agent) == (rule == "anyone")


@pytest.mark.django_db(transaction=True)
def test_the_same_message_sent_twice_at_once_makes_one_turn_and_one_thread(user):
    agent = agent_with()
    sends = [in_thread(actions.send, user, "Hi", agent=agent.name, client_message_id="m1") for _ in range(6)]
    assert len({send.result(30).pk for send in sends}) == 1
    assert (Thread.objects.count(), Message.objects.count()) == (1, 1)
    assert actions.send(make_user(), "Hi", agent=agent.name, client_message_id="m1").pk != sends[0].result().pk


def test_messages_of_one_clock_tick_keep_their_order(user):
    now = timezone.now()
    said_at_once = [{"role": "user", "text": str(n), "created_at": now} for n in range(30)]
    thread = agent_with().import_history(said_at_once, user=user)
    assert [entry.text for entry in feed.snapshot(user, thread.pk).page.entries] == [str(n) for n in range(30)]


def test_files_reach_the_model_as_they_were_saved(user):
    text = Upload("Résumé.TXT", "\ufeffcafé\r\nzwei\r\n".encode())
    linked = Upload("far.png", url="https://example.com/far.png", media_type="image/png")
    run = actions.send(user, "", agent=agent_with().name, uploads=[text, Upload("shot.txt", PNG), linked])
    with ScriptedModel("Seen") as model:
        testing.finish(run)
    note, image, link = model.requests[0].turns[0].parts
    assert note.text == '[The attached file "Résumé.TXT":]\ncafé\r\nzwei\r\n'
    assert (image.name, image.media_type, image.data) == ("shot.txt", "image/png", PNG)
    assert (link.name, link.media_type, link.url) == ("far.png", "image/png", linked.url)
    with pytest.raises(Refused, match="not yours"):
        actions.open_attachment(make_user(), Attachment.objects.first().pk)


class Paid(BaseModel):
    total: int = 0


@tool(atomic=True)
def pay(ctx: RunContext, amount: int):
    ctx.state.total += amount


@pytest.mark.parametrize("way", ["edit", "regenerate"])
def test_going_back_restores_the_state_and_tells_both_what_still_stands(user, way):
    agent = agent_with(pay, state_model=Paid)
    with ScriptedModel(call("pay", amount=1), "One", call("pay", amount=5), "Five", "New", "Newer") as model:
        thread = agent.run("First", user=user).thread
        asked = agent.run("Second", user=user, thread=thread).messages.get(role="user")
        if way == "edit":
            run = actions.send(user, "Changed", thread_id=thread.pk, edit_message_id=asked.pk)
        else:
            run = actions.regenerate(user, thread.pk)
        assert testing.finish(run).thread.state == {"total": 1}
        testing.finish(actions.regenerate(user, thread.pk))
    assert transcript(thread)[2:] == [("user", "Changed" if way == "edit" else "Second"), ("assistant", "Newer")]
    assert Message.objects.filter(superseded=True, text="Five").exists()
    for request in model.requests[4:]:
        (note,) = [text for _role, text in said(request) if "still stand" in text]
        assert ('pay {"amount":5} ran' in note, '"amount":1' in note) == (True, False)
    (shown,) = [entry.text for entry in feed.snapshot(user, thread.pk).page.entries if entry.role == "system"]
    assert shown == "This was already done, and stays done: Pay."


def test_retry_goes_on_from_the_committed_steps(user):
    with ScriptedModel(call("pay", amount=5), ModelFailure("rejected", "no"), "Paid") as model:
        failed = testing.finish(agent_with(pay, state_model=Paid).enqueue("Go", user=user))
        again = testing.finish(actions.retry(user, failed.thread_id))
    assert (failed.status, again.text, again.thread.state) == ("FAILED", "Paid", {"total": 5})
    assert len(results(model.requests[2])) == 1
    with pytest.raises(Refused, match="no failed or stopped"):
        actions.retry(user, failed.thread_id)


def test_a_key_makes_a_run_once(user):
    agent = agent_with()
    first = agent.enqueue("Report", idempotency_key="monday")
    assert agent.enqueue("Report", idempotency_key="monday") == first != agent.enqueue("Report", idempotency_key="x")
    assert Thread.objects.count() == 2


def test_a_run_for_later_stays_out_of_the_thread_until_it_is_due_and_the_thread_is_free(user):
    agent = agent_with(state_model=Paid)
    with FunctionModel(lambda request: "Done"):
        thread = agent.run("Now", user=user).thread
        later = agent.enqueue(
            "Later", user=user, thread=thread, state={"total": 3}, run_at=timezone.now() + timedelta(1)
        )
        sweeper.handle_deadlines()
        meanwhile = actions.send(user, "Meanwhile", thread_id=thread.pk)
        for _pass in range(2):
            Run.objects.filter(pk=later.pk).update(next_wake_at=timezone.now() - timedelta(1))
            sweeper.handle_deadlines()
            testing.finish(meanwhile)
        later.refresh_from_db()
        assert later.scheduled is None
        assert testing.finish(later).thread.state == {"total": 3}
    assert [text for role, text in transcript(thread) if role == "user"] == ["Now", "Meanwhile", "Later"]


def test_a_visitor_keeps_their_threads_on_logging_in(client, user):
    session = client.session
    session["agentenkit_visitor"] = "key"
    session.save()
    run = actions.send(access.Visitor("key"), "Hi", agent=agent_with(access="anyone").name)
    client.force_login(user)
    assert (list(access.threads(user)), list(access.threads(access.Visitor("key")))) == ([run.thread], [])


def test_threads_come_a_page_at_a_time_and_can_be_searched(user):
    agent = agent_with()
    made = [
        agent.import_history([{"role": "user", "text": "Hi"}, {"role": "assistant", "text": f"n{n}."}], user=user)
        for n in range(35)
    ]
    Thread.objects.update(updated_at=timezone.now())
    first, after = actions.list_threads(user)
    rest, end = actions.list_threads(user, after=after)
    assert (len(first), end, set(first + rest)) == (30, None, set(made))
    assert actions.list_threads(user, search="N7.")[0] == [made[7]]

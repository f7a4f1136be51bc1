"""The queue of conversations worth reading, and the overview's satisfaction."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentenkit import Ask, HandOver, actions, feed, testing, tool, trials
from agentenkit.models import AuditRecord, Feedback, Thread
from agentenkit.testing import ScriptedModel, call
from tests.feedback.test_ratings import answered
from tests.support.console import MODERATE, READ, TENANTS, make_operator, talk, url
from tests.support.engine import agent_with
from tests.support.users import client_for

pytestmark = pytest.mark.django_db
Flag = Thread.Flag


@tool(approval=True)
def pay(amount: int):
    return "Paid"


@tool
def crash():
    raise RuntimeError


def rated(user, rating="down", comment="", **options):
    answer = answered(user, **options)
    actions.rate(user, answer.thread_id, answer.pk, rating, comment)
    return answer


def queue(operator, **query):
    rows = client_for(operator).get(url("reviewqueue_changelist"), query).context["rows"]
    return {thread.pk: thread.review_reasons for thread, _owner, _run in rows}


def seen(*threads):
    return {"seen": [f"{each.pk} {Thread.objects.get(pk=each.pk).flag_version}" for each in threads]}


def mark(operator, form):
    return client_for(operator).post(url("reviewqueue_mark"), form, follow=True)


def test_each_reason_puts_a_thread_in_the_queue_and_nothing_else_does(user):
    ask, leave = tool(lambda: Ask("Sure?"), name="ask"), tool(lambda: HandOver("Angry"), name="leave")
    agent = agent_with(pay, crash, ask, leave)

    def chat(name, then=lambda run: run, **arguments):
        with ScriptedModel(call(name, **arguments), *([] if name == "leave" else ["Done"])):
            return then(testing.finish(actions.send(user, "Hi", agent=agent.name))).thread_id

    chat("pay", lambda run: testing.approve(run, user), amount=1)
    chat("ask", lambda run: testing.reject(run, user))
    rated(user, "up")
    actions.send(user, "Hi", agent=agent.name).stop()
    regenerated = answered(user)
    threads = {
        Flag.THUMBS_DOWN: rated(user).thread_id,
        Flag.FAILED: talk(user, {"fault": 400}).thread_id,
        Flag.TOOL_FAILED: chat("crash"),
        Flag.REJECTED: chat("pay", lambda run: testing.reject(run, user), amount=1),
        Flag.EDITED: chat("pay", lambda run: testing.approve(run, user, arguments={"amount": 2}), amount=1),
        Flag.HANDED_OVER: chat("leave"),
        Flag.REGENERATED: actions.regenerate(user, regenerated.thread_id).thread_id,
    }
    operator = make_operator()
    assert list(queue(operator).items()) == [(pk, [flag]) for flag, pk in reversed(threads.items())]
    for flag in Flag:
        assert list(queue(operator, reason=flag.name.lower())) == [threads[flag]]
    assert len(queue(operator, agent=agent.name)) == 4
    assert len(queue(operator, reason="odd", p="x")) == 7
    assert actions.flag_counts(operator) == dict.fromkeys(Flag, 1)
    assert Thread.objects.get(pk=regenerated.thread_id).flagged_run_id == regenerated.run_id


def test_a_thumbs_down_that_is_taken_back_leaves_the_queue(user):
    operator, first = make_operator(), rated(user)
    second = rated(user, thread_id=first.thread_id)
    actions.rate(user, first.thread_id, first.pk, "up")
    assert queue(operator) == {first.thread_id: [Flag.THUMBS_DOWN]}
    actions.rate(user, first.thread_id, second.pk, None)
    assert queue(operator) == {}


def test_a_review_is_audited_is_not_shown_to_the_user_and_lasts_until_something_new(user):
    operator, answer = make_operator(), rated(user, comment="Old complaint")
    follower, form = feed.Follower(user, answer.thread_id), seen(answer.thread)
    follower.catch_up()
    assert form["seen"][0] in client_for(operator).get(url("thread_change", answer.thread_id)).text
    assert all("1 conversation is marked" in mark(operator, form).text for _twice in range(2))
    assert (queue(operator), AuditRecord.objects.get(action="reviewed").actor) == ({}, str(operator.pk))
    assert not any(isinstance(update, feed.Happened) for update in follower.catch_up())
    assert Thread.objects.get().updated_at == answer.thread.updated_at

    later = rated(user, comment="New complaint", thread_id=answer.thread_id)
    page = client_for(operator).get(url("reviewqueue_changelist")).text
    assert ("New complaint" in page, "Old complaint" in page) == (True, False)
    actions.rate(user, later.thread_id, later.pk, None)
    assert queue(operator) == {}


def test_what_came_after_the_operator_looked_stays_in_the_queue(user):
    operator, answers = make_operator(), [rated(user) for _each in range(3)]
    form = seen(*(answer.thread for answer in answers))
    actions.rate(user, answers[0].thread_id, answers[0].pk, "down", "And it is wrong")
    answers[1].thread.delete()
    assert "1 conversation has something new" in mark(operator, form).text
    assert list(queue(operator)) == [answers[0].thread_id]


def test_content_needs_the_permission_to_read_and_marking_that_to_moderate(user):
    answer = rated(user, comment="Complaint")
    page = client_for(make_operator(without=[READ, MODERATE])).get(url("reviewqueue_changelist")).text
    assert str(answer.thread_id) in page
    assert not any(text in page for text in ("Complaint", "Hello", ">Hi<", "Mark as reviewed"))
    page = client_for(make_operator()).get(url("reviewqueue_changelist")).text
    assert all(text in page for text in ("Complaint", "Hello", ">Hi<", "Mark as reviewed"))
    assert mark(make_operator(without=[MODERATE]), seen(answer.thread)).status_code == 403


def test_the_queue_s_queries_do_not_grow_with_its_rows(user):
    console, counts = client_for(make_operator()), []
    for _more in range(3):
        rated(user, comment="No")
        with CaptureQueriesContext(connection) as captured:
            console.get(url("reviewqueue_changelist"))
        counts.append(len(captured))
    assert counts[1] == counts[2]


def satisfaction(operator):
    charts = client_for(operator).get(url("overview_changelist")).context["charts"]
    (chart,) = (each for each in charts if each.name == "satisfaction")
    return chart.total, [bar.label for bar in chart.bars[-3:]]


def test_the_overview_charts_satisfaction_by_day_and_tenant_also_of_deleted_threads(user, configure):
    answers = [rated(user, rating) for rating in ("down", "up", "up", "down", "up")]
    Feedback.objects.filter(message=answers[0]).update(updated_at=timezone.now() - timedelta(days=2))
    Thread.objects.exclude(pk=answers[-1].thread_id).update(scope="north")
    configure(POLICY=TENANTS)
    north, expected = make_operator(last_name="north"), ("50% (2 of 4)", ["0% (0 of 1)", "-", "67% (2 of 3)"])
    assert satisfaction(north) == expected
    Thread.objects.all().delete()
    assert satisfaction(north) == expected
    assert satisfaction(make_operator(last_name="south"))[0] == "-"


def test_a_trial_is_in_neither_the_queue_nor_the_chart(user):
    thread = trials.chat(agent_with(), trials.Trial(), user=user)
    rated(user, thread_id=thread.pk)
    operator = make_operator()
    assert (Feedback.objects.count(), queue(operator), satisfaction(operator)[0]) == (1, {}, "-")

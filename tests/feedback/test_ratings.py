"""Thumbs and comments, through the API and the page's forms, and `run.score`."""

import json
import uuid
from decimal import Decimal

import pytest
from ag_ui.core import RunAgentInput
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit import Agent, Policy, actions, feed, testing
from agentenkit.actions import data, moderation
from agentenkit.agui.server.renderer import Events
from agentenkit.api.renderer import ThreadRenderer
from agentenkit.errors import Refused
from agentenkit.models import Feedback, Score, Thread
from agentenkit.testing import ScriptedModel, call
from tests.api.clients import Api, events_in
from tests.support.console import TENANTS, make_operator, places_of, url
from tests.support.engine import agent_with
from tests.support.users import client_for, make_user

pytestmark = pytest.mark.django_db


class Shared(Policy):
    def threads(self, user):
        return Thread.objects.all()

    def can_write(self, user, thread):
        return True


def answered(user, *replies, agent=None, **options):
    """The last message of a finished run."""
    with ScriptedModel(*replies or ["Hello"]):
        run = actions.send(user, "Hi", **options or {"agent": (agent or agent_with()).name})
        return testing.finish(run).messages.latest("seq")


def rate(api, answer, rating, **fields):
    return api.post("feedback", threadId=str(answer.thread_id), entryId=str(answer.pk), rating=rating, **fields)


def shown(api, answer, **query):
    entries = api.history(answer.thread_id, **query)["entries"]
    return next(entry.get("feedback") for entry in entries if entry["id"] == str(answer.pk))


def test_a_rating_can_be_given_repeated_changed_and_withdrawn(user):
    api, answer = Api(user), answered(user)
    assert shown(api, answer) is None
    assert rate(api, answer, "down", comment=" Too short\x00 ").status_code == 204
    comment = Feedback.objects.get().comment
    assert comment.startswith("Too short")
    seq = Thread.objects.get().seq
    rate(api, answer, "down")
    assert (shown(api, answer), Thread.objects.get().seq) == ({"rating": "down", "comment": comment}, seq)
    rate(api, answer, "up")
    assert shown(api, answer) == shown(api, answer, before=str(seq)) == {"rating": "up", "comment": ""}
    assert (Feedback.objects.get().run, Thread.objects.get().updated_at) == (answer.run, answer.thread.updated_at)
    assert [rate(api, answer, None).status_code for _twice in range(2)] == [204, 204]
    assert (shown(api, answer), Feedback.objects.count()) == (None, 0)


def test_a_bad_request_is_refused_with_its_cause(user):
    api, answer, other = Api(user), answered(user), answered(user)
    good = {"threadId": str(answer.thread_id), "entryId": str(answer.pk), "rating": "up"}
    for change, status, cause in [
        ({"rating": "great"}, 400, "rating"),
        ({"rating": 1}, 400, "rating"),
        ({"comment": "x" * 2001}, 400, "2000 characters"),
        ({"entryId": str(answer.thread.messages.get(role="user").pk)}, 400, "assistant's answers"),
        ({"entryId": str(other.pk)}, 404, "not in this conversation"),
        ({"entryId": "first"}, 404, "not in this conversation"),
        ({"threadId": str(uuid.uuid4())}, 404, "does not exist"),
    ]:
        response = api.post("feedback", **good | change)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), change
    assert api.post("feedback", threadId=good["threadId"], entryId=good["entryId"]).status_code == 400
    moderation.set_locked(make_operator(), answer.thread_id, True)
    assert api.post("feedback", **good).json()["reason"] == "locked"
    assert not Feedback.objects.exists()


def test_a_subagent_s_answer_and_a_replaced_one_cannot_be_rated(user):
    helper = agent_with()
    answer = answered(user, call(helper.name, task="Help"), "Helped", "Done", agent=agent_with(helper))
    assert rate(Api(user), answer.thread.messages.get(text="Helped"), "up").status_code == 400
    actions.regenerate(user, answer.thread_id)
    assert rate(Api(user), answer, "up").status_code == 404


def test_a_visitor_rates_and_keeps_the_rating_on_logging_in(user):
    api = Api(None)
    thread = Thread.objects.get(pk=api.start(agent=agent_with(access="anyone").name))
    with ScriptedModel("Hello"):
        answer = testing.finish(thread.run).messages.latest("seq")
    assert rate(Api(None), answer, "up").status_code == 404
    assert rate(api, answer, "down", comment="No").status_code == 204
    api.client.force_login(user)
    assert shown(api, answer) == {"rating": "down", "comment": "No"}
    assert places_of(thread.visitor) <= {"Message.client_key"}


def test_each_person_is_shown_only_their_own_rating(user, configure):
    configure(POLICY=f"{__name__}.Shared")
    other, answer = make_user(), answered(user)
    followers = {each: feed.Follower(each, answer.thread_id) for each in (user, other)}
    for follower in followers.values():
        follower.catch_up()
    rate(Api(other), answer, "down", comment="Private")

    def told(viewer):
        text = ThreadRenderer(followers[viewer].cursor, "").render(followers[viewer].catch_up())
        (event,) = (each["payload"] for each in events_in(text.encode().splitlines()) if each["type"] == "FEEDBACK")
        return event["entryId"], event["rating"], event["comment"]

    assert (told(user), told(other)) == ((str(answer.pk), None, ""), (str(answer.pk), "down", "Private"))
    pages = [client_for(each).get("/chat/", {"thread": answer.thread_id}).text for each in (user, other)]
    assert ["Private" in page for page in pages] == [False, True]
    assert ["Private" in "".join(data.export_user(each, "json")) for each in (user, other)] == [False, True]


def test_a_rating_during_a_later_run_does_not_repeat_the_answer_over_ag_ui(user):
    first = answered(user, "Earlier")
    run = actions.send(user, "More", thread_id=first.thread_id)
    follower = feed.Follower(user, run.thread_id, feed.Cursor(run.turn_seq))
    given = RunAgentInput(thread_id="t", run_id="r", state={}, messages=[], tools=[], context=[], forwarded_props={})
    events = Events(given, run, run.turn_seq, "")
    assert "Earlier" in events.render(follower.catch_up())
    actions.rate(user, first.thread_id, first.pk, "up")
    with ScriptedModel("Later"):
        testing.finish(run)
    text = events.render(follower.catch_up())
    assert ("Earlier" in text, "Later" in text) == (False, True)


def test_the_form_works_without_a_script_and_a_comment_stays_text(user):
    client, answer = client_for(user), answered(user)
    form = {"thread": answer.thread_id, "entry": answer.pk, "rating": "down", "comment": "</textarea><b>Bad"}
    assert client.post("/chat/feedback/", form).status_code == 303
    console = client_for(make_operator())
    for page in [
        client.get("/chat/", {"thread": answer.thread_id}),
        client.get("/chat/older/", {"thread": answer.thread_id}),
        console.get(url("thread_change", answer.thread_id)),
        console.get(url("run_change", answer.run_id)),
        console.get(url("reviewqueue_changelist")),
    ]:
        assert "&lt;/textarea&gt;&lt;b&gt;Bad" in page.text
    assert client.post("/chat/feedback/", form | {"rating": "sideways"}).status_code == 400


def test_a_chat_that_nobody_rated_never_reads_the_ratings(user):
    with CaptureQueriesContext(connection) as captured:
        answer = answered(user, call("missing"), "Hello")
        feed.Follower(user, answer.thread_id, feed.Cursor(0)).catch_up()
        feed.snapshot(user, answer.thread_id)
    assert Thread.objects.get().flags
    assert [query for query in captured if "agentenkit_feedback" in query["sql"]] == []


@pytest.mark.parametrize("form", ["json", "markdown"])
def test_exports_have_the_user_s_ratings(user, form):
    answer = answered(user)
    rate(Api(user), answer, "down", comment="Too short")
    answer.run.score("risk", 1, "Internal")
    for text in map("".join, [data.export_user(user, form), data.export_thread(answer.thread_id, form)]):
        assert ("Too short" in text, "Internal" in text) == (True, False)
    assert json.loads("".join(data.export_thread(answer.thread_id, "json")))["feedback"][0]["rating"] == "down"


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_redaction_removes_the_comments_on_that_turn_and_keeps_the_figures(user, role):
    first = answered(user)
    second = answered(user, thread_id=first.thread_id)
    for answer, comment in [(first, "Kept"), (second, "Quoted")]:
        actions.rate(user, answer.thread_id, answer.pk, "down", comment)
        answer.run.score("tone", 0.5, comment)
    moderation.redact(make_operator(), second.thread_id, second.run.messages.get(role=role).pk)
    assert (places_of("Quoted"), places_of("Kept")) == (set(), {"Feedback.comment", "Score.comment"})
    assert (Feedback.objects.count(), Score.objects.count()) == (2, 2)


def test_erasure_reaches_ratings_in_other_people_s_threads_within_the_operator_s_tenant(user, configure):
    configure(POLICY=f"{__name__}.Shared")
    for scope in ("north", "south"):
        answer = answered(make_user())
        Thread.objects.filter(pk=answer.thread_id).update(scope=scope)
        actions.rate(user, answer.thread_id, answer.pk, "down", f"Said in the {scope}")
    configure(POLICY=TENANTS)
    data.erase_user(user, operator=make_operator(last_name="north"))
    assert (places_of("in the north"), places_of("in the south")) == (set(), {"Feedback.comment"})
    user.delete()
    assert list(Feedback.objects.values_list("rater", "rating", "comment")) == [("", "down", "")] * 2


def test_a_score_replaces_the_last_of_its_name_and_is_on_the_run_s_page(user):
    run = answered(user).run
    run.score("resolved", False)
    run.score("resolved", True, comment="The ticket was closed")
    run.score("refund", Decimal("12.5"))
    assert dict(run.scores.values_list("name", "value")) == {"resolved": 1, "refund": 12.5}
    page = client_for(make_operator()).get(url("run_change", run.pk)).text
    assert ("The ticket was closed" in page, "12.5" in page) == (True, True)
    blind = make_operator(without=["agentenkit.read_transcript"])
    assert "The ticket was closed" not in client_for(blind).get(url("run_change", run.pk)).text


def test_on_output_can_score_its_run(user):
    class Scored(Agent):
        def on_output(self, ctx, output):
            ctx.run.score("length", len(output))

    assert answered(user, agent=agent_with(base=Scored)).run.scores.get().value == len("Hello")


def test_a_bad_score_is_refused_with_its_cause(user):
    run = answered(user).run
    for arguments, cause in [
        (("", 1), "name"),
        (("x" * 101, 1), "name"),
        (("tone", "good"), "number"),
        (("tone", float("nan")), "finite"),
        (("tone", 1, "x" * 2001), "comment"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run.score(*arguments)
    run.thread.delete()
    with pytest.raises(Refused):
        run.score("tone", 1)

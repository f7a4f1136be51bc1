import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentenkit import Network, actions, feed, testing, tool
from agentenkit.engine.compaction import INSTRUCTIONS
from agentenkit.engine.history import size_of
from agentenkit.llm.types import ModelFailure, Turn
from agentenkit.models import Message, Step
from agentenkit.parts import Text
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.support.engine import agent_with, results, said, transcript

pytestmark = pytest.mark.django_db


def chatter(turns):
    return [
        {"role": role, "text": f"{role} {n} " + "word " * 40} for n in range(turns) for role in ("user", "assistant")
    ]


def recording(requests, answer):
    def model(request):
        requests.append(request)
        return "They chatted." if request.instructions == INSTRUCTIONS else answer(request)

    return FunctionModel(model)


def test_an_imported_history_is_shown_and_sent(user):
    agent = agent_with()
    thread = agent.import_history([{"role": "user", "text": "Hi"}, {"role": "assistant", "text": "Hello"}], user=user)
    with ScriptedModel("Yes") as model:
        agent.run("Remember?", user=user, thread=thread)
    assert said(model.requests[0]) == [("user", "Hi"), ("assistant", "Hello"), ("user", "Remember?")]
    assert (thread.title, len(feed.snapshot(user, thread.pk).page.entries)) == ("Hi", 4)


def test_older_turns_are_summarised_once_and_people_still_see_them(user, configure):
    configure(MODELS={"default": {"MODEL": "openai:any", "CONTEXT_TOKENS": 2000}})
    agent, requests = agent_with(), []
    thread = agent.import_history(chatter(50), user=user)
    with recording(requests, lambda request: "Sure"):
        agent.run("First", user=user, thread=thread)
        summaries = Step.objects.filter(kind="summary").count()
        agent.run("Second", user=user, thread=thread)
    assert 1 < summaries == Step.objects.filter(kind="summary").count()
    assert max(size_of(request.turns) for request in requests) < 2000 * 4
    sent = said(requests[-1])
    assert (sent[0][1].endswith("They chatted."), sent[1][0], sent[-1][1]) == (True, "user", "Second")
    assert len(transcript(thread)) == 104


def test_a_call_and_its_result_stay_together(configure):
    configure(MODELS={"default": {"MODEL": "openai:any", "CONTEXT_TOKENS": 1000}})
    requests = []
    with recording(requests, lambda request: call("read") if len(requests) < 15 else "Done"):
        agent_with(tool(lambda: "text " * 120, name="read")).run("Go")
    assert Step.objects.filter(kind="summary").exists()
    for request in requests:
        asked = [part.id for turn in request.turns for part in turn.parts if getattr(part, "type", "") == "call"]
        assert asked == [result.id for result in results(request)]


def test_a_context_that_the_provider_finds_full_is_summarised(user):
    agent = agent_with()
    thread = agent.import_history(chatter(20), user=user)
    with recording([], lambda r: ModelFailure("context_length", "full") if len(r.turns) > 30 else "It fits"):
        assert agent.run("Go", user=user, thread=thread).text == "It fits"


def test_an_edit_before_the_summarys_end_discards_it(user, configure):
    configure(MODELS={"default": {"MODEL": "openai:any", "CONTEXT_TOKENS": 2000}})
    agent, requests = agent_with(), []
    thread = agent.import_history(chatter(20), user=user)
    with recording(requests, lambda request: "Sure"):
        agent.run("Go", user=user, thread=thread)
        first = Message.objects.order_by("seq").first()
        testing.finish(actions.send(user, "Afresh", thread_id=thread.pk, edit_message_id=first.pk))
    assert said(requests[-1]) == [("user", "Afresh")]


def test_a_turn_in_a_long_thread_writes_and_queries_as_in_a_short_one(user):
    agent, costs = agent_with(), []
    for turns in (25, 2500):
        thread = agent.import_history(chatter(turns), user=user)
        with ScriptedModel("Hello"), CaptureQueriesContext(connection) as queries:
            testing.finish(actions.send(user, "Hi", thread_id=thread.pk))
            entries = feed.snapshot(user, thread.pk).page.entries
        written = sum(len(each["sql"]) for each in queries if each["sql"].startswith(("INSERT", "UPDATE")))
        costs.append((len(queries), len(entries), written))
    assert costs[0][:2] == costs[1][:2]
    assert costs[1][2] == pytest.approx(costs[0][2], rel=0.03)


def test_routing_summaries_and_titles_get_the_filtered_and_shortened_history(user):
    def get_history(self, ctx, turns):
        return [Turn(turn.role, [Text(part.text.replace("word", "****")) for part in turn.parts]) for turn in turns]

    desk = agent_with(base=Network, agents=[agent_with()], get_history=get_history, model_titles=True)
    requests = []
    with recording(requests, lambda r: ModelFailure("context_length", "full") if len(r.turns) > 30 else "Fine"):
        desk.run("A word", user=user)
        desk.run("Go", user=user, thread=desk.import_history(chatter(20), user=user))
    assert set(Step.objects.values_list("kind", flat=True)) == {"route", "answer", "title", "summary"}
    assert not any("word" in text for request in requests for _role, text in said(request))

"""A provider's cache holds only up to the first change, so each request must extend the one before."""

import json
from dataclasses import replace
from itertools import count, pairwise

import pytest
from django.core.files.base import ContentFile
from pydantic import BaseModel

from agentenkit import Network, RunContext, ToolResult, actions, testing, tool
from agentenkit.actions import exports
from agentenkit.actions.attachments import Upload
from agentenkit.llm.types import Turn
from agentenkit.memory import Memories
from agentenkit.models import Message
from agentenkit.parts import Text
from agentenkit.testing import ScriptedModel, call
from tests.llm.provider import KEY, Answer
from tests.llm.streams import ANTHROPIC, APIS, ARGUMENTS, REASONING
from tests.support.engine import agent_with, in_thread, said
from tests.support.users import make_user
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db(transaction=True)

PDF = b"%PDF-1.4\n1 0 obj<<>>endobj\ntrailer<<>>\n%%EOF"


class Trip(BaseModel):
    cities: list[str] = []


@tool(approval=True)
def weather(ctx: RunContext, city: str) -> dict:
    ctx.state.cities.append(city)
    Effect.objects.update(name=f"Trip to {city}")
    return {"sky": "rain", "at": city}


def page(zoom, tools=("pan", "zoom")):
    context = [{"description": "Zoom", "value": zoom}] if zoom else []
    return {"tab": "a", "tools": [{"name": name} for name in tools], "context": context}


def blocks(body):
    """The request as a provider's cache reads it: all but the conversation, and then each block with its role."""
    body = json.loads(
        json.dumps(body), object_hook=lambda each: {k: v for k, v in each.items() if k != "cache_control"}
    )
    messages = body.pop(next(name for name in ("messages", "input", "contents") if name in body))
    found = [body]
    for message in messages:
        key = next((name for name in ("content", "parts") if isinstance(message.get(name), list)), None)
        found += [message | {key: block} for block in message[key]] if key else [message]
    return [json.dumps(each) for each in found]


def assert_each_extends(bodies):
    assert len(bodies) > 1
    for earlier, later in pairwise(map(blocks, bodies)):
        assert later[: len(earlier)] == earlier


def rebuilding(self, ctx, turns):
    return [Turn(turn.role, turn.parts, turn.provider) for turn in turns]


def scrubbing(self, ctx, request):
    for turn in request.turns:
        turn.parts = [replace(p, text=p.text.replace("4111", "#")) if isinstance(p, Text) else p for p in turn.parts]


@pytest.mark.parametrize("name", APIS)
def test_with_every_feature_on_each_request_extends_the_one_before(configure, provider, user, name):
    configure(MODELS={"default": {"MODEL": name, "BASE_URL": provider.url, "API_KEY": KEY}})
    today = ["Today is Monday."]
    features = {"state_model": Trip, "browser_tools": True, "describe_date": lambda self, ctx: today[0]}
    planner = agent_with(weather, Memories(), instructions="Plan.", before_model=scrubbing, **features)
    checker = agent_with(instructions="Check.", get_history=rebuilding, **features)
    network = agent_with(
        base=Network,
        agents=[planner, checker],
        route=lambda self, ctx: [planner, checker, None][len(ctx.agents_run)],
        browser_tools=True,
        subject_model=Effect,
    )
    answer, calling = Answer(APIS[name](reasoning=REASONING)), Answer(APIS[name]((), REASONING, ARGUMENTS))

    def send(text, reply, **options):
        provider.answer = reply
        return testing.finish(actions.send(user, text, **options))

    files = [Upload("notes.txt", b"Card 4111"), Upload("map.pdf", PDF)]
    subject = Effect.objects.create(name="Trip")
    thread = send("One", answer, agent=network.name, subject=subject, page=page(1), uploads=files).thread
    waiting = send("Two", calling, thread_id=thread.pk, page=page(1, ("zoom", "pan")))
    actions.browser_tools.offer(user, thread.pk, page(2))
    provider.answer = answer
    assert testing.approve(waiting, user, arguments={"city": "Bonn"}).status == "COMPLETED"
    today[0] = "Today is Tuesday."
    assert send("Three", Answer(APIS[name]([" "])), thread_id=thread.pk, page=page("4111")).status == "FAILED"
    provider.answer = answer
    assert testing.finish(actions.retry(user, thread.pk)).status == "COMPLETED"
    send("Four", answer, thread_id=thread.pk, page=page(None))

    for instructions in ("Plan.", "Check."):
        bodies = [each.body for each in provider.received if instructions in json.dumps(each.body)]
        assert_each_extends(bodies)
        last = json.dumps(bodies[-1])
        counts = [last.count(text) for text in ("page shows", "conversation is about", "Monday", "Tuesday")]
        assert counts == [4, 2, 1, 1]
        assert ("4111" in last) == (instructions == "Check.")


@pytest.mark.once
@pytest.mark.parametrize("name", [ANTHROPIC])
def test_requests_extend_each_other_past_a_queue_a_person_and_a_tools_files(configure, provider, user, name):
    configure(MODELS={"default": {"MODEL": name, "BASE_URL": provider.url, "API_KEY": KEY}})
    endings = [True, False]

    @tool(name="weather", approval=True)
    def report(city: str) -> ToolResult:
        files = [ContentFile(PDF, name="map.pdf"), ContentFile(b"Rain", name="sky.txt")]
        return ToolResult("Rain", files=files, final=endings.pop())

    agent, operator = agent_with(report, browser_tools=True), make_user(is_superuser=True)
    answer, calling = Answer(APIS[name](reasoning=REASONING)), Answer(APIS[name]((), REASONING, ARGUMENTS))
    zooms = count(1)

    def send(reply, **options):
        provider.answer = reply
        return actions.send(user, "Go", agent=agent.name, page=page(next(zooms)), **options)

    thread = testing.finish(send(answer)).thread
    for _ending in range(2):
        waiting = testing.finish(send(calling, thread_id=thread.pk))
        queued = send(answer, thread_id=thread.pk, if_busy="queue")
        testing.approve(waiting, user)
        assert testing.finish(queued).status == "COMPLETED"
    testing.finish(send(calling, thread_id=thread.pk))
    testing.finish(send(answer, thread_id=thread.pk, if_busy="interrupt"))
    testing.finish(send(calling, thread_id=thread.pk))
    thread.hand_over(operator=operator)
    send(answer, thread_id=thread.pk)
    thread.reply(operator, "Hello")
    send(answer, thread_id=thread.pk)
    testing.finish(thread.hand_back())
    testing.finish(send(answer, thread_id=thread.pk))

    assert len(provider.received) == 11
    assert_each_extends([each.body for each in provider.received])


def test_a_router_s_requests_extend_each_other(user):
    first, second = agent_with(), agent_with()
    network = agent_with(base=Network, agents=[first, second])
    turn = [call("select_agent", name=first.name), "A", call("select_agent", name=second.name), "B", call("done")]
    with ScriptedModel(*turn, *turn) as model:
        network.run("Two", thread=network.run("One", user=user).thread)
    routed = [said(request) for request in model.requests if request.kind == "route"]
    assert [later[: len(earlier)] for earlier, later in pairwise(routed)] == routed[:-1]


def chat(user, agent, zooms):
    thread_id = None
    with ScriptedModel(*["Yes"] * len(zooms)) as model:
        for zoom in zooms:
            run = testing.finish(actions.send(user, "Go", agent=agent.name, thread_id=thread_id, page=page(zoom)))
            thread_id = run.thread_id
    return run.thread, model.requests


def test_only_a_change_is_stored_and_a_window_keeps_the_latest(user):
    agent = agent_with(browser_tools=True, get_history=lambda self, ctx, turns: turns[-3:])
    thread, requests = chat(user, agent, [111, 222, 222, 222, 222])
    stored = [set(each.context) - {"user"} for each in thread.messages.filter(role="assistant").order_by("seq")]
    assert stored == [{"date", "page"}, {"page"}, set(), set(), set()]
    assert (str(said(requests[-1])).count("222"), "111" in str(said(requests[-1]))) == (1, False)
    assert "111" in "".join(exports.as_json(exports.thread_record(thread)))


def test_what_was_told_for_one_user_is_not_told_for_another(user):
    agent = agent_with(describe_subject=lambda self, ctx: f"As {ctx.user.username} sees it")
    other = make_user()
    with ScriptedModel("Yes", "Yes") as model:
        thread = agent.run("Go", user=user, subject=Effect.objects.create()).thread
        agent.run("Go", user=other, thread=thread)
    assert [text for _role, text in said(model.requests[1]) if "sees" in text] == [f"As {other.username} sees it"]


def test_a_redaction_removes_what_pages_showed(user):
    thread, _requests = chat(user, agent_with(browser_tools=True), [111, 222])
    actions.moderation.redact(make_user(is_superuser=True), thread.pk, thread.messages.earliest("seq").pk)
    assert not Message.objects.exclude(context={}).exists()


def test_an_answer_that_was_under_way_at_a_redaction_stores_no_page(user):
    def redact(self, ctx, reply):
        asked = Message.objects.get(role="user")
        in_thread(actions.moderation.redact, make_user(is_superuser=True), asked.thread_id, asked.pk).result(20)

    chat(user, agent_with(browser_tools=True, after_model=redact), [111])
    assert Message.objects.get(role="assistant").context == {}

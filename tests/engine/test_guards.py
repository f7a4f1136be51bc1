"""No request leaves for a model, and no model's text reaches a person, without the guards of the agents around it."""

import re
from dataclasses import replace

import pytest
from pydantic import BaseModel

from agentenkit import Network, Refused, RunFailed, testing, tool
from agentenkit.engine.compaction import INSTRUCTIONS
from agentenkit.engine.final_answer import TITLE
from agentenkit.llm.types import ModelFailure, Reply, Result
from agentenkit.models import Event, Message, Step, Thread
from agentenkit.parts import Text
from agentenkit.testing import FunctionModel, ScriptedModel, call
from tests.support.engine import agent_with, results, said

pytestmark = pytest.mark.django_db
CARD = "4111111111111111"


def scrubbed(parts):
    return [
        replace(part, text=re.sub(r"\d{16}", "[card]", part.text)) if isinstance(part, Text | Result) else part
        for part in parts
    ]


def scrub_history(self, ctx, turns):
    return [replace(turn, parts=scrubbed(turn.parts)) for turn in turns]


def scrub_request(self, ctx, request):
    request.turns = scrub_history(self, ctx, request.turns)
    request.instructions = request.instructions.replace(CARD, "[card]")


def scrub_reply(self, ctx, reply):
    return Reply(scrubbed(reply.parts))


def add_disclaimer(self, ctx, reply):
    reply.parts.append(Text("\n\nThis is not advice."))


def swap_instructions(self, ctx, request):
    return replace(request, instructions="Be a pirate.", tools=[], options={"max_tokens": 5})


scrubbers = pytest.mark.parametrize(
    "scrubber", [{"before_model": scrub_request}, {"get_history": scrub_history}], ids=lambda hook: next(iter(hook))
)


def small_model(requests):
    """Its context holds 30 turns."""

    def answer(request):
        requests.append(request)
        return ModelFailure("context_length", "full") if len(request.turns) > 30 else "Fine"

    return FunctionModel(answer)


def long_thread(agent, user, text):
    return agent.import_history([{"role": role, "text": text} for role in ("user", "assistant") * 20], user=user)


def leaks(requests):
    return [request for request in requests if "4111" in repr((request.instructions, request.turns))]


@scrubbers
@pytest.mark.parametrize("holder", ["network", "member", "nested member"])
def test_routing_summaries_and_titles_are_scrubbed(user, scrubber, holder):
    member = agent_with(**({} if holder == "network" else scrubber))
    if holder == "nested member":
        member = agent_with(base=Network, agents=[member])
    desk = agent_with(base=Network, agents=[member], model_titles=True, **(scrubber if holder == "network" else {}))
    requests = []
    with small_model(requests):
        desk.run(f"My card is {CARD}", user=user)
        desk.run("Go", user=user, thread=long_thread(desk, user, f"It is {CARD}"))
    assert set(Step.objects.values_list("kind", flat=True)) == {"route", "answer", "title", "summary"}
    assert not leaks(requests)


@scrubbers
def test_an_earlier_summary_is_scrubbed_for_the_next(user, scrubber):
    agent, requests = agent_with(**scrubber), []
    thread = long_thread(agent, user, "Hello there")
    Thread.objects.update(summary=f"The card is {CARD}", summary_seq=1)
    with small_model(requests):
        agent.run("Go", user=user, thread=thread)
    assert "The card is [card]" in said(requests[1])[0][1]
    assert not leaks(requests)


@scrubbers
def test_a_parents_scrubber_covers_its_subagents_at_any_depth(scrubber):
    inner = agent_with(tool(lambda: CARD, name="look"))
    outer = agent_with(inner)
    script = call(outer.name, task="Ask"), call(inner.name, task="Look"), call("look"), "Found", "Told", "Done"
    with ScriptedModel(*script) as model:
        agent_with(outer, **scrubber).run("Go")
    assert results(model.requests[3])[0].text == "[card]"


def test_what_an_inner_agent_adds_passes_the_guards_around_it():
    def add_card(self, ctx, request):
        request.turns[-1].parts.append(Text(CARD))

    child = agent_with(instructions=f"Charge {CARD}", before_model=add_card)
    member = agent_with(child, before_model=add_card)
    desk = agent_with(base=Network, agents=[member], instructions=f"Mind {CARD}", before_model=scrub_request)
    with ScriptedModel(member.name, call(child.name, task="Pay"), "Paid", "Done", call("done")) as model:
        desk.run("Go")
    assert model.requests[2].instructions == "Charge [card]"
    assert not leaks(model.requests)


@scrubbers
def test_a_cut_cannot_hide_a_secret_from_a_scrubber(user, configure, scrubber):
    configure(MAX_RESULT_CHARS_FOR_MODEL=1000, MODELS={"default": {"MODEL": "openai:any", "CONTEXT_TOKENS": 2000}})
    agent = agent_with(tool(lambda: "x" * 990 + CARD + "y" * 50, name="look"), model_titles=True, **scrubber)
    with ScriptedModel(call("look"), "Done", "A title") as model:
        agent.run("x" * 1990 + CARD, user=user)
    assert "Shortened" in results(model.requests[1])[0].text
    requests = model.requests
    with small_model(requests):
        for shift in (0, 8):
            history = [{"role": "user", "text": "x" * shift + f"{CARD} " * 500}, {"role": "assistant", "text": "Yes"}]
            agent.run("Go", user=user, thread=agent.import_history(history, user=user))
    assert Step.objects.filter(kind="summary").values("run").distinct().count() == 2
    assert not leaks(requests)


@pytest.mark.parametrize("holder", ["network", "member"])
def test_a_guard_that_refuses_keeps_the_conversation_from_the_router(holder):
    def refuse(self, ctx, request):
        raise Refused("No cards.", reason="card")

    member = agent_with(**{"before_model": refuse} if holder == "member" else {})
    desk = agent_with(base=Network, agents=[member], **{"before_model": refuse} if holder == "network" else {})
    with ScriptedModel(), pytest.raises(RunFailed, match="No cards"):
        desk.run(CARD)


def test_a_member_that_takes_no_part_guards_nothing():
    absent, member = agent_with(is_enabled=lambda self, ctx: False, before_model=lambda *_: 1 / 0), agent_with()
    with ScriptedModel(member.name, "Hello", call("done")):
        assert agent_with(base=Network, agents=[absent, member]).run("Go").text == "Hello"


@pytest.mark.parametrize("stream", [None, True])
def test_a_parents_after_model_covers_what_its_subagents_show(stream):
    child = agent_with(stream=stream)
    with ScriptedModel(call(child.name, task="Look"), f"It is {CARD}", "Done"):
        agent_with(child, after_model=scrub_reply).run("Go")
    assert Message.objects.get(agent=child.name).text == "It is [card]"
    assert not Event.objects.filter(data__streamed=True).exists()


@pytest.mark.parametrize(("network", "member", "streams"), [(None, True, False), (True, None, True)])
def test_only_a_guards_own_agent_can_let_answers_stream(network, member, streams):
    inner = agent_with(stream=member)
    with ScriptedModel(inner.name, "Hello", call("done")):
        agent_with(base=Network, agents=[inner], after_model=scrub_reply, stream=network).run("Go")
    assert Event.objects.filter(data__streamed=True).exists() == streams


def scrub_and_warn(self, ctx, reply):
    return Reply([Text("Written by a model.\n\n"), *scrubbed(reply.parts), Text("\n\nThis is not advice.")])


def refuse_cards(self, ctx, reply):
    if CARD in reply.parts[0].text:
        raise Refused("No cards.")


@pytest.mark.parametrize(
    ("guard", "title"),
    [
        (scrub_reply, "About [card]"),
        (scrub_and_warn, "About [card]"),
        (add_disclaimer, f"About {CARD}"),
        (refuse_cards, "Hello"),
        (lambda self, ctx, reply: {"Hi": None}[reply.parts[0].text], "Hello"),
    ],
)
def test_a_title_passes_after_model_and_never_fails_the_run(guard, title):
    with ScriptedModel("Hi", f"About {CARD}"):
        run = agent_with(model_titles=True, after_model=guard).run("Hello")
    assert (run.status, Thread.objects.get().title) == ("COMPLETED", title)
    assert set(Step.objects.values_list("status", "estimated")) == {("done", False)}


@pytest.mark.parametrize("holder", ["network", "member"])
def test_a_guard_written_for_answers_breaks_no_other_request(user, holder):
    hooks = {"before_model": swap_instructions, "after_model": add_disclaimer}
    first, second = agent_with(), agent_with(**hooks if holder == "member" else {})
    attributes = {"agents": [first, second], "instructions": "Prefer the second.", "model_titles": True}
    desk = agent_with(base=Network, **attributes, **hooks if holder == "network" else {})
    with ScriptedModel(second.name, "Ahoy", call("done"), "A greeting") as model:
        run = desk.run("Hello", user=user)
    route, answer, _route, title = model.requests
    assert (run.text, run.thread.title) == ("Ahoy\n\nThis is not advice.", "A greeting")
    assert route.instructions.startswith("Prefer the second.\n\nYou route")
    assert (len(route.tools), route.options) == (2, {})
    assert (answer.instructions, title.instructions) == ("Be a pirate.", TITLE)
    requests = []
    with small_model(requests):
        desk.run("Go", user=user, thread=(thread := long_thread(desk, user, "Hello there")))
    assert (requests[1].instructions, Thread.objects.get(pk=thread.pk).summary) == (INSTRUCTIONS, "Fine")


def test_a_guard_written_for_answers_breaks_no_subagent():
    class Finding(BaseModel):
        card: str

    child = agent_with(tool(lambda: 1, name="look"), instructions="Find it.", output_model=Finding)
    parent = agent_with(child, before_model=swap_instructions, after_model=scrub_and_warn)
    with ScriptedModel(call(child.name, task="Look"), f'{{"card": "{CARD}"}}', "Done") as model:
        parent.run("Go")
    assert (model.requests[1].instructions, len(model.requests[1].tools)) == ("Find it.", 1)
    assert results(model.requests[2])[0].text.replace(" ", "") == '{"card":"[card]"}'


def test_a_guard_can_tell_the_kinds_apart_and_only_answers_change_its_state(user):
    class Seen(BaseModel):
        kinds: list[str] = []

    heard = []

    def note(self, ctx, value):
        heard.append(value.kind)
        ctx.state.kinds.append(value.kind)

    child = agent_with()
    member = agent_with(child)
    hooks = {"before_model": note, "after_model": note}
    desk = agent_with(base=Network, agents=[member], state_model=Seen, model_titles=True, **hooks)
    with ScriptedModel(member.name, call(child.name, task="Look"), "Found", "Done", call("done"), "A title"):
        run = testing.finish(desk.enqueue("Go", user=user))
    assert " ".join(heard) == "route answer answer subagent subagent answer answer route title title"
    assert Thread.objects.get(pk=run.thread_id).state == {"kinds": ["answer"] * 4}


def test_the_model_that_a_guard_picks_serves_the_title_too():
    private = ScriptedModel("Hi", "A title")

    def keep_at_home(self, ctx, request):
        request.model = request.model.model_copy(update={"model": private})

    with ScriptedModel():
        agent_with(model_titles=True, before_model=keep_at_home).run("Hello")
    private.assert_finished()


def test_a_members_window_on_the_history_hides_nothing_from_the_router(user):
    member = agent_with(get_history=lambda self, ctx, turns: turns[-2:])
    desk = agent_with(base=Network, agents=[member])
    with ScriptedModel(member.name, "Hello", call("done")) as model:
        desk.run("Go", user=user, thread=long_thread(desk, user, "Earlier"))
    assert [len(request.turns) for request in model.requests[:2]] == [41, 2]

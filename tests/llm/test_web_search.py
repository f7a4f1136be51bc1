"""A provider's own web search, from the wire to the stored answer and back."""

import json

import pytest

from agentenkit import Refused, actions, testing
from agentenkit.actions import exports, moderation, text_removal
from agentenkit.engine.agent_step import MAX_PAUSES
from agentenkit.engine.history import size_of
from agentenkit.llm.types import Turn
from agentenkit.models import Message, Step
from agentenkit.parts import Source, Text
from tests.llm.provider import KEY, Answer
from tests.llm.streams import ANTHROPIC, APIS, CHAT, GOOGLE, RESPONSES, anthropic_blocks, searching
from tests.llm.test_prompt_cache import assert_each_extends
from tests.support.engine import agent_with, in_thread
from tests.support.users import make_user
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)

SEARCHING = [ANTHROPIC, RESPONSES, GOOGLE]
PRICES = {"INPUT": 0, "OUTPUT": 0, "CACHE_WRITE": 0, "WEB_SEARCHES": 10}
PAUSING = anthropic_blocks(["search"], "pause_turn")
RESUMING = anthropic_blocks(["results", "cited"])


@pytest.fixture
def use(configure, provider):
    def use(name, body=None, **options):
        model = {"MODEL": name, "BASE_URL": provider.url, "API_KEY": KEY, "WEB_SEARCH": name != CHAT, "PRICES": PRICES}
        configure(MODELS={"default": model | options})
        provider.answer = Answer(body or searching(name))

    return use


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize("name", SEARCHING)
def test_a_search_is_cited_counted_and_sent_back(provider, use, name):
    use(name)
    agent = agent_with()
    run = agent.run("Weather?")
    assert "search" in provider.sent.lower()
    assert run.text == "Let me look.\n\nIt rains ☃."
    passage = "Rain all day" if name == ANTHROPIC else ""
    assert run.sources == [Source(1, "Forecast", "https://weather.test/oslo", passage, [len(run.text)])]
    assert Step.objects.get().cost_micros == 10_000
    for _turn in range(2):
        provider.answer = Answer(APIS[name]())
        assert agent.run("And then?", thread=run.thread).sources == []
    assert "oslo weather" in provider.sent
    assert name != ANTHROPIC or all(each in provider.sent for each in ("sealed-page", "sealed-index"))
    assert_each_extends([each.body for each in provider.received])


@pytest.mark.parametrize(("first", "then"), [(ANTHROPIC, RESPONSES), (RESPONSES, CHAT), (GOOGLE, ANTHROPIC)])
def test_another_provider_gets_only_the_text(provider, use, first, then):
    use(first)
    agent = agent_with()
    thread = agent.run("Weather?").thread
    use(then, APIS[then]())
    agent.run("And then?", thread=thread)
    assert ("It rains" in provider.sent, "oslo weather" in provider.sent, "sealed" in provider.sent) == (1, 0, 0)


def test_stored_results_count_toward_the_size_of_a_request(provider, use):
    use(ANTHROPIC, searching(ANTHROPIC).replace(b"sealed-page", b"x" * 40_000))
    answer = agent_with().run("Weather?").messages.get(role="assistant")
    assert size_of([Turn("assistant", answer.content[:-1])]) > 40_000


def test_only_answers_may_search(provider, use):
    use(ANTHROPIC, WEB_SEARCH={"MAX_USES": 2, "ALLOWED_DOMAINS": ["weather.test"]})
    agent_with(model_titles=True).run("Weather?")
    (tool,), for_title = (each.body.get("tools") for each in provider.received)
    assert (tool["max_uses"], tool["allowed_domains"], for_title) == (2, ["weather.test"], None)


@pytest.mark.parametrize("then", [ANTHROPIC, CHAT])
def test_a_paused_answer_goes_on_after_a_crash(provider, use, then):
    use(ANTHROPIC, PAUSING)
    days = iter(range(10))
    agent = agent_with(describe_date=lambda self, ctx: f"Day {next(days)}")
    run = testing.crash(agent.enqueue("Weather?"), at="answer_committed")
    use(then, RESUMING if then == ANTHROPIC else APIS[CHAT](["It rains ☃."]))
    assert testing.resume(run).text == "It rains ☃."
    last = provider.received[-1].body["messages"][-1]
    if then == CHAT:
        assert last["role"] == "user"
        return
    assert (last["role"], last["content"][-1]["type"]) == ("assistant", "server_tool_use")
    provider.answer = Answer(APIS[ANTHROPIC]())
    agent.run("And then?", thread=run.thread)
    assert_each_extends([each.body for each in provider.received])

    # Anthropic refuses a result without its call, and a citation without its result.
    paused = Message.objects.filter(role="assistant").earliest("seq")
    moderation.redact(make_user(is_superuser=True), run.thread_id, paused.pk)
    agent.run("And then?", thread=run.thread)
    assert ("It rains" in provider.sent, "sealed" in provider.sent) == (True, False)


def test_a_search_that_was_stopped_while_paused_is_not_sent(provider, use):
    use(ANTHROPIC, PAUSING)
    agent = agent_with()
    run = testing.crash(agent.enqueue("Weather?"), at="answer_committed")
    run.stop()
    testing.resume(run)
    use(ANTHROPIC, APIS[ANTHROPIC]())
    assert agent.run("Never mind", thread=run.thread).status == "COMPLETED"
    assert "server_tool_use" not in provider.sent


def test_an_answer_that_pauses_for_ever_is_cut_off(provider, use):
    use(ANTHROPIC, anthropic_blocks(["text", "search"], "pause_turn"))
    run = agent_with().run("Weather?")
    assert (len(provider.received), run.messages.latest("seq").ending) == (MAX_PAUSES + 1, "truncated")


@pytest.mark.parametrize(("name", "limit"), [(ANTHROPIC, '"max_uses": %s'), (RESPONSES, '"max_tool_calls": %s')])
def test_searches_never_overspend_a_budget(provider, use, user, name, limit):
    use(name)
    agent = agent_with(budgets=[{"PER": "user", "COST": "0.05"}])
    for allowed in (5, 2, 2, 2, 1):
        agent.run("Weather?", user=user)
        assert limit % allowed in provider.sent
    with pytest.raises(Refused):
        agent.run("Weather?", user=user)


@pytest.mark.parametrize("name", [ANTHROPIC, RESPONSES])
def test_a_stopped_answer_s_searches_are_counted_and_its_notes_stay(provider, use, user, name):
    use(name)
    body = searching(name)
    provider.answer = Answer(body[: body.index(b"\n\n", body.index(b"It rains")) + 2], then="hang")
    run = actions.send(user, "Weather?", agent=agent_with().name)
    working = in_thread(testing.finish, type(run).objects.get(pk=run.pk))
    eventually(lambda: Step.objects.filter(draft_text__contains="It rains").exists())
    run.stop()
    working.result(20)
    assert Step.objects.get().cost_micros == 10_000
    assert "date" in run.messages.get(role="assistant").context


def withhold(self, ctx, reply):
    reply.parts = [Text("No comment.")]


def introduce(self, ctx, reply):
    reply.parts.insert(0, Text("Note: "))


def test_sources_follow_what_a_guard_does_to_the_text(use):
    use(ANTHROPIC)
    assert agent_with(after_model=withhold).run("Weather?").sources == []
    run = agent_with(after_model=introduce).run("Weather?")
    assert run.sources[0].positions == [len(run.text)]


@pytest.mark.parametrize("url", ["javascript:alert(1)", "//other.test/", "/\\\\other.test", "data:text/html,x"])
def test_only_web_addresses_and_paths_are_links(use, url):
    use(ANTHROPIC, searching(ANTHROPIC).replace(b"https://weather.test/oslo", url.encode()))
    assert [source.url for source in agent_with().run("Weather?").sources] == [""]


def test_sources_follow_export_and_the_removal_of_text(provider, use):
    use(ANTHROPIC)
    agent = agent_with()
    run = agent.run("Weather?")
    for writer in exports.WRITERS.values():
        assert "Rain all day" in "".join(writer(exports.thread_record(run.thread)))
    for text in ("Rain all day", "Let me look"):
        text_removal.remove_text(make_user(is_superuser=True), run.thread_id, text)
        assert text not in json.dumps(list(Message.objects.values_list("parts", "provider")))
    assert [(source.title, source.positions) for source in run.sources] == [("Forecast", [])]
    assert agent.run("And then?", thread=run.thread).status == "COMPLETED"

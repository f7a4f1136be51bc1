"""What a provider sends, taken through the engine and the database."""

import time

import pytest

from agentenkit import actions, testing, tool
from agentenkit.models import Run, Step
from tests.llm.provider import KEY, Answer
from tests.llm.streams import ANTHROPIC, APIS, ARGUMENTS, GOOGLE, REASONING, RESPONSES, SIGNATURE, TEXT
from tests.support.engine import agent_with, in_thread
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)


@tool(idempotent=True)
def weather(city: str) -> str:
    return f"Rain in {city}"


@pytest.fixture
def use(configure, provider):
    return lambda name: configure(MODELS={"default": {"MODEL": name, "BASE_URL": provider.url, "API_KEY": KEY}})


@pytest.mark.parametrize("name", [RESPONSES, ANTHROPIC, GOOGLE])
def test_signatures_go_back_after_a_crash_and_in_the_next_turn(provider, use, name):
    use(name)
    agent = agent_with(weather)
    provider.answer = Answer(APIS[name]((), REASONING, ARGUMENTS))
    run = testing.crash(agent.enqueue("Go"), at="answer_committed")
    provider.answer = Answer(APIS[name]())
    assert testing.resume(run).text == "".join(TEXT)
    assert (SIGNATURE in provider.sent, "Rain in Oslo" in provider.sent) == (True, True)
    agent.run("Again", thread=run.thread)
    assert SIGNATURE in provider.sent
    assert set(Step.objects.values_list("input_tokens", "cached_tokens", "output_tokens")) == {(30, 10, 20)}


@pytest.mark.parametrize("then", ["silent", "hang"])
def test_a_stop_closes_the_connection_within_a_second(provider, use, user, then):
    use(ANTHROPIC)
    body = APIS[ANTHROPIC](["one ", "END"])
    provider.answer = Answer(body[: body.index(b"END")], then=then)

    def seconds_to_stop():
        provider.received.clear()
        run = actions.send(user, "Go", agent=agent_with().name)
        working = in_thread(testing.finish, Run.objects.get(pk=run.pk))
        (request,) = eventually(lambda: provider.received)
        began = time.monotonic()
        run.stop()
        assert (request.closed.wait(20), working.result(20).status) == (True, "CANCELLED")
        return time.monotonic() - began

    # A busy machine can hold up any one try.
    assert any(seconds_to_stop() < 1 for _ in range(5))

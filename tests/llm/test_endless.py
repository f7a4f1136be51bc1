"""No reply holds more than MAX_REPLY_CHARS, whatever the model."""

import asyncio
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from agentenkit import llm, testing
from agentenkit.agui import RemoteAgent
from agentenkit.conf import ModelConfig, config
from agentenkit.llm import provider_calls
from agentenkit.llm.types import Reply, Request, Usage
from agentenkit.models import Message
from agentenkit.parts import Call, Reasoning, Text, reasoning_of, text_of
from agentenkit.utils import background
from tests.agui.test_remote import STARTED, text
from tests.llm.provider import KEY, Answer, complete
from tests.llm.streams import ANTHROPIC, APIS, CHAT, GOOGLE, RESPONSES, TEXT
from tests.llm.test_costs import until
from tests.support.engine import agent_with

WORDS = ["word "] * 300 + ["END"]


@pytest.fixture
def small(configure):
    configure(MAX_REPLY_CHARS=1002)


def endless(name, **parts):
    """More than the limit, on a connection that stays open."""
    return Answer(until(APIS[name](**{"text": (), **parts})), then="hang")


def request_to(function):
    return Request(ModelConfig.model_validate(SimpleNamespace(complete=function)), "", [])


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize(("kind", "read"), [("text", text_of), ("reasoning", reasoning_of)])
@pytest.mark.usefixtures("_both_ways")
def test_an_endless_answer_is_cut_off_and_its_connection_closed(small, provider, name, kind, read):
    reply = provider.ask(name, endless(name, **{kind: WORDS}))
    assert (read(reply.parts), reply.truncated) == ("".join(WORDS)[:1002], True)
    assert provider.received[0].closed.wait(20)


@pytest.mark.parametrize("name", [CHAT, RESPONSES, ANTHROPIC])
@pytest.mark.usefixtures("_both_ways")
def test_endless_arguments_are_cut_off_and_make_no_call(small, provider, name):
    reply = provider.ask(name, endless(name, text=["Hi"], arguments=WORDS))
    assert (reply.parts, reply.truncated) == ([Text("Hi")], True)
    assert provider.received[0].closed.wait(20)


@pytest.mark.parametrize("name", APIS)
def test_a_reply_within_the_limit_is_whole(small, provider, name):
    reply = provider.ask(name, APIS[name](["word "] * 20, (), ['{"a": "', *["word "] * 170, '"}']))
    assert ([type(part) for part in reply.parts], reply.truncated) == ([Text, Call], False)


def test_a_call_that_comes_whole_counts_too(small, provider):
    reply = provider.ask(GOOGLE, APIS[GOOGLE](["Hi"], (), ['{"a": "', *WORDS, '"}']))
    assert (reply.parts, reply.truncated) == ([Text("Hi")], True)


def test_an_answer_that_is_still_coming_after_the_hour_is_kept_and_not_asked_for_again(
    provider, configure, monkeypatch
):
    configure(STALL_SECONDS=0.2)
    provider.answer = Answer(APIS[CHAT](TEXT * 500), gap=0.01)
    # The clock stands still until the first word, and then the hour is over.
    now = [time.monotonic()]
    monkeypatch.setattr(provider_calls, "time", SimpleNamespace(monotonic=lambda: now[-1]))
    call = llm.complete(provider.request(CHAT), lambda kind, text: now.append(now[0] + provider_calls.MAX_SECONDS))
    reply = background.submit(call).result(30)
    assert (reply.truncated, text_of(reply.parts).startswith("It ")) == (True, True)


async def never_waits(request, listener):
    while True:
        listener("text", "word ")


async def ignores_errors(request, listener):
    while True:
        with suppress(Exception):
            listener("text", "word ")
        await asyncio.sleep(0)


@pytest.mark.parametrize("model", [never_waits, ignores_errors])
def test_an_endless_model_in_python_is_stopped(small, model):
    assert complete(request_to(model)) == Reply([Text("".join(WORDS)[:1002])], truncated=True)


def test_a_reply_that_never_streamed_is_cut_too(small):
    async def model(request, listener):
        return Reply([Reasoning("r" * 900), Text("t" * 900), Call("1", "pay", "{}")], Usage(1, 2))

    reply = background.submit(llm.complete(request_to(model), lambda kind, text: None)).result(30)
    assert reply == Reply([Reasoning("r" * 102), Text("t" * 900)], Usage(1, 2), truncated=True)


@pytest.mark.django_db(transaction=True)
def test_by_default_an_endless_answer_is_stored_cut_off_with_estimated_usage(configure, provider):
    configure(MODELS={"default": {"MODEL": CHAT, "BASE_URL": provider.url, "API_KEY": KEY}})
    provider.answer = endless(CHAT, text=["word " * 2000] * 120 + ["END"])
    run = testing.finish(agent_with().enqueue("Go"))
    message, step = run.messages.get(role="assistant"), run.steps.get()
    assert (len(message.text), message.ending) == (config().max_reply_chars, Message.Ending.TRUNCATED)
    assert (step.estimated, step.output_tokens) == (True, config().max_reply_chars // 4)
    assert step.cost_micros > 0.6 * step.output_tokens


def endless_remote(closed, chunk):
    async def run_agent(self, input, headers):
        try:
            yield STARTED
            yield text("Hi ")
            while True:
                yield chunk
        finally:
            closed.set()

    return agent_with(base=RemoteAgent, run_agent=run_agent)


@pytest.mark.django_db
def test_an_endless_remote_agent_is_cut_off_and_its_connection_closed(small):
    closed = threading.Event()
    run = testing.finish(endless_remote(closed, text("word ")).enqueue("Go"))
    message = run.messages.get(role="assistant")
    assert (len(message.text), message.ending, run.steps.get().estimated) == (1002, Message.Ending.TRUNCATED, True)
    assert closed.wait(20)

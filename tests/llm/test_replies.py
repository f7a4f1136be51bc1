import json

import pytest

from agentenkit import llm
from agentenkit.llm.types import Usage
from agentenkit.parts import Call, Reasoning, Text, reasoning_of, text_of
from tests.llm import streams
from tests.llm.streams import ANTHROPIC, APIS, ARGUMENTS, CHAT, EVERY, GOOGLE, REASONING, RESPONSES, TEXT

pytestmark = pytest.mark.usefixtures("_both_ways")


@pytest.mark.parametrize("name", EVERY)
def test_a_reply_holds_the_reasoning_text_calls_and_usage(provider, name):
    reply = provider.ask(name, EVERY[name](TEXT, REASONING, ARGUMENTS))
    assert [type(part) for part in reply.parts] == [Reasoning, Text, Call]
    assert (reasoning_of(reply.parts), text_of(reply.parts)) == ("".join(REASONING), "".join(TEXT))
    call = reply.parts[2]
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Oslo"})
    assert reply.usage == Usage(30, 20, cached_tokens=10, reasoning_tokens=0 if "anthropic" in name else 5)
    assert not reply.truncated
    assert len(json.dumps(reply.provider)) < 250


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("arguments", [ARGUMENTS[:2], [""]])
def test_the_token_limit_marks_the_reply_and_drops_half_a_call(provider, name, arguments):
    reply = provider.ask(name, APIS[name](arguments=arguments, ending="length"))
    assert reply.truncated
    assert [type(part) for part in reply.parts] == [Text]


@pytest.mark.parametrize(
    ("name", "usual", "reason", "truncated"),
    [
        (CHAT, b"length", b"model_length", True),
        (CHAT, b"length", b"eos", False),
        (RESPONSES, b"max_output_tokens", b"novel", True),
        (ANTHROPIC, b"max_tokens", b"novel", True),
        (GOOGLE, b"MAX_TOKENS", b"OTHER", True),
    ],
)
def test_an_answer_that_ends_early_for_another_reason_is_marked_too(provider, name, usual, reason, truncated):
    assert provider.ask(name, APIS[name](ending="length").replace(usual, reason)).truncated == truncated


def test_the_token_limit_keeps_a_whole_call(provider):
    assert isinstance(provider.ask(CHAT, streams.chat(arguments=ARGUMENTS, ending="length")).parts[-1], Call)


@pytest.mark.parametrize("name", APIS)
def test_text_that_a_database_refuses_is_cleaned(provider, name):
    reply = provider.ask(name, APIS[name](["a ", "b\x00 ", "c ", "\ud83d", " d"], ["x", "y", "\x00"]))
    assert (text_of(reply.parts), reasoning_of(reply.parts)) == ("a b\ufffd c \ufffd d", "xy\ufffd")


@pytest.mark.parametrize("index", [{"index": 0}, {}])
def test_calls_that_share_an_index_stay_apart(provider, index):
    deltas = []
    for number in "12":
        opening = {"id": f"call_{number}", "type": "function", "function": {"name": "f", "arguments": '{"n":'}}
        deltas += [{"tool_calls": [call | index]} for call in (opening, {"function": {"arguments": number + "}"}})]
    reply = provider.ask(CHAT, streams.chat_events(deltas, "tool_calls"))
    assert reply.parts == [Call("call_1", "f", '{"n":1}'), Call("call_2", "f", '{"n":2}')]


def test_a_finish_reason_without_a_delta_ends_the_reply(provider):
    assert provider.ask(CHAT, streams.chat(["Hi"]).replace(b'"delta": {}, ', b"")).parts == [Text("Hi")]


def test_usage_that_was_not_reported_is_none(provider):
    events = streams.chat().split(b"\n\n")
    assert provider.ask(CHAT, b"\n\n".join(event for event in events if b"usage" not in event)).usage is None


def test_what_is_cached_for_an_hour_has_its_higher_price(provider):
    written = b'"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}'
    usage = provider.ask(ANTHROPIC, streams.anthropic().replace(b'"cache_read_input_tokens": 10', written)).usage
    assert llm.cost_micros(provider.request(ANTHROPIC).model, usage) == 20 * 3 + 1000 * 6 + 20 * 15

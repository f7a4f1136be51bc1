"""No provider is left to keep a conversation, and none is asked to look one up."""

from dataclasses import replace

import pytest

from agentenkit.llm.types import Result, Turn
from agentenkit.parts import Reasoning, Text
from tests.llm import streams
from tests.llm.provider import stored
from tests.llm.streams import ANTHROPIC, ARGUMENTS, CHAT, COMPATIBLE, EVERY, GOOGLE, REASONING, RESPONSES, SIGNATURE

ASKED = Turn("user", [Text("Hello")])


def body(provider):
    return provider.received[-1].body


@pytest.mark.parametrize("name", [RESPONSES, "openai-responses:gpt-4o", "openai:unlisted", CHAT])
def test_openai_is_told_to_store_nothing(provider, name):
    provider.ask(name, streams.chat() if name == CHAT else streams.responses())
    assert body(provider)["store"] is False


@pytest.mark.parametrize("name", [*COMPATIBLE, "openai-chat:gemini-2.5-pro", ANTHROPIC, GOOGLE])
def test_a_server_that_may_refuse_the_field_is_not_sent_it(provider, name):
    provider.ask(name, EVERY.get(name, streams.chat)())
    assert "store" not in body(provider)


@pytest.mark.parametrize("name", [RESPONSES, CHAT])
@pytest.mark.parametrize("options", [{"openai_store": True}, {"extra_body": {"store": True}}])
def test_options_turn_storing_on(provider, name, options):
    provider.ask(name, EVERY[name](), config={"OPTIONS": options})
    assert body(provider)["store"] is True


def test_an_option_that_needs_stored_responses_still_has_them(provider):
    provider.ask(RESPONSES, streams.responses(), config={"OPTIONS": {"openai_previous_response_id": "auto"}})
    assert "store" not in body(provider)


def items_after(provider, turn):
    provider.ask(RESPONSES, streams.responses(), [ASKED, turn, Turn("tool", [Result("call_1", "weather", "Rain")])])
    return body(provider)["input"]


def test_reasoning_goes_back_encrypted_with_the_call_that_followed_it(provider):
    turn = stored(provider.ask(RESPONSES, streams.responses((), REASONING, ARGUMENTS)))
    assert body(provider)["include"] == ["reasoning.encrypted_content"]
    _asked, reasoning, call, result = items_after(provider, turn)
    assert (reasoning["id"], reasoning["encrypted_content"]) == ("rs_1", SIGNATURE)
    assert (call["id"], call["call_id"], result["call_id"]) == ("fc_1", "call_1", "call_1")


def test_reasoning_that_came_without_its_encrypted_content_is_not_looked_up_by_id(provider):
    turn = stored(provider.ask(RESPONSES, streams.responses(reasoning=REASONING, arguments=ARGUMENTS)))
    turn.parts[0] = replace(turn.parts[0], provider={"id": "rs_1", "provider_name": "openai"})
    items = items_after(provider, turn)
    assert [item for item in items if item.get("id") or item.get("type") == "reasoning"] == []
    assert [item["call_id"] for item in items[-2:]] == ["call_1", "call_1"]


def test_reasoning_that_nothing_followed_is_not_sent_as_an_item(provider):
    turn = stored(provider.ask(RESPONSES, streams.responses((), REASONING, ending="length")))
    assert [type(part) for part in turn.parts] == [Reasoning]
    provider.ask(RESPONSES, streams.responses(), [ASKED, turn, ASKED])
    assert "rs_1" not in provider.sent

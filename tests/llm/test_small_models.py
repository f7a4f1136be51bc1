"""What smaller models, and the servers that run them, send in place of the documented format."""

import json

import pytest

from agentenkit import llm, testing, tool
from agentenkit.conf import ModelConfig
from agentenkit.llm.types import ModelFailure, ToolSpec
from agentenkit.models import Step
from agentenkit.parts import text_of
from tests.llm.provider import KEY, Answer, Provider
from tests.llm.streams import (
    ANTHROPIC,
    CHAT,
    COMPATIBLE,
    EVERY,
    GOOGLE,
    RESPONSES,
    TEXT,
    chat,
    chat_events,
    google,
    sse,
)
from tests.support.engine import agent_with

DONE = b"data: [DONE]\n\n"
SCHEMA = {"type": "object", "properties": {"verdict": {"type": "string"}}}
TOOLS = [ToolSpec("weather", "", {"type": "object", "properties": {}})]


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize("name", [CHAT, *COMPATIBLE])
def test_an_answer_with_usage_and_an_end_needs_no_finish_reason(provider, name):
    body = chat(ending=None)
    for whole in (body, body.rstrip()):
        reply = provider.ask(name, whole)
        assert (text_of(reply.parts), reply.truncated, reply.usage.output_tokens) == ("".join(TEXT), False, 20)
    assert provider.ask(name, body, options={"max_tokens": 20}).truncated
    # A gateway may write [DONE] after it lost its own connection, and some servers send usage with every piece.
    for cut in (body.removesuffix(DONE), body[: body.index(b"\n\n", body.index(b"goes.")) + 2] + DONE):
        with pytest.raises(ModelFailure, match="ended before"):
            provider.ask(name, cut)


def piece(arguments, name=None, call_id=None):
    return {"tool_calls": [{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


ONE, TWO = [("f", {"n": 1})], [("f", {"n": 1}), ("f", {"n": 2})]
PIECES = {
    "a new id on each piece": ([piece("", "f", "a"), piece('{"n"', None, "b"), piece(":1}", "", "c")], ONE),
    "the name on each piece": ([piece("", "f", "a"), piece('{"n"', "f", "a"), piece(":1}", "f", "a")], ONE),
    "the name in pieces": ([piece("", "f", "a"), piece("", "g"), piece("{}")], [("fg", {})]),
    "the name last": ([piece('{"n":1}', None, "a"), piece("", "f")], ONE),
    "a number as the id": ([piece('{"n":1}', "f", 7)], ONE),
    "an object as the arguments": ([piece({"n": 1}, "f", "a")], ONE),
    "two calls without ids": ([piece('{"n":1}', "f", ""), piece('{"n":2}', "f", "")], TWO),
    "two tools without ids": ([piece('{"n":1}', "f"), piece("", "g"), piece("{}")], [*ONE, ("g", {})]),
}


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize("case", PIECES)
def test_calls_are_read_however_they_are_split(provider, case):
    pieces, expected = PIECES[case]
    calls = provider.ask(CHAT, chat_events(pieces, "tool_calls")).parts
    assert [(call.name, json.loads(call.arguments)) for call in calls] == expected


@tool
def weather(city: str) -> str:
    return "Rain"


GROQ = {"error": {"message": "Failed to call a function.", "code": "tool_use_failed", "failed_generation": "<oops"}}
MALFORMED = [
    (GOOGLE, Answer(sse([{"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}])), "MALFORMED_FUNCTION_CALL"),
    (CHAT, Answer(chat(["Hm"], ending="function_call_filter: MALFORMED_FUNCTION_CALL")), "MALFORMED_FUNCTION_CALL"),
    (CHAT, Answer(json.dumps(GROQ).encode(), 400), "<oops"),
    (CHAT, Answer(sse([GROQ])), "<oops"),
    ("ollama:qwen3", Answer(b'{"error": {"message": "error parsing tool call: raw=<oops"}}', 500), "<oops"),
]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("name", "answer", "report"), MALFORMED)
def test_a_malformed_call_goes_back_to_the_model(provider, configure, monkeypatch, name, answer, report):
    configure(MODELS={"default": {"MODEL": name, "BASE_URL": provider.url, "API_KEY": KEY}})
    good = Answer(EVERY[name]())
    monkeypatch.setattr(Provider, "answer", property(lambda it: good if report in it.sent else answer), raising=False)
    assert agent_with(weather).run("Go").text == "".join(TEXT)
    assert len(provider.received) == 2


@pytest.mark.django_db(transaction=True)
def test_a_model_that_keeps_writing_malformed_calls_fails_the_run_and_not_the_thread(provider, configure):
    configure(MODELS={"default": {"MODEL": GOOGLE, "BASE_URL": provider.url, "API_KEY": KEY}})
    agent, provider.answer = agent_with(weather), MALFORMED[0][1]
    run = testing.finish(agent.enqueue("Go"))
    assert (run.error_code, Step.objects.count(), provider.sent.count("discarded")) == ("model_malformed_call", 3, 1)
    provider.answer = Answer(google())
    assert agent.run("Again", thread=run.thread).text == "".join(TEXT)


@pytest.mark.parametrize("name", ["google:gemini-2.5-flash", "openai-chat:local", "openai:local", *COMPATIBLE])
def test_an_output_schema_is_an_instruction_where_a_json_mode_would_rule_out_tools(provider, name):
    stream = {"google:gemini-2.5-flash": google, "openai:local": EVERY[RESPONSES]}.get(name, chat)
    provider.ask(name, stream(), output_schema=SCHEMA, tools=TOOLS)
    assert ("verdict" in provider.sent, "weather" in provider.sent) == (True, True)
    assert not any(mode in provider.sent for mode in ('"json_schema"', "json_object", "application/json"))


@pytest.mark.parametrize("name", [CHAT, RESPONSES, ANTHROPIC, GOOGLE])
def test_a_json_mode_that_works_beside_tools_is_used(provider, name):
    provider.ask(name, EVERY[name](), output_schema=SCHEMA, tools=TOOLS)
    assert "json_schema" in provider.sent or "responseJsonSchema" in provider.sent


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("options", "budget"),
    [({"anthropic_thinking": {"type": "enabled", "budget_tokens": 8000}}, 8000), ({"thinking": "high"}, 16384)],
)
def test_a_budgets_cap_leaves_room_to_answer_after_thinking(provider, configure, options, budget):
    model = {"MODEL": "anthropic:claude-sonnet-4-5", "BASE_URL": provider.url, "API_KEY": KEY, "OPTIONS": options}
    configure(MODELS={"default": model}, BUDGETS=[{"PER": "site", "TOKENS": 1_000_000, "PERIOD": "day"}])
    provider.answer = Answer(EVERY[ANTHROPIC]())
    agent_with().run("Go")
    sent = provider.received[-1].body
    assert sent["max_tokens"] - 4096 >= sent["thinking"]["budget_tokens"] == budget


@pytest.mark.parametrize(
    ("name", "options", "cap"),
    [
        (GOOGLE, {"google_thinking_config": {"thinking_budget": 5000}}, 9096),
        (GOOGLE, {"google_thinking_config": {"thinking_budget": -1}}, 4096),
        ("openrouter:sample/one", {"openrouter_reasoning": {"max_tokens": 5000}}, 9096),
        (CHAT, {"extra_body": {"thinking": {"budget_tokens": 5000}}}, 9096),
        (CHAT, {"thinking": "high"}, 4096),
        (ANTHROPIC, {"thinking": "high", "max_tokens": 2000}, 2000),
    ],
)
def test_the_cap_knows_each_way_to_set_a_thinking_budget(name, options, cap):
    assert llm.output_cap(ModelConfig.model_validate({"MODEL": name}), options) == cap

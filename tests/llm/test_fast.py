"""`llm/fast/` gives what the SDKs give alone. `_both_ways` holds failures, limits and costs to that in other files."""

import os
import random
import re
from pathlib import Path

import pytest

from agentenkit import llm
from agentenkit.llm.fast import aiohttp_transport
from agentenkit.llm.fast.read_batching import ReadBatcher
from agentenkit.llm.fast.sdk_bypass import BypassListener, SDKBypass
from agentenkit.llm.stream_listener import StreamListener
from agentenkit.llm.types import ModelFailure, Result, Turn
from agentenkit.parts import Call, Text, reasoning_of, text_of
from agentenkit.utils import background
from tests.llm import streams
from tests.llm.provider import Answer, stored
from tests.llm.streams import ANTHROPIC, APIS, ARGUMENTS, CHAT, REASONING, RESPONSES, TEXT
from tests.support.waiting import eventually

BYPASSED = [CHAT, RESPONSES, ANTHROPIC]


@pytest.mark.parametrize("name", BYPASSED)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_the_reply_is_the_sdks_own_at_any_split(provider, split, by_the_sdk, name, line_end):
    body = APIS[name](TEXT, REASONING, ARGUMENTS).replace(b"\\u2603", "☃".encode()).replace(b"\n", line_end)
    expected = by_the_sdk(lambda: provider.ask(name, body))
    for size in (1, 2, 3, 7, 64, 333, len(body)):
        split(size)
        assert provider.ask(name, body) == expected


@pytest.mark.parametrize("name", [CHAT, "ollama:qwen3", "vllm:deepseek-r1", "vllm:magistral-small"])
def test_text_that_pydantic_ai_rewrites_is_read_as_it_would(provider, by_the_sdk, name):
    words = ["<think>", "</think>", "<", "</", "think", ">", "[THINK]", "[/THINK]", " ", "\n", "\u200d", "|end|>"]
    words += ["a", "b ", "c"] * 3
    chance = random.Random(name)
    for _ in range(40):
        deltas = [
            {chance.choices(["content", "reasoning_content"], [9, 1])[0]: word}
            for word in [*chance.choices([" ", "\n", "<think>", "[THINK]"], k=2), *chance.choices(words, k=14)]
        ]
        body = streams.chat_events(deltas)
        assert provider.ask(name, body) == by_the_sdk(lambda body=body: provider.ask(name, body)), deltas


@pytest.mark.parametrize("name", BYPASSED)
def test_any_words_at_any_split_are_read_as_the_sdk_would(provider, split, by_the_sdk, name):
    words = ["", " ", "\n", "\n\n", "<", "<think>", "</think>", "\u200d", "|end|>", "\x00", "\ud83d", "☃", "a", "b "]
    chance = random.Random(name)
    for _ in range(25):
        body = APIS[name](chance.choices(words, k=12), chance.choices(words, k=12), ARGUMENTS)
        split(chance.randint(1, 400))
        assert provider.ask(name, body) == by_the_sdk(lambda body=body: provider.ask(name, body)), body


def test_a_call_stays_whole_around_an_event_that_only_the_sdk_can_read(provider):
    body = streams.chat(arguments=ARGUMENTS).replace(b'[{"index": 0, "id"', b'[{"index": 1, "id"')
    body = body.replace(b'0, "function"', b'1, "function"').replace(b' "}"}', b'\ndata: "}"}')
    assert provider.ask(CHAT, body).parts[-1] == Call("call_1", "weather", "".join(ARGUMENTS))


def test_thinking_tags_become_reasoning(provider):
    reply = provider.ask("ollama:qwen3", streams.chat(["<th", "ink>", "One ", "two ", "three", "</", "think>", "Hi"]))
    assert (reasoning_of(reply.parts), text_of(reply.parts)) == ("One two three", "Hi")


def test_parts_that_stream_in_turns_are_stored_as_they_were_heard(provider):
    deltas = [{"content": "<think>a"}, {"reasoning_content": "b"}, {"content": "c</think>"}, {"content": "Hi"}]
    assert reasoning_of(provider.ask(CHAT, streams.chat_events(deltas)).parts) == "a\n\nb\n\nc"


def test_interleaved_calls_and_unknown_events_are_read_as_the_sdk_would(provider, by_the_sdk):
    def call(index, arguments, **opening):
        function = {"arguments": arguments, **({"name": "f"} if opening else {})}
        return {"tool_calls": [{"index": index, "function": function, **opening}]}

    deltas = [{"content": "a"}, {"content": "b", "novel": 1}, {"content": "c"}, {"content": "d", "reasoning": "e"}]
    deltas += [call(0, "", id="x"), call(1, "{", id="y"), call(0, "{"), call(1, "}"), call(0, "}")]
    body = b": data: a comment\n\n" + streams.chat_events(deltas).replace(b' "c"}', b'\ndata: "c"}')
    reply = provider.ask(CHAT, body)
    assert reply == by_the_sdk(lambda: provider.ask(CHAT, body))
    assert text_of(reply.parts) == "abcd"
    assert reply.parts[-2:] == [Call("x", "f", "{}"), Call("y", "f", "{}")]


@pytest.mark.parametrize("name", BYPASSED)
def test_the_sdks_work_does_not_grow_with_the_words(provider, monkeypatch, name):
    events, on_event = [], StreamListener.on_event
    monkeypatch.setattr(StreamListener, "on_event", lambda self, event: (events.append(event), on_event(self, event)))
    provider.ask(name, APIS[name](["word "] * 300, ["thought "] * 300, ["{", *" " * 300, "}"]))
    assert len(events) < 20


@pytest.mark.parametrize("name", APIS)
def test_words_are_heard_before_the_stream_ends(provider, name):
    body, heard = APIS[name](["one ", "two ", "three ", "END"]), []
    provider.answer = Answer(body[: body.index(b"END")], then="hang")
    call = background.submit(llm.complete(provider.request(name), lambda kind, text: heard.append(text)))
    eventually(lambda: "".join(heard) == "one two three ")
    call.cancel()


def test_a_long_stream_is_read_once_a_tick_and_not_once_a_word(provider, monkeypatch):
    chunks, feed = [], SDKBypass.feed
    monkeypatch.setattr(SDKBypass, "feed", lambda bypass, chunk: (chunks.append(chunk), feed(bypass, chunk))[1])
    monkeypatch.setattr(aiohttp_transport, "UNBATCHED_SECONDS", 0)
    assert text_of(provider.ask(CHAT, Answer(streams.chat(["a "] * 200), gap=0.001)).parts) == "a " * 200
    assert len(chunks) < 100


@pytest.mark.parametrize("name", APIS)
def test_with_the_setting_off_nothing_of_it_runs(provider, monkeypatch, by_the_sdk, name):
    for part in (aiohttp_transport.AiohttpBody, ReadBatcher, BypassListener, SDKBypass):
        monkeypatch.setattr(part, "__init__", None)
    assert text_of(by_the_sdk(lambda: provider.ask(name, APIS[name]())).parts) == "".join(TEXT)
    with pytest.raises(ModelFailure):
        provider.ask(name, APIS[name]())


def recording(name):
    if not (folder := os.environ.get("PROVIDER_STREAMS")):
        pytest.skip("PROVIDER_STREAMS does not name a folder of recorded streams")
    return (Path(folder) / f"{name}.sse").read_bytes()


RECORDED = {
    "openai-chat-tool-then-text.1": "openai-chat:gpt-4o-mini",
    "openai-chat-tool-then-text.2": "openai-chat:gpt-4o-mini",
    "openai-responses-tool-then-text.1": "openai:gpt-4o",
    "openai-responses-tool-then-text.2": "openai:gpt-4o",
    "openai-responses-reasoning.1": "openai:o3-mini",
    "anthropic-thinking.1": "anthropic:claude-sonnet-4-6",
    "anthropic-redacted-thinking.1": "anthropic:claude-sonnet-4-6",
    "google-tool-thought-signature.1": "google:gemini-3-flash-preview",
    "google-tool-thought-signature.2": "google:gemini-3-flash-preview",
    "deepseek-reasoning.1": "deepseek:deepseek-v4-pro",
    "openai-responses-web-search.1": "openai:gpt-5",
    "anthropic-web-search.1": "anthropic:claude-sonnet-4-6",
    "anthropic-pause-turn.1": "anthropic:claude-sonnet-4-6",
    "google-web-search.1": "google:gemini-2.5-pro",
}


@pytest.mark.parametrize(("file", "name"), RECORDED.items())
def test_a_recorded_stream_is_read_as_the_sdk_would_and_its_signatures_go_back(provider, split, by_the_sdk, file, name):
    def read():
        reply = provider.ask(name, body, **search)
        # Gemini's calls have no ids, so pydantic_ai makes them up.
        return reply, re.sub(r"pyd_ai_\w+", "", repr(reply))

    body = recording(file)
    search = {"config": {"WEB_SEARCH": True}, "max_searches": 5} if re.search("search|pause", file) else {}
    reply, expected = by_the_sdk(read)
    assert reply.usage.output_tokens
    assert text_of(reply.parts) or isinstance(reply.parts[-1], Call)
    for size in (3, 61, 1024):
        split(size)
        reply, seen = read()
        assert seen == expected

    results = [Result(part.id, part.name, "Done") for part in reply.parts if isinstance(part, Call)]
    following = Turn("tool", results) if results else Turn("user", [Text("Go on")])
    provider.ask(name, body, [Turn("user", [Text("Hello")]), stored(reply), following])
    signatures = re.findall(r'"(?:signature|data|thoughtSignature|encrypted_content)": ?"([^"]+)"', body.decode())
    # Responses encrypts an item anew for each event that shows it. The one to send back is the finished item's.
    signatures = signatures[1:2] if name.startswith("openai:") else signatures
    # Google's SDK writes base64 in the alphabet for URLs.
    alphabet = str.maketrans("-_", "+/") if name.startswith("google") else {}
    assert all(signature in provider.sent.translate(alphabet) for signature in signatures)
    assert signatures or not re.search("thinking|signature.1|responses-reasoning", file)


@pytest.mark.usefixtures("_both_ways")
def test_a_recorded_error_in_the_middle_of_a_stream_is_a_failure(provider):
    with pytest.raises(ModelFailure, match="Token limit reached") as caught:
        provider.ask("openrouter:minimax/minimax-m2:free", recording("openrouter-error-mid-stream.1"))
    assert not caught.value.retryable

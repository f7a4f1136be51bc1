"""Writes one answer in each API's stream format. Every stream reports 30 tokens in, 10 cached, 20 out."""

import json

SIGNATURE = "c2lnbmVkLXRob3VnaHQ="
TEXT = ["It ", "is ", "naïve ", "☃ ", "if ", "a < b", ",\n", "\n", '"so" ', "data: ", "it ", "goes."]
REASONING = ["Let ", "me ", "think", "."]
ARGUMENTS = ['{"ci', 'ty": ', '"Oslo"', "}"]


def sse(events, named=False):
    return "".join(
        (f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event)}\n\n" for event in events
    ).encode()


def chat_events(deltas, finish="stop"):
    base = {"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": "sample", "provider": "Sample"}
    usage = {
        "prompt_tokens": 30,
        "completion_tokens": 20,
        "total_tokens": 50,
        "prompt_tokens_details": {"cached_tokens": 10},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    choices = [{"delta": delta, "finish_reason": None} for delta in [{"role": "assistant", "content": ""}, *deltas]]
    choices.append({"delta": {}, "finish_reason": finish})
    events = [{**base, "choices": [{"index": 0, **choice}]} for choice in choices]
    return sse([*events, {**base, "choices": [], "usage": usage}]) + b"data: [DONE]\n\n"


def chat(text=TEXT, reasoning=(), arguments=(), ending="stop"):
    deltas = [{"reasoning_content": piece} for piece in reasoning] + [{"content": piece} for piece in text]
    if arguments:
        function = {"name": "weather", "arguments": ""}
        deltas.append({"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in arguments]
    return chat_events(deltas, {"refused": "content_filter"}.get(ending, ending))


def responses(text=TEXT, reasoning=(), arguments=(), ending="stop"):
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "sample", "output": []}
    events = [{"type": "response.created", "response": {**response, "status": "in_progress"}}]

    def add(item, kind, pieces, done=None, **place):
        events.append({"type": "response.output_item.added", "output_index": 0, "item": item})
        where = {"item_id": item["id"], "output_index": 0, **place}
        events.extend({"type": f"response.{kind}.delta", "delta": piece, **where} for piece in pieces)
        events.append({"type": "response.output_item.done", "output_index": 0, "item": item | (done or {})})

    if reasoning:
        item = {"type": "reasoning", "id": "rs_1", "summary": []}
        add(item, "reasoning_summary_text", reasoning, {"encrypted_content": SIGNATURE}, summary_index=0)
    if text:
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "in_progress", "content": []}
        add(item, "output_text", text, content_index=0, logprobs=[])
    if arguments:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "weather", "arguments": ""}
        add(item, "function_call_arguments", arguments, {"arguments": "".join(arguments)})
    response["usage"] = {
        "input_tokens": 30,
        "output_tokens": 20,
        "total_tokens": 50,
        "input_tokens_details": {"cached_tokens": 10},
        "output_tokens_details": {"reasoning_tokens": 5},
    }
    status = "completed" if ending == "stop" else "incomplete"
    if ending != "stop":
        response["incomplete_details"] = {"reason": "max_output_tokens" if ending == "length" else "content_filter"}
    events.append({"type": f"response.{status}", "response": {**response, "status": status}})
    return sse([{**event, "sequence_number": number} for number, event in enumerate(events)], named=True)


def anthropic(text=TEXT, reasoning=(), arguments=(), ending="stop"):
    usage = {"input_tokens": 20, "cache_read_input_tokens": 10, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "sample", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]

    def add(index, block, deltas):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.extend({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})

    if reasoning:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in reasoning]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        add(0, {"type": "thinking", "thinking": "", "signature": ""}, deltas)
    if text:
        add(1, {"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in text])
    if arguments:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in arguments]
        add(2, {"type": "tool_use", "id": "call_1", "name": "weather", "input": {}}, deltas)
    reason = {"stop": "end_turn", "length": "max_tokens", "refused": "refusal"}[ending]
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}})
    return sse([*events, {"type": "message_stop"}], named=True)


def google(text=TEXT, reasoning=(), arguments=(), ending="stop"):
    parts = [{"text": piece, "thought": True} for piece in reasoning] + [{"text": piece} for piece in text]
    # Gemini sends a call whole or not at all.
    if "".join(arguments).endswith("}"):
        function = {"id": "call_1", "name": "weather", "args": json.loads("".join(arguments))}
        parts.append({"functionCall": function, "thoughtSignature": SIGNATURE})
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = {"stop": "STOP", "length": "MAX_TOKENS", "refused": "SAFETY"}[ending]
    usage = {"promptTokenCount": 30, "cachedContentTokenCount": 10, "candidatesTokenCount": 15, "thoughtsTokenCount": 5}
    return sse({"candidates": [one], "usageMetadata": usage, "modelVersion": "sample"} for one in candidates)


URL, QUERY, BEFORE, CITED = "https://weather.test/oslo", "oslo weather", "Let me look.", "It rains ☃."


def anthropic_blocks(kinds, reason="end_turn"):
    """An answer that searches the web, or a part of one."""
    page = {"url": URL, "title": "Forecast"}
    citation = {"type": "web_search_result_location", "cited_text": "Rain all day", "encrypted_index": "sealed-index"}
    results = [{"type": "web_search_result", "encrypted_content": "sealed-page", **page}]
    blocks = {
        "text": [{"type": "text", "text": ""}, {"type": "text_delta", "text": BEFORE}],
        "search": [
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
            *({"type": "input_json_delta", "partial_json": piece} for piece in ('{"query": ', f'"{QUERY}"}}')),
        ],
        "results": [{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": results}],
        "cited": [
            {"type": "text", "text": "", "citations": []},
            {"type": "citations_delta", "citation": citation | page},
            *({"type": "text_delta", "text": piece} for piece in (CITED[:8], CITED[8:10], CITED[10:])),
        ],
    }
    usage = {"input_tokens": 30, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "sample", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}]
    for index, (block, *deltas) in enumerate(blocks[kind] for kind in kinds):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.extend({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": 20, "server_tool_use": {"web_search_requests": kinds.count("results")}}
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})
    return sse([*events, {"type": "message_stop"}], named=True)


def _responses_searching():
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5", "output": []}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    search |= {"action": {"type": "search", "query": QUERY}, "results": [{"url": URL, "text": "sealed-page"}]}
    citation = {"type": "url_citation", "url": URL, "title": "Forecast", "start_index": 0, "end_index": len(CITED)}

    def text(item_id, words, *annotations):
        where = {"item_id": item_id, "content_index": 0, "logprobs": []}
        item = {"type": "message", "id": item_id, "role": "assistant", "status": "in_progress", "content": []}
        yield {"type": "response.output_item.added", "item": item}
        yield {"type": "response.output_text.delta", "delta": words, **where}
        for each in annotations:
            yield {"type": "response.output_text.annotation.added", "annotation": each, "annotation_index": 0, **where}
        yield {"type": "response.output_text.done", "text": words, **where}

    usage = {"input_tokens": 30, "output_tokens": 20, "total_tokens": 50}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        *text("msg_1", BEFORE),
        {
            "type": "response.output_item.added",
            "item": {"type": "web_search_call", "id": "ws_1", "status": "searching"},
        },
        {"type": "response.output_item.done", "item": search},
        *text("msg_2", CITED, citation),
        {
            "type": "response.completed",
            "response": response | {"status": "completed", "output": [search], "usage": usage},
        },
    ]
    return sse([{**each, "output_index": 0, "sequence_number": at} for at, each in enumerate(events)], named=True)


def _google_searching():
    about = {"id": "search_1", "toolType": "GOOGLE_SEARCH_WEB"}
    parts = [
        {"text": BEFORE},
        {"toolCall": about | {"args": {"queries": [QUERY]}}, "thoughtSignature": SIGNATURE},
        {"toolResponse": about | {"response": {"search_suggestions": "sealed-page"}}, "thoughtSignature": SIGNATURE},
        {"text": CITED},
    ]
    segment = {"startIndex": len(BEFORE), "endIndex": len((BEFORE + CITED).encode()), "text": CITED}
    grounding = {
        "webSearchQueries": [QUERY],
        "groundingChunks": [{"web": {"uri": URL, "title": "Forecast"}}],
        "groundingSupports": [{"segment": segment, "groundingChunkIndices": [0]}],
    }
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1] |= {"finishReason": "STOP", "groundingMetadata": grounding}
    usage = {"promptTokenCount": 30, "candidatesTokenCount": 20}
    return sse({"candidates": [one], "usageMetadata": usage, "modelVersion": "sample"} for one in candidates)


def searching(name):
    """An answer that searches the web once, and cites what it found."""
    if name == ANTHROPIC:
        return anthropic_blocks(["text", "search", "results", "cited"])
    return _responses_searching() if name == RESPONSES else _google_searching()


CHAT, RESPONSES = "openai-chat:gpt-4o-mini", "openai:gpt-5"
ANTHROPIC, GOOGLE = "anthropic:claude-sonnet-4-6", "google:gemini-3-flash-preview"
APIS = {CHAT: chat, RESPONSES: responses, ANTHROPIC: anthropic, GOOGLE: google}
COMPATIBLE = dict.fromkeys(["ollama:qwen3", "vllm:sample", "deepseek:deepseek-v4-pro", "openrouter:sample/one"], chat)
EVERY = APIS | COMPATIBLE

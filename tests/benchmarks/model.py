"""The tests' mock model, with other kinds of text and two more APIs: python -m tests.benchmarks.model PORT

A step with `words` may also have:

    style    "code" (one block), "table", "russian" or "chinese", in place of English prose
    think    true: all but the last word is reasoning

/responses and /messages answer in the formats of OpenAI Responses and Anthropic. They play `words` and no calls.
"""

import asyncio
import json
import re
import sys
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

from tests.llm import streams
from tests.support import mock_model

SLOT = "SLOT"
# What comes first, the words that repeat, and what comes before the last word.
STYLES = {
    "code": ("```python\n", ["total ", "= ", "add(", "items[3], ", '"<b>") ', "# ", "a ", "comment\n"], "\n```\n\n"),
    "table": ("| a | b | c |\n|-|-|-:|\n| ", ["red ", "**lamp** | ", "in ", "`stock` | ", "12.50 |\n| "], "|\n\n"),
    "russian": ("", mock_model.split_words("заказ покинул **наш** склад и скоро придёт. " * 9 + "\n\n"), ""),
    "chinese": ("", ["您的", "订单", "已经", "按时", "发出，", "预计", "三天", "送达。"] * 9 + ["📦\n\n"], "\n\n"),
}
FORMATS = {"responses": streams.responses, "messages": streams.anthropic}

plain_deltas = mock_model.deltas


def words_of(step):
    """Lazy, and with the mock's own clock marks and last word."""
    words = mock_model.generated(step["words"])
    if "style" not in step:
        yield from words
        return
    opening, cycle, ending = STYLES[step["style"]]
    yield opening + next(words)
    for number, word in enumerate(words):
        yield ending + word if word == "THEEND" else cycle[number % len(cycle)]


def deltas(step):
    if not (step.get("style") or step.get("think")):
        return plain_deltas(step)
    kind = "reasoning_content" if step.get("think") else "content"
    return ({"content" if word.endswith("THEEND") else kind: word} for word in words_of(step))


async def stream_as(build, body, writer):
    """The tests' builders write a whole stream, so the event with the slot is repeated for each word."""
    messages = [message for message in body.get("input") or body["messages"] if "role" in message]
    _, _, step = mock_model.pick_step(messages)
    think = step.get("think")
    whole = build(text=["THEEND"], reasoning=[SLOT]) if think else build(text=[SLOT])

    def send(event):
        writer.write(b"%x\r\n%b\n\n\r\n" % (len(event) + 2, event))

    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    for event in whole.split(b"\n\n")[:-1]:
        if SLOT.encode() not in event:
            send(event)
            continue
        began = time.monotonic()
        for sent, word in enumerate(words_of(step), 1):
            if writer.is_closing():
                return
            if not (think and sent == step["words"]):
                send(event.replace(json.dumps(SLOT).encode(), json.dumps(word).encode()))
            if step.get("rate"):
                await asyncio.sleep(began + sent / step["rate"] - time.monotonic())
    writer.write(b"0\r\n\r\n")


async def serve(reader, writer):
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            body = json.loads(await reader.readexactly(int(re.search(r"(?im)^content-length: *(\d+)", head)[1])))
            if build := FORMATS.get(urlsplit(head.split(" ", 2)[1]).path.rpartition("/")[2]):
                await stream_as(build, body, writer)
            else:
                await mock_model.complete(body, reader, writer)


if __name__ == "__main__":
    mock_model.deltas, mock_model.serve = deltas, serve
    asyncio.run(mock_model.main(int(sys.argv[1])))

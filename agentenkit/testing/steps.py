"""The steps of a scripted model."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeAlias
from uuid import uuid4

from pydantic import BaseModel

from agentenkit.llm.types import Listener, Media, Reply, Request, Usage
from agentenkit.parts import Call, Reasoning, Text, reasoning_of
from agentenkit.utils.values import clean_json, dumps

CHARS_PER_TOKEN = 4
WORD = re.compile(r"\S+\s*|\s+")


@dataclass(frozen=True, slots=True)
class Say:
    """Wait `delay` seconds, then stream the reasoning and the text at `rate` words a second."""

    text: str = ""
    _: KW_ONLY
    reasoning: str = ""
    rate: float | None = None
    delay: float = 0
    truncated: bool = False


Piece: TypeAlias = str | Say | Call | BaseModel | BaseException
Step: TypeAlias = "Piece | Sequence[Piece] | Callable[[Request], Step]"


say = Say


def call(tool: str, /, **arguments: Any) -> Call:
    """Call a tool. The call gets a new id each time it is played."""
    return Call("", tool, dumps(clean_json(arguments)))


async def play(step: Step, request: Request, listener: Listener) -> Reply:
    while callable(step):
        step = step(request)
    reply = Reply([])
    for piece in [step] if isinstance(step, Piece) else step:
        match piece:
            case BaseException():
                raise piece
            case Call():
                reply.parts.append(replace(piece, id=piece.id or f"call_{uuid4().hex[:24]}"))
            case str() | Say():
                await _say(Say(piece) if isinstance(piece, str) else piece, reply, listener)
            case BaseModel():
                await _say(Say(piece.model_dump_json(by_alias=True, round_trip=True)), reply, listener)
            case _:
                raise TypeError(f"A step is made of text, say(), call(), outputs and exceptions, not {piece!r}.")
    reply.usage = Usage(
        input_tokens=_tokens([Text(request.instructions), *(part for turn in request.turns for part in turn.parts)]),
        output_tokens=_tokens(reply.parts),
        reasoning_tokens=_tokens([part for part in reply.parts if isinstance(part, Reasoning)]),
    )
    return reply


async def _say(piece: Say, reply: Reply, listener: Listener) -> None:
    async def stream(kind: Literal["text", "reasoning"], text: str) -> None:
        for word in WORD.findall(text):
            listener(kind, word)
            await asyncio.sleep(1 / piece.rate if piece.rate else 0)

    await asyncio.sleep(piece.delay)
    if piece.reasoning:
        await stream("reasoning", ("\n\n" if reasoning_of(reply.parts) else "") + piece.reasoning)
        reply.parts.append(Reasoning(piece.reasoning))
    if piece.text:
        await stream("text", piece.text)
        reply.parts.append(Text(piece.text))
    reply.truncated |= piece.truncated


def _tokens(parts: Sequence[Any]) -> int:
    texts = (part.arguments if isinstance(part, Call) else part.text for part in parts if not isinstance(part, Media))
    return -(-sum(map(len, texts)) // CHARS_PER_TOKEN)

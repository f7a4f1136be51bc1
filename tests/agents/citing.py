"""An agent whose answer has sources."""

import asyncio

from agentenkit import Agent
from agentenkit.llm.types import Reply
from agentenkit.parts import Source, Text

PIECES = ["It **rains in Oslo.**", " Returns are free for 30 days."]
TEXT = "".join(PIECES)
SOURCES = [
    Source(1, "Forecast for <b>Oslo</b>", "https://weather.test/oslo", "Rain all day.", [len(PIECES[0])]),
    Source(2, "Our terms", "/terms/", "", [len(TEXT)]),
]


class CitingModel:
    async def complete(self, request, listener):
        for piece in PIECES:
            listener("text", piece)
            await asyncio.sleep(0.1)
        return Reply([Text(TEXT)], sources=SOURCES)


class Citing(Agent):
    name = "citing"
    access = "users"

    def get_model(self, ctx):
        return {"MODEL": CitingModel()}

"""Agents whose answers have sources: the model's own, or a tool's."""

import asyncio

from agentenkit import Agent, ToolResult, tool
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


@tool(idempotent=True)
def find_passages(topics: list[str]) -> ToolResult:
    """Finds a passage on each topic."""
    sources = [{"title": f"On {each}", "url": f"/help/{each}/", "passage": f"All about {each}."} for each in topics]
    return ToolResult("Found.", sources=sources)


@tool
def give_sources(sources: list[dict[str, str]], final: bool = False) -> ToolResult:
    """Returns the sources that it is given."""
    return ToolResult("Found.", sources=sources, final=final)


class Librarian(Agent):
    name = "citing_librarian"
    access = "users"
    tools = [find_passages, give_sources]

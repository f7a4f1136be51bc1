"""Finds misspelt names of tools and arguments."""

from collections.abc import Collection
from difflib import SequenceMatcher
from typing import Any

from agentenkit import Agent


def declared_tools(agent: type[Agent] | None) -> set[str]:
    """With those of its members and subagents. A toolset names its tools only in a run."""
    found: list[Any] = [agent] if agent else []
    for each in found:
        if isinstance(each, type) and issubclass(each, Agent):
            found += [part for part in (*each.tools, *getattr(each, "agents", ())) if part not in found]
    return {getattr(each, "name", "") for each in found[1:]} - {""}


def letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def meant(name: str, known: Collection[str]) -> str:
    """For a name that is not known, one that differs by a letter. Not by the first, as `get_` and `set_` do."""
    if name in known:
        return ""
    typed = letters(name)
    for each in sorted(known):
        other = letters(each)
        shared = sum(block.size for block in SequenceMatcher(None, typed, other).get_matching_blocks())
        if typed[:1] == other[:1] and max(len(typed), len(other)) - shared <= 1:
            return each
    return ""

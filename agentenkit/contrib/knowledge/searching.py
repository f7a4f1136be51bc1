"""Finds the best passages among the rows that a user may find."""

from typing import Any

from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.hits import Hit


def search(knowledge: Knowledge, query: str, *, user: Any, limit: int) -> list[Hit]:
    return []

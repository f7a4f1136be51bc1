"""Keeps what searches read in step with the passages."""

from collections.abc import Sequence
from typing import Any

from agentenkit.contrib.knowledge.models import Index, Passage, VectorSet


def add_passages(index: Index, passages: Sequence[Passage]) -> None:
    pass


def remove_passages(index: Index, passages: Sequence[Passage]) -> None:
    pass


def add_vectors(vector_set: VectorSet, passage_ids: Sequence[int], vectors: Sequence[Any]) -> None:
    pass


def get_vectors(vector_set: VectorSet, passage_ids: Sequence[int]) -> dict[int, Any]:
    return {}


def remove_vectors(vector_set: VectorSet) -> None:
    pass


def optimize(index: Index) -> None:
    pass

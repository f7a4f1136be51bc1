"""Finds the embedder of a set of vectors, also after the settings have moved on to another."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from inspect import getattr_static
from typing import Any

from django.conf import settings

from agentenkit.contrib.knowledge.base import Knowledge
from agentenkit.contrib.knowledge.models import VectorSet
from agentenkit.embeddings import Embedder, EmbeddingFailed

logger = logging.getLogger(__name__)

QUERY_SECONDS = 2
# After a timeout, searches go without the embedder for this long, so that they do not each wait for it.
REST_SECONDS = 30
# When each embedder may be asked again, by identity.
_resting: dict[str, float] = {}


def _declared(knowledge: Knowledge) -> Any:
    """A function in a class's body is not meant as a method."""
    found = getattr_static(knowledge, "embedder")
    return found.__func__ if isinstance(found, staticmethod) else found


def embedder_of(knowledge: Knowledge) -> Embedder | None:
    return Embedder(declared, name=knowledge.name) if (declared := _declared(knowledge)) else None


def _entries() -> dict[str, dict[str, Any]]:
    models = getattr(settings, "AGENTENKIT", {}).get("MODELS", {})
    return {alias: entry if isinstance(entry, dict) else {"MODEL": entry} for alias, entry in models.items()}


def description_of(knowledge: Knowledge) -> dict[str, Any]:
    """Its entry in `MODELS` as JSON, without what may be secret."""
    declared = _declared(knowledge)
    entry = _entries().get(declared, {}) if isinstance(declared, str) else {"MODEL": declared}
    kept = {key: entry[key] for key in ("MODEL", "BASE_URL", "PRICES", "CONTEXT_TOKENS") if entry.get(key)}
    kept["OPTIONS"] = {key: value for key, value in entry.get("OPTIONS", {}).items() if key != "extra_headers"}
    if hasattr(model := kept.get("MODEL"), "__qualname__"):
        kept["MODEL"] = f"python:{model.__module__}.{model.__qualname__}"  # type: ignore[union-attr]
    if not isinstance(kept.get("MODEL"), str) or set("@?") & set(kept.get("BASE_URL", "")):
        return {}
    return dict(json.loads(json.dumps(kept, default=str)))


def _server(entry: dict[str, Any]) -> tuple[str, str]:
    return str(entry.get("MODEL")).partition(":")[0], entry.get("BASE_URL") or ""


def _candidates(knowledge: Knowledge, described: dict[str, Any]) -> Iterator[Any]:
    yield _declared(knowledge)
    yield from (alias for alias, entry in _entries().items() if _server(entry) == _server(described))
    # A key goes only to the server that it is for.
    for entry in _entries().values():
        if _server(entry) == _server(described):
            headers = {key: value for key, value in entry.get("OPTIONS", {}).items() if key == "extra_headers"}
            yield described | {"API_KEY": entry.get("API_KEY"), "OPTIONS": described["OPTIONS"] | headers}
    yield described
    yield from _entries()


def _embedder_for(knowledge: Knowledge, vector_set: VectorSet) -> Embedder | None:
    for model in _candidates(knowledge, vector_set.embedder):
        # The old function or its package may be gone.
        with suppress(Exception):
            if (embedder := Embedder(model, name=knowledge.name)).identity == vector_set.key:
                return embedder
    return None


def embed_query(knowledge: Knowledge, vector_set: VectorSet, query: str, user: Any) -> Any:
    """None if the search has to do with keywords alone."""
    if not _declared(knowledge) or _resting.get(vector_set.key, 0) > time.monotonic():
        return None
    try:
        embedder = _embedder_for(knowledge, vector_set)
        return embedder and embedder.embed_query(query, user=user, timeout=QUERY_SECONDS)
    except EmbeddingFailed as error:
        if error.code == "timeout":
            _resting[vector_set.key] = time.monotonic() + REST_SECONDS
        logger.warning("%r is searched by keywords alone, since its embedder failed: %s", knowledge.name, error)
        return None

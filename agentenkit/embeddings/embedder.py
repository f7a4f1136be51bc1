"""Batches and retries the calls to an embedding model."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from agentenkit import llm
from agentenkit.conf import ModelConfig, config
from agentenkit.errors import Refused
from agentenkit.llm.types import EmbeddingKind, ModelFailure, Vector
from agentenkit.utils.values import clean_text

if TYPE_CHECKING:
    from agentenkit.definitions.context import User

logger = logging.getLogger(__name__)

ATTEMPTS = 3
# If Retry-After is longer than this many seconds, the caller decides when to try again.
MAX_RETRY_AFTER = 60
QUERY_SECONDS = 5
DEFAULT_CONTEXT_TOKENS = 8192
CHARS_PER_TOKEN = 4
# A text this short is not the reason that a request is too long.
MIN_CHARS = 100


class EmbeddingFailed(Exception):
    """`code` is that of a `ModelFailure`, or "billing". `vectors` are those of the texts before the failure."""

    def __init__(self, code: str, detail: str, *, retryable: bool = False, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.code, self.retryable, self.retry_after = code, retryable, retry_after
        self.vectors: list[Vector] = []


class Embedder:
    """`model` is an alias in `MODELS`, such a dict or a function. Outside a run, Usage lists calls under `name`."""

    def __init__(self, model: str | dict[str, Any] | Callable[..., Any], *, name: str = "embeddings") -> None:
        self.model, self.name = model, name

    @property
    def identity(self) -> str:
        """Vectors can be compared only if their embedders had the same identity."""
        from agentenkit.llm import embedding_models

        return embedding_models.identity(self._config())

    @property
    def batch_size(self) -> int:
        from agentenkit.llm import embedding_models

        return embedding_models.batch_limits(self._config()).texts

    def problem(self) -> tuple[str, str] | None:
        """A message and a hint, for a system check."""
        try:
            model = self._config()
        except ImproperlyConfigured as error:
            return str(
                error
            ), 'Name an alias such as "embed", and add "embed": "openai:text-embedding-3-small" to MODELS.'
        return llm.problem_with(model) or llm.problem_with_embedder(model)

    def embed_documents(self, texts: Iterable[str]) -> list[Vector]:
        if isinstance(texts, str):
            raise TypeError("embed_documents() takes a list of texts.")
        return self._embed(texts, "document", None, config().stall_seconds, ATTEMPTS)

    def embed_query(self, text: str, *, user: "User" = None, timeout: float = QUERY_SECONDS) -> Vector:
        """Makes one attempt, since someone is waiting. Inside a run, that run is charged in place of `user`."""
        return self._embed([text], "query", user, timeout, 1)[0]

    def _config(self) -> ModelConfig:
        if callable(self.model) or isinstance(self.model, dict):
            return ModelConfig.model_validate(self.model)
        if not (isinstance(self.model, str) and self.model in config().models):
            raise ImproperlyConfigured(f"The embedder {self.model!r} is neither an alias in MODELS nor a function.")
        return model_of(self.model)

    def _embed(
        self, texts: Iterable[str], kind: EmbeddingKind, user: "User", timeout: float, attempts: int
    ) -> list[Vector]:
        from agentenkit.embeddings.charges import charged
        from agentenkit.llm import embedding_calls

        model = self._config()

        def send(batch: list[str]) -> list[Vector]:
            with charged(model, batch, name=self.name, user=user) as charge:
                found, charge.usage = embedding_calls.embed(model, batch, kind, timeout)
            return found

        vectors: list[Vector] = []
        try:
            for batch in _batches(model, texts):
                for vector in _with_retries(send, batch, attempts):
                    if vectors and len(vector) != len(vectors[0]):
                        raise ModelFailure("rejected", "The embedder returned vectors of different lengths.")
                    vectors.append(vector)
        except ModelFailure as error:
            failure = EmbeddingFailed(
                error.code, error.detail, retryable=error.retryable, retry_after=error.retry_after
            )
            failure.vectors = vectors
            raise failure from error
        except Refused as error:
            failure = EmbeddingFailed("billing", str(error))
            failure.vectors = vectors
            raise failure from error
        return vectors


def model_of(alias: str) -> ModelConfig:
    """The test kit patches this, since it replaces every alias with a chat model."""
    return config().models[alias]


def _batches(model: ModelConfig, texts: Iterable[str]) -> Iterator[list[str]]:
    from agentenkit.llm import embedding_models

    limits = embedding_models.batch_limits(model)
    max_chars = (model.context_tokens or DEFAULT_CONTEXT_TOKENS) * CHARS_PER_TOKEN
    batch: list[str] = []
    size = 0
    for given in texts:
        # Providers refuse an empty text.
        text = clean_text(given[:max_chars]) or " "
        # A token has at least one byte.
        tokens = len(text.encode())
        if batch and (len(batch) == limits.texts or size + tokens > limits.tokens):
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += tokens
    if batch:
        yield batch


def _with_retries(send: Callable[[list[str]], list[Vector]], batch: list[str], attempts: int) -> Iterator[Vector]:
    """A batch that is too long is split in two, and a single text that is too long loses its second half."""
    for attempt in count(1):
        try:
            yield from send(batch)
            return
        except ModelFailure as failure:
            if failure.code == "context_length" and (len(batch) > 1 or len(batch[0]) > MIN_CHARS):
                break
            if not failure.retryable or attempt == attempts or (failure.retry_after or 0) > MAX_RETRY_AFTER:
                raise
            logger.warning("Attempt %s at embedding failed: %s", attempt, failure.detail)
            time.sleep(max(failure.retry_after or 0, llm.backoff(attempt)))
    middle = len(batch) // 2
    for part in [batch[:middle], batch[middle:]] if middle else [[batch[0][: len(batch[0]) // 2]]]:
        yield from _with_retries(send, part, attempts)

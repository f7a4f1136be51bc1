"""Turns texts into vectors, with a model from `MODELS` or a Python function."""

from agentenkit.embeddings.embedder import Embedder, EmbeddingFailed

__all__ = ["Embedder", "EmbeddingFailed"]

"""Runs cases from a host's tests."""

from agentenkit.contrib.evals.inline import evaluate

__all__ = ["evaluate"]

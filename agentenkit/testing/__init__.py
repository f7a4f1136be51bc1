"""Helpers for testing agents without a provider."""

from agentenkit.testing.models import FunctionModel, ScriptedModel, block_real_models
from agentenkit.testing.steps import call, say

__all__ = ["FunctionModel", "ScriptedModel", "block_real_models", "call", "say"]

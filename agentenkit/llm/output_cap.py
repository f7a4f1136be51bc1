"""The most tokens that a call may write when a budget applies."""

from collections.abc import Mapping
from typing import Any

from agentenkit.conf import ModelConfig, config

# The names that providers give a thinking budget, at any depth of the options. OpenRouter's is `reasoning.max_tokens`.
BUDGET_KEYS = ("budget_tokens", "thinking_budget")
# The budgets that pydantic_ai sends for the `thinking` option: the larger of Claude's and Gemini's.
BY_LEVEL = {True: 10000, "minimal": 1024, "low": 2048, "medium": 10000, "high": 24576, "xhigh": 32768, "max": 32768}


def output_cap(model: ModelConfig, options: Mapping[str, Any]) -> int:
    """Thinking counts as output, and Anthropic refuses a cap that leaves no room beyond the thinking budget."""
    options = {**model.options, **options}
    if cap := options.get("max_tokens"):
        return int(cap)
    thinking = _thinking_budget(options)
    if not thinking and ("claude" in model.name or "gemini" in model.name):
        thinking = next((tokens for level, tokens in BY_LEVEL.items() if level == options.get("thinking")), 0)
    return config().budgeted_output_tokens + thinking


def _thinking_budget(options: Mapping[str, Any], parent: str = "") -> int:
    found = [0]
    for key, value in options.items():
        if isinstance(value, Mapping):
            found.append(_thinking_budget(value, str(key)))
        elif isinstance(value, int) and (key in BUDGET_KEYS or (key == "max_tokens" and parent.endswith("reasoning"))):
            found.append(value)
    return max(found)

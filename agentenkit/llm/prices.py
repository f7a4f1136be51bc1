from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Usage


def cost_micros(model: ModelConfig, usage: Usage) -> int | None:
    if not (prices := model.prices):
        return None
    cached = prices.input if prices.cached_input is None else prices.cached_input
    fresh = usage.input_tokens - usage.cached_tokens
    return round(fresh * prices.input + usage.cached_tokens * cached + usage.output_tokens * prices.output)


def context_tokens(model: ModelConfig) -> int | None:
    return model.context_tokens

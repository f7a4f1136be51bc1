"""What a model costs and how much it can read: from the settings, or else from the list in genai-prices."""

import math
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from agentenkit.conf import ModelConfig, Prices, config
from agentenkit.llm import local
from agentenkit.llm.types import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

MILLION = 1_000_000


def cost_micros(model: ModelConfig, usage: Usage) -> int | None:
    """In millionths of `CURRENCY`, rounded up. None where the price is unknown."""
    cost = _own_cost(model.prices, usage) if model.prices else _listed_cost(model.name, usage)
    return None if cost is None else math.ceil(cost)


def context_tokens(model: ModelConfig) -> int | None:
    if model.context_tokens:
        return model.context_tokens
    return found[1].context_window if (found := listed(model.name)) else None


@lru_cache(maxsize=1024)
def listed(name: str) -> "tuple[Provider, ModelInfo] | None":
    if name.startswith(local.PREFIX):
        return None
    from genai_prices.data_snapshot import get_snapshot

    provider, _, model = name.removeprefix("gateway/").partition(":")
    try:
        return get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None


def _own_cost(prices: Prices, usage: Usage) -> Decimal:
    cached = min(usage.cached_tokens, usage.input_tokens)
    cached_price = prices.input if prices.cached_input is None else prices.cached_input
    return (usage.input_tokens - cached) * prices.input + cached * cached_price + usage.output_tokens * prices.output


def _listed_cost(name: str, usage: Usage) -> Decimal | None:
    if config().currency != "USD" or not (found := listed(name)):
        return None
    import genai_prices

    provider, model = found
    cached = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - cached)
    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(usage.cache_write_1h_tokens, written) or None,
    )
    price = model.calc_price(counted, provider)
    # The list has entries with no price for tokens.
    return None if price.model_price.input_mtok is None else price.total_price * MILLION

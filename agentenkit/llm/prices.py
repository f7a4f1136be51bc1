"""What a model costs and how much it can read: from the settings, the provider, or the list in genai-prices."""

import math
import re
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from agentenkit.conf import ModelConfig, Prices, config
from agentenkit.llm import local, tiers
from agentenkit.llm.types import Request, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

MILLION = 1_000_000
# As multiples of the price of input: for five minutes, and for an hour.
ANTHROPIC_CACHE_WRITES = (Decimal("1.25"), Decimal(2))


def cost_micros(model: ModelConfig, usage: Usage) -> int | None:
    """In millionths of `CURRENCY`, rounded up. None where the price is unknown."""
    usage = replace(usage, tier=usage.tier or tiers.of_model(model))
    cost = _own_cost(model, model.prices, usage) if model.prices else None
    if cost is None and config().currency == "USD":
        if usage.cost_usd is not None:
            cost = usage.cost_usd * MILLION
        elif not model.prices:
            cost = _listed_cost(model.name, usage)
    return None if cost is None else math.ceil(cost)


def request_micros(request: Request, usage: Usage) -> int | None:
    """As `cost_micros`, for a request whose own options may ask for another tier."""
    return cost_micros(request.model, replace(usage, tier=usage.tier or tiers.of_request(request)))


def most_micros(request: Request, input_tokens: int, output_tokens: int) -> int | None:
    """The dearest case: all of the input is written to the cache, and a cheaper tier is not granted."""
    options = request.model.options | request.options
    for_hours = any("cache" in name and re.search(r"\dh", str(value)) for name, value in options.items())
    plain = Usage(input_tokens, output_tokens)
    dearest = replace(plain, cache_write_tokens=input_tokens, cache_write_1h_tokens=input_tokens if for_hours else 0)
    if (cost := request_micros(request, dearest)) is None:
        cost = request_micros(request, plain)
    if cost is not None and tiers.of_request(request) != tiers.STANDARD:
        return max(cost, request_micros(request, replace(dearest, tier=tiers.STANDARD)) or 0)
    return cost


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


def _own_cost(model: ModelConfig, prices: Prices, usage: Usage) -> Decimal | None:
    if usage.other_charges or usage.tier not in (tiers.of_model(model), tiers.PREPAID):
        return None
    cached, written, for_an_hour = _cache_tokens(usage)
    charged = [
        (usage.input_tokens - cached - written, prices.input),
        (cached, prices.input if prices.cached_input is None else prices.cached_input),
        (usage.output_tokens, prices.output),
        (usage.web_searches * 1000, prices.web_searches),
    ]
    if written:
        brief, hour = _cache_write_prices(model.name, prices)
        charged += [(written - for_an_hour, brief), (for_an_hour, hour)]
    if any(count and price is None for count, price in charged):
        return None
    return sum((count * price for count, price in charged if price), Decimal())


def _cache_write_prices(name: str, prices: Prices) -> tuple[Decimal | None, Decimal | None]:
    """For a few minutes and for an hour. One that `PRICES` leaves out is the provider's usual multiple of `INPUT`."""

    def usual(hourly: int) -> Decimal | None:
        plain = _listed_cost(name, Usage(1000))
        written = Usage(1000, cache_write_tokens=1000, cache_write_1h_tokens=1000 * hourly)
        if plain and (cost := _listed_cost(name, written)):
            return prices.input * cost / plain
        return prices.input * ANTHROPIC_CACHE_WRITES[hourly] if "anthropic:" in name else None

    return (
        usual(0) if prices.cache_write is None else prices.cache_write,
        usual(1) if prices.cache_write_1h is None else prices.cache_write_1h,
    )


def _listed_cost(name: str, usage: Usage) -> Decimal | None:
    """In millionths of a US dollar."""
    if usage.other_charges or not (found := listed(name)):
        return None
    import genai_prices

    provider, model = found
    cached, written, for_an_hour = _cache_tokens(usage)
    counted = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour or None,
        web_searches=usage.web_searches or None,
    )
    price = model.calc_price(counted, provider)
    if usage.tier and usage.tier != tiers.STANDARD:
        standard = price.model_price
        price = model.calc_price(counted, provider, price_context={"service_tier": usage.tier, "speed": usage.tier})
        # For a tier that it does not have, the list gives the standard prices.
        if price.model_price == standard:
            return None
    # It also takes whatever it has no price for as free.
    if price.model_price.input_mtok is None or (usage.web_searches and price.model_price.web_searches_kcount is None):
        return None
    return price.total_price * MILLION


def _cache_tokens(usage: Usage) -> tuple[int, int, int]:
    """Those read, those written, and of them those written for an hour."""
    cached = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - cached)
    return cached, written, min(usage.cache_write_1h_tokens, written)

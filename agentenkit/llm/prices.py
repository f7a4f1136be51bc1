"""What a model costs and how much it can read: from the settings, the provider, or the list in genai-prices."""

import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from operator import mul
from typing import TYPE_CHECKING

from agentenkit.conf import ModelConfig, Prices, config
from agentenkit.llm import local, service_tiers
from agentenkit.llm.types import Request, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

MILLION = 1_000_000
# As multiples of the price of input: for five minutes, and for an hour.
ANTHROPIC_CACHE_WRITES = (Decimal("1.25"), Decimal(2))

_known_rates: dict[tuple[str, int], list[Decimal]] = {}


def cost_micros(model: ModelConfig, usage: Usage) -> int | None:
    """In millionths of `CURRENCY`, rounded up. None where the price is unknown."""
    usage = usage if usage.tier else replace(usage, tier=service_tiers.of_model(model))
    cost = _own_cost(model, model.prices, usage) if model.prices else None
    if cost is None and config().currency == "USD":
        if usage.cost_usd is not None:
            cost = usage.cost_usd * MILLION
        elif not model.prices:
            cost = _listed_cost(model.name, usage)
    return None if cost is None else math.ceil(cost)


def request_micros(request: Request, usage: Usage) -> int | None:
    """As `cost_micros`, for a request whose own options may ask for another tier."""
    return cost_micros(request.model, replace(usage, tier=usage.tier or service_tiers.of_request(request)))


def most_micros(request: Request, input_tokens: int, output_tokens: int) -> int | None:
    """The highest possible cost: all input is written to the cache, all searches run, and at no cheaper tier."""
    options = request.model.options | request.options
    for_hours = any("cache" in name and re.search(r"\dh", str(value)) for name, value in options.items())
    plain = Usage(
        input_tokens, output_tokens, web_searches=request.max_searches, tier=service_tiers.of_request(request)
    )
    costliest = replace(plain, cache_write_tokens=input_tokens, cache_write_1h_tokens=input_tokens if for_hours else 0)
    if (cost := cost_micros(request.model, costliest)) is None:
        cost = cost_micros(request.model, plain)
    if cost is not None and plain.tier != service_tiers.STANDARD:
        return max(cost, cost_micros(request.model, replace(costliest, tier=service_tiers.STANDARD)) or 0)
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
    if usage.other_charges or usage.tier not in (service_tiers.of_model(model), service_tiers.PREPAID):
        return None
    cached, written, for_an_hour = _cache_tokens(usage)
    charged = [
        (usage.input_tokens - cached - written, prices.input),
        (cached, prices.input if prices.cached_input is None else prices.cached_input),
        (usage.output_tokens, prices.output),
        (usage.web_searches * 1000, prices.web_searches),
    ]
    if written:
        minutes, hour = _cache_write_prices(model.name, prices)
        charged += [(written - for_an_hour, minutes), (for_an_hour, hour)]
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
    provider, model = found
    price = standard = model.get_prices(now := datetime.now(UTC))
    if usage.tier and usage.tier != service_tiers.STANDARD:
        price = model.get_prices(now, {"service_tier": usage.tier, "speed": usage.tier})
        # For a tier that it lacks, the list gives the standard prices. A reseller does not have the maker's tiers.
        if price == standard or not any(model is own for own in provider.models):
            return None
    # The list takes whatever it has no price for as free.
    if price.input_mtok is None or (usage.web_searches and price.web_searches_kcount is None):
        return None
    counts = (1, usage.input_tokens, usage.output_tokens, *_cache_tokens(usage), usage.web_searches)
    return sum(map(mul, counts, _rates(price, usage.input_tokens)), Decimal())


def _rates(price: "ModelPrice", input_tokens: int) -> list[Decimal]:
    """What the request itself costs, and what one more of each count in `_listed_cost` adds.

    genai-prices takes 0.1 ms for a price, and a step needs four. The cost is linear between the input sizes at which
    the prices change, so its answers for a few usages give the exact cost of any other.
    """
    starts = [tier.start for each in vars(price).values() for tier in getattr(each, "tiers", ())]
    size = max((start for start in starts if start < input_tokens), default=0) + 1
    if (key := (repr(price), size)) not in _known_rates:
        import genai_prices

        def cost(**counts: int) -> Decimal:
            usage = {"input_tokens": size, "output_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0} | counts
            return price.calc_price(genai_prices.Usage(**usage))["total_price"] * MILLION

        base, written = cost(), cost(cache_write_tokens=1)
        per_input = cost(input_tokens=size + 1) - base
        _known_rates[key] = [
            base - size * per_input,
            per_input,
            cost(output_tokens=1) - base,
            cost(cache_read_tokens=1) - base,
            written - base,
            cost(cache_write_tokens=1, cache_write_1h_tokens=1) - written,
            cost(web_searches=1) - base,
        ]
    return _known_rates[key]


def _cache_tokens(usage: Usage) -> tuple[int, int, int]:
    """Tokens read from the cache, tokens written to it, and how many of the latter are kept for an hour."""
    cached = min(usage.cached_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - cached)
    return cached, written, min(usage.cache_write_1h_tokens, written)

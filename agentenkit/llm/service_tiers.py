"""Service tiers, named as in the price list. Anthropic's fast mode and US-only inference count as tiers."""

from collections.abc import Mapping
from typing import Any

from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Request

STANDARD = "default"
# Capacity that was bought in advance, and so has no listed price for a token.
PREPAID = "prepaid"

# By a word in the provider's name for it, such as "ON_DEMAND_FLEX". The first that matches holds.
BY_WORD = {
    "flex": "flex",
    "priority": "priority",
    **dict.fromkeys(["auto", "default", "standard", "on_demand", "unspecified"], STANDARD),
    **dict.fromkeys(["scale", "reserved", "provisioned", "pt_only"], PREPAID),
}


def named(name: object) -> str:
    if not name:
        return STANDARD
    given = str(name).lower()
    return next((tier for word, tier in BY_WORD.items() if word in given), given)


def of_model(model: ModelConfig) -> str:
    return _asked_for(model.name, model.options)


def of_request(request: Request) -> str:
    return _asked_for(request.model.name, request.model.options | request.options)


def _asked_for(model_name: str, options: Mapping[str, Any]) -> str:
    if not options:
        return STANDARD
    if model_name.removeprefix("gateway/").startswith("anthropic:"):
        return at_anthropic(options.get("anthropic_speed"), options.get("anthropic_inference_geo"))
    body = options.get("extra_body")
    given = [
        body.get("service_tier") if isinstance(body, Mapping) else None,
        *(value for key, value in options.items() if key.endswith("_service_tier")),
        options.get("service_tier"),
    ]
    return named(next(filter(None, given), None))


def at_anthropic(speed: object, region: object, service_tier: object = None) -> str:
    if service_tier == "priority":
        return PREPAID
    return " ".join(name for name in ("fast", "us") if name in (speed, region)) or STANDARD

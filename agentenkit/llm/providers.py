"""Builds and keeps pydantic_ai's model objects."""

import inspect
import marshal
import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import SecretStr
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from agentenkit import loop
from agentenkit.conf import ModelConfig
from agentenkit.llm.transport import http_client
from agentenkit.llm.types import ModelFailure

KEPT_MODELS = 128
WITHOUT_HTTPX2 = ("groq", "cohere", "huggingface", "gateway/groq", "gateway/bedrock")
URL_PARAMETERS = ("base_url", "azure_endpoint", "api_base")


def model_for(model: ModelConfig) -> Model:
    found: Model = _models()(model.model, model.base_url, model.api_key)
    return found


@loop.per_process
def _models() -> Any:
    return lru_cache(maxsize=KEPT_MODELS)(_build)


@receiver(setting_changed)
def _forget(**kwargs: object) -> None:
    _models().cache_clear()


def _build(name: str, base_url: str | None, api_key: SecretStr | None) -> Model:
    return infer_model(name, partial(_provider, base_url=base_url, api_key=api_key))


def _provider(name: str, *, base_url: str | None, api_key: SecretStr | None) -> Provider[Any]:
    make: Callable[..., Provider[Any]] = infer_provider_class(name)
    if name.startswith("gateway/"):
        from pydantic_ai.providers.gateway import gateway_provider

        make = partial(gateway_provider, name.removeprefix("gateway/"))
    accepted = inspect.signature(make).parameters
    arguments: dict[str, Any] = {}
    if "http_client" in accepted and name not in WITHOUT_HTTPX2:
        arguments["http_client"] = http_client()
    if base_url:
        arguments[next((name for name in URL_PARAMETERS if name in accepted), "base_url")] = base_url
    if api_key is not None:
        # Given an empty key, the providers would fall back on the site's.
        if not api_key.get_secret_value():
            raise ModelFailure("credentials", "API_KEY is empty.")
        arguments["api_key"] = api_key.get_secret_value()
    try:
        provider = make(**arguments)
    except UserError as error:
        raise ModelFailure("credentials" if "API_KEY" in str(error) else "rejected", str(error)) from None
    _tune(provider.client, own_key=api_key is not None)
    return provider


def _tune(client: Any, *, own_key: bool) -> None:
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    match type(client).__module__.partition(".")[0]:
        case "openai":
            from openai import omit

            if own_key:
                client.organization = client.project = None
            headers = _without_site_headers(client, "OPENAI_CUSTOM_HEADERS", omit) if own_key else {}
            _wrap_create(client.chat.completions, "messages", headers)
            _wrap_create(client.responses, "input", headers)
        case "anthropic":
            from anthropic import omit as anthropic_omit

            headers = _without_site_headers(client, "ANTHROPIC_CUSTOM_HEADERS", anthropic_omit) if own_key else {}
            _wrap_create(client.beta.messages, "messages", headers)


def _without_site_headers(client: Any, variable: str, omit: object) -> dict[str, Any]:
    """The SDKs add the headers that this variable lists, even over the key that they were given."""
    names = [line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n") if ":" in line]
    own = {name.lower(): value for name, value in client.auth_headers.items()}
    return {name: own.get(name.lower(), omit) for name in names}


def _wrap_create(resource: Any, history: str, headers: dict[str, Any]) -> None:
    """Send the history and the tools as `extra_body`, which the SDK does not walk against its type hints."""
    create = resource.create

    def create_quickly(**arguments: Any) -> Any:
        plain = {name: arguments[name] for name in (history, "tools") if _is_plain(arguments.get(name))}
        arguments |= {name: [] for name in plain}
        arguments["extra_body"] = plain | (arguments.get("extra_body") or {})
        arguments["extra_headers"] = headers | (arguments.get("extra_headers") or {})
        return create(**arguments)

    resource.create = create_quickly


def _is_plain(value: object) -> bool:
    """Whether it is a list with nothing in it for the SDK to convert. marshal is the quickest test of that."""
    try:
        marshal.dumps(value)  # type: ignore[arg-type]
    except ValueError:
        return False
    return isinstance(value, list)

"""Builds and caches pydantic_ai's model objects."""

import inspect
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver
from pydantic import SecretStr
from pydantic_ai.embeddings import EmbeddingModel, infer_embedding_model
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from agentenkit.compat.provider_sdks import configure_client, configure_embeddings
from agentenkit.conf import ModelConfig
from agentenkit.llm import embedding_models
from agentenkit.llm.transport import http_client
from agentenkit.llm.types import ModelFailure
from agentenkit.utils import background

CACHED_MODELS = 128
WITHOUT_HTTPX2 = ("groq", "cohere", "huggingface", "gateway/groq", "gateway/bedrock")
URL_PARAMETERS = ("base_url", "azure_endpoint", "api_base")


def model_for(model: ModelConfig) -> Model:
    found: Model = _models()(_build, model.model, model.base_url, model.api_key)
    return found


def embedding_model_for(model: ModelConfig) -> EmbeddingModel:
    found: EmbeddingModel = _models()(_build_embedding, embedding_models.name_of(model), model.base_url, model.api_key)
    return found


@background.per_process
def _models() -> Any:
    return lru_cache(maxsize=CACHED_MODELS)(lambda build, *arguments: build(*arguments))


@receiver(setting_changed)
def _clear_cache(**kwargs: object) -> None:
    _models().cache_clear()


def _build(name: str, base_url: str | None, api_key: SecretStr | None) -> Model:
    return infer_model(name, partial(_provider, base_url=base_url, api_key=api_key))


def _build_embedding(name: str, base_url: str | None, api_key: SecretStr | None) -> EmbeddingModel:
    provider = _provider(name.partition(":")[0], base_url=base_url, api_key=api_key)
    configure_embeddings(provider.client, own_key=api_key is not None)
    return infer_embedding_model(name, provider_factory=lambda _name: provider)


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
        # pydantic_ai's message gives advice about its Agent class, which does not apply here.
        if key := re.search(r"\w+_API_KEY", str(error)):
            raise ModelFailure("credentials", f"Set {key[0]} in the environment, or the model's API_KEY.") from None
        raise ModelFailure("rejected", str(error)) from None
    configure_client(provider.client, own_key=api_key is not None)
    return provider

"""Which models a step may use, in order."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _
from pydantic import SecretStr, ValidationError

from agentenkit.conf import ModelConfig, config, describe
from agentenkit.engine.exceptions import Failure
from agentenkit.engine.execution import Execution
from agentenkit.engine.overrides import model_of

# For a tenant's server that needs no key. Without one, the SDK would send the site's key from the environment.
NO_KEY = SecretStr("none")


def models_for(execution: Execution) -> list[ModelConfig]:
    """The innermost agent's model and its fallbacks. A tenant's model (a dict) at any level overrides an alias."""
    *outer, innermost = execution.lineage()
    inherited = [(agent, ctx) for agent, ctx in reversed(outer) if agent.lends_model]
    choices = [model_of(agent, ctx) for agent, ctx in [innermost, *inherited]]
    for choice in choices:
        if isinstance(choice, Mapping):
            first = _tenant_model(choice)
            return [first, *map(_tenant_model, first.fallbacks)]
    alias = str(next(filter(None, choices), "default"))
    if alias not in config().models:
        raise _no_model(f"MODELS has no alias {alias!r}.")
    first = config().models[alias]
    return [first, *map(config().fallback, first.fallbacks)]


def _tenant_model(given: Any) -> ModelConfig:
    if not isinstance(given, Mapping):
        raise _no_model("The FALLBACKS of a model from get_model must be dicts with keys of their own.")
    try:
        model = ModelConfig.model_validate(dict(given))
    except ValidationError as error:
        raise _no_model(f"get_model returned a wrong dict. {describe(error)}") from None
    if model.name.startswith("python:") or (model.api_key and model.api_key.get_secret_value()):
        return model
    if model.base_url:
        return model.model_copy(update={"api_key": NO_KEY})
    raise _no_model("get_model returned a dict with no API_KEY, and the site's own key is never used for one.")


def _no_model(detail: str) -> Failure:
    return Failure("no_model", _("This assistant has no model that it can use. Please tell the operators."), detail)

"""Whether a configured model can be called at all, for the system checks."""

from importlib.util import find_spec

from django.utils.translation import gettext as _

from agentenkit.conf import ModelConfig
from agentenkit.llm import local

# For common providers: the module that each needs, and our extra for it. Looking for that avoids a slow import.
NEEDS = {
    **dict.fromkeys(
        ["openai", "openai-chat", "openai-responses", "azure", "ollama", "vllm", "deepseek", "openrouter"],
        ("openai", "openai"),
    ),
    "anthropic": ("anthropic", "anthropic"),
    "google": ("google.genai", "google"),
    "onnx": ("onnxruntime", "onnx"),
}


def problem_with(model: ModelConfig) -> tuple[str, str] | None:
    """A message and a hint."""
    if local.is_local(model):
        return _local_problem(model)
    provider, _colon, name = model.name.partition(":")
    if not name:
        return _("“%s” names no model.") % model.name, _("Write the model's name after the colon.")
    missing = _("The package for the provider “%s” is not installed.") % provider
    if provider in NEEDS:
        module, extra = NEEDS[provider]
        return None if _is_installed(module) else (missing, _('Run: pip install "agentenkit[%s]"') % extra)
    from pydantic_ai.providers import infer_provider_class

    try:
        infer_provider_class(provider)
    except ImportError as error:
        return missing, str(error)
    except ValueError:
        hint = _("Use one of %s, or another that Pydantic AI knows.") % ", ".join(NEEDS)
        return _("There is no provider “%s”.") % provider, hint
    return None


def only_embeds(model: ModelConfig) -> bool:
    """Whether it is known not to chat. A provider's model may do either, whatever its name."""
    if local.is_local(model):
        return not _local_problem(model) and not hasattr(local.load(model), "complete")
    return model.name.startswith(local.ONNX_PREFIX)


def problem_with_embedder(model: ModelConfig) -> tuple[str, str] | None:
    """For a model in which `problem_with` found none."""
    if model.name.startswith("anthropic:") or (local.is_local(model) and not callable(local.load(model))):
        return f"{model.name!r} makes no embeddings.", 'Use a model such as "openai:text-embedding-3-small".'
    return None


def _local_problem(model: ModelConfig) -> tuple[str, str] | None:
    hint = _("After “python:”, write the dotted path of an object with an async complete() method.")
    try:
        found = local.load(model)
    except (ImportError, ValueError) as error:
        return _("“%(model)s” cannot be imported: %(error)s") % {"model": model.name, "error": error}, hint
    if isinstance(found, type) or not (callable(found) or callable(getattr(found, "complete", None))):
        return _("“%s” is not a model.") % model.name, hint
    return None


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False

"""Turns images and PDFs into content for a model, or into a note if it cannot read them."""

from typing import Any, cast

from pydantic_ai import messages as ai
from pydantic_ai.models import Model
from yarl import URL

from agentenkit.compat.pydantic_ai import is_a
from agentenkit.conf import ModelConfig
from agentenkit.llm.types import Media

PDF = "application/pdf"
# Any other server may be inside the site's network, so it must not fetch a user's URL.
HOSTED = ("openai.com", "anthropic.com", "openrouter.ai", "deepseek.com", "openai.azure.com", "pydantic.dev")
# Their profiles do not say so.
WITHOUT_PDFS = ("ollama", "deepseek")
# 10 MB in base64.
ANTHROPIC_IMAGE_BYTES = 7_500_000


def fetches_urls(config: ModelConfig, model: Model) -> bool:
    if config.fetches_urls is not None:
        return config.fetches_urls
    return f".{URL(model.base_url or '').host}".endswith(tuple(f".{domain}" for domain in HOSTED))


def content_of(media: Media, model: Model, config: ModelConfig) -> ai.UserContent:
    """A file that the model cannot read becomes a note, since a refusal would repeat on every later turn."""
    if not _reads(model, media.media_type):
        return f"[The attachment {media.name} ({media.media_type}) is of a kind that you cannot read. {media.url}]"
    if len(media.data) > ANTHROPIC_IMAGE_BYTES and media.media_type != PDF and is_a(model, "AnthropicModel"):
        return f"[The attachment {media.name} ({media.media_type}) is too large for you to read.]"
    if not media.url:
        return ai.BinaryContent(media.data, media_type=media.media_type)
    if not (fetches_urls(config, model) and _passes_on(model, media)):
        return f"[The attachment {media.name} ({media.media_type}) is at {media.url} and was not opened.]"
    return (ai.DocumentUrl if media.media_type == PDF else ai.ImageUrl)(media.url, media_type=media.media_type)


def _reads(model: Model, media_type: str) -> bool:
    if media_type != PDF and not media_type.startswith("image/"):
        return False
    if media_type == PDF and model.system in WITHOUT_PDFS:
        return False
    kind = "document" if media_type == PDF else "image"
    profile = cast(dict[str, Any], model.profile)
    known = profile.get(f"supported_{kind}_media_types")
    return bool(profile.get(f"supports_{kind}_input", True)) and (known is None or media_type in known)


def _passes_on(model: Model, media: Media) -> bool:
    """Whether pydantic_ai passes this URL on. For every other model and type it would download it here."""
    if not media.url.startswith(("https://", "http://")):
        return False
    if is_a(model, "OpenAIChatModel"):
        return media.media_type != PDF or bool(model.profile.get("openai_chat_supports_file_urls"))
    return is_a(model, "OpenAIResponsesModel") or is_a(model, "AnthropicModel")

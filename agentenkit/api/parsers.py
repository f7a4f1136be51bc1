"""Reads a request's JSON within the limits."""

import base64
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

from django.http import HttpRequest
from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agentenkit import access, web
from agentenkit.actions import Upload
from agentenkit.conf import config, describe
from agentenkit.definitions.agents import registry
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.utils import values

Input = TypeVar("Input", bound=BaseModel)

# The longest JSON encoding of one character is an escaped surrogate pair.
MAX_BYTES_PER_CHAR = 12
# `extra_bytes` is meant for text, so it allows only one more JSON value for each this many bytes.
BYTES_PER_VALUE = 128


def body_limit() -> int:
    return MAX_BYTES_PER_CHAR * (config().max_prompt_chars + config().max_json_bytes)


def read_json(request: HttpRequest, *, extra_bytes: int = 0, uploader: User = None) -> dict[str, Any]:
    """The size limit allows a prompt, a few JSON values, `extra_bytes`, and the files that `uploader` may attach.

    DATA_UPLOAD_MAX_MEMORY_SIZE does not apply, since its default is smaller than one attachment.
    """
    if request.content_type != "application/json":
        raise Refused(_("Send JSON, with the header Content-Type: application/json."), reason="invalid")
    limit = body_limit() + extra_bytes
    body = request.read(limit + 1)
    startable = (agent for agent in registry.values() if access.can_start(uploader, agent))
    if len(body) > limit and uploader and any(access.can_upload(uploader, agent) for agent in startable):
        # Base64 adds a third, and some encoders escape its slashes.
        limit += config().max_uploads * config().max_upload_bytes * 7 // 5
        body += request.read(limit + 1 - len(body))
    if len(body) > limit:
        raise Refused(_("The request is too large."), reason="too_large")
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refused(_("That is not valid JSON: %s") % error, reason="invalid") from None
    # The body itself does not count as a level.
    data = values.clean_json(web.load_json(text, extra_values=extra_bytes // BYTES_PER_VALUE), depth=-1)
    if not isinstance(data, dict):
        raise Refused(_("The body must be a JSON object."), reason="invalid")
    return data


def parse(schema: type[Input], data: Any) -> Input:
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        raise invalid(error) from None


def invalid(error: ValidationError) -> Refused:
    return Refused(describe(error)[:1000], reason="invalid")


def subject_for(request: HttpRequest, user: User, agent: str | None, token: str) -> tuple[str, Any]:
    """The agent and the subject that a token was signed for. An `agent` that the client names must be that one."""
    signed, subject = web.read_subject(request, user, token)
    if agent and agent != signed:
        raise Refused(_("The subject's token is for another assistant."), reason="invalid")
    return signed, subject


def uploads_from(files: Sequence[tuple[str, str, str]]) -> list[Upload]:
    """Each file is a URL, a media type and a name."""
    # Percent escapes are slow to decode. Four for each character are enough for the longest text file allowed.
    limit = 4 * config().max_text_file_chars
    if sum(url.count("%") for url, _media_type, _name in files) > limit:
        message = _("The files' URLs may have %s percent escapes at most. Send them as base64.")
        raise Refused(message % limit, reason="too_large")
    return [_upload(*file) for file in files]


def _upload(url: str, media_type: str, name: str) -> Upload:
    """Decode a `data:` URL. Any other URL is passed to the provider and never fetched."""
    name = name or _("attachment")
    if url[:5].lower() != "data:":
        return Upload(name, url=url, media_type=media_type)
    header, _comma, content = url.partition(",")
    data = unquote_to_bytes(content)
    if not header.lower().endswith(";base64"):
        return Upload(name, data)
    # Accept line breaks and missing padding, as browsers do.
    data = data.translate(None, b"\t\n\f\r ")
    try:
        return Upload(name, base64.b64decode(data + b"=" * (-len(data) % 4), validate=True))
    except ValueError:
        raise Refused(_("“%s” is not valid base64.") % name[:255], reason="invalid") from None

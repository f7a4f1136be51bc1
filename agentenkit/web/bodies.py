"""Parses JSON from a request, and serves attachments."""

import logging
import re
from itertools import islice
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from agentenkit import access, actions
from agentenkit.conf import config
from agentenkit.definitions.context import User
from agentenkit.errors import Refused
from agentenkit.files import Unreadable
from agentenkit.files.reading import TEXT, image_type
from agentenkit.utils import values

logger = logging.getLogger(__name__)

# A string with no escaped quote, a number or a word, or the start of an array or object.
JSON_VALUE = re.compile(r'"[^"]*"?|[\w.+-]+|[\[{]')


def load_json(text: str, *, extra_values: int = 0) -> Any:
    """Count the values before parsing, since many small ones take far more memory than their text."""
    limit = config().max_json_bytes + extra_values
    found = JSON_VALUE.finditer(text.replace("\\\\", "").replace('\\"', ""))
    if len(text) > limit and next(islice(found, limit, None), None):
        raise Refused(_("The JSON may have %s values and keys at most.") % limit, reason="too_large")
    return values.loads(text)


def attachment_response(user: User, attachment_id: object, *, preview: bool = False) -> HttpResponse:
    """Only images are shown inline. The headers stop the browser from running any file as this site.

    The `preview` of an image is its scaled copy, which every browser can show.
    """
    found = actions.open_attachment(user, attachment_id)
    preview = preview and bool(found.prepared) and found.media_type.startswith("image/")
    try:
        # Read it whole, since ASGI would buffer a FileResponse too. MAX_UPLOAD_BYTES limits the size.
        content = found.read(prepared=preview)
    # Each storage has errors of its own.
    except Exception as error:
        logger.exception("The attachment %s could not be read from storage.", found.pk)
        raise Unreadable("busy", found.name) from error
    if content is None:
        raise access.not_found()
    media_type = image_type(content) if preview else found.media_type
    download = not media_type.startswith("image/")
    headers = {
        "Content-Type": media_type + "; charset=utf-8" * (media_type == TEXT and not found.prepared),
        "Content-Disposition": content_disposition_header(download, found.name) or "inline",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(content, headers=headers)

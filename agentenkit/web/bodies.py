"""Parses JSON from a request, and serves attachments."""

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
from agentenkit.utils import values

# A string with no escaped quote, a number or a word, or the start of an array or object.
JSON_VALUE = re.compile(r'"[^"]*"?|[\w.+-]+|[\[{]')


def load_json(text: str, *, extra_values: int = 0) -> Any:
    """Count the values before parsing, since many small ones take far more memory than their text."""
    limit = config().max_json_bytes + extra_values
    found = JSON_VALUE.finditer(text.replace("\\\\", "").replace('\\"', ""))
    if len(text) > limit and next(islice(found, limit, None), None):
        raise Refused(_("The JSON may have %s values and keys at most.") % limit, reason="too_large")
    return values.loads(text)


def attachment_response(user: User, attachment_id: object) -> HttpResponse:
    """Only images are shown inline. The headers stop the browser from running any file as this site."""
    found = actions.open_attachment(user, attachment_id)
    # Read it whole, since ASGI would buffer a FileResponse too. MAX_UPLOAD_BYTES limits the size.
    if (content := found.read()) is None:
        raise access.not_found()
    download = not found.media_type.startswith("image/")
    headers = {
        "Content-Type": found.media_type + "; charset=utf-8" * found.media_type.startswith("text/"),
        "Content-Disposition": content_disposition_header(download, found.name) or "inline",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(content, headers=headers)

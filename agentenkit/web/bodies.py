"""JSON in a request, and a file in a response."""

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


def load_json(text: str, *, room: int = 0) -> Any:
    """Its values are counted first, since small ones take many times their size in memory. `room` allows more."""
    limit = config().max_json_bytes + room
    found = JSON_VALUE.finditer(text.replace("\\\\", "").replace('\\"', ""))
    if len(text) > limit and next(islice(found, limit, None), None):
        raise Refused(_("The JSON may have %s values and keys at most.") % limit, reason="too_large")
    return values.loads(text)


def attachment_response(user: User, attachment_id: object) -> HttpResponse:
    """Only images show in place. Whatever a file holds, the browser runs none of it as this site."""
    found = actions.open_attachment(user, attachment_id)
    try:
        # Read whole, since ASGI would buffer a FileResponse too. MAX_UPLOAD_BYTES bounds it.
        with found.file.open("rb") as file:
            content = file.read()
    except FileNotFoundError:
        raise access.not_found() from None
    download = not found.media_type.startswith("image/")
    headers = {
        "Content-Type": found.media_type + "; charset=utf-8" * found.media_type.startswith("text/"),
        "Content-Disposition": content_disposition_header(download, found.name) or "inline",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
    return HttpResponse(content, headers=headers)

"""Applies untrusted JSON patches (RFC 6902)."""

from copy import deepcopy
from typing import Any

from django.utils.translation import gettext as _

from agentenkit.errors import Refused
from agentenkit.utils import values


def apply_patch(document: Any, patch: list[Any], limit: int) -> Any:
    """Return a patched copy. One `copy` operation can double a document, so together they may copy `limit` chars."""
    import jsonpatch

    document, chars_left = deepcopy(document), limit
    try:
        for operation in patch:
            checked = jsonpatch.JsonPatch([operation])
            if operation["op"] == "copy":
                chars_left -= len(values.dumps(jsonpatch.JsonPointer(operation["from"]).resolve(document)))
                if chars_left < 0:
                    raise Refused(_("A patch may copy %s characters at most.") % limit, reason="too_large")
            document = checked.apply(document, in_place=True)
        return values.clean_json(document)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, LookupError, TypeError) as error:
        raise Refused(_("The patch does not apply: %s") % str(error)[:200], reason="invalid") from None
    except RecursionError:
        raise values.too_deep() from None

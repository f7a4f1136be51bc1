"""The view through which a page changes writable state, from its script or from a plain form."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from agentenkit import actions, web
from agentenkit.errors import Refused
from agentenkit.ui.views import http
from agentenkit.ui.views.browser_tools import posted_json
from agentenkit.utils import values

PREFIX = "state."


@http.view("POST")
def write(request: HttpRequest) -> HttpResponse:
    value, patch = posted_state(request), posted_json(request, "patch")
    shared = actions.set_state(web.user_of(request), request.POST.get("thread"), value=value, patch=patch)
    if {"state", "patch"} & request.POST.keys():
        return HttpResponse(values.dumps(shared), "application/json", headers={http.HEADER: "state"})
    return http.form_response(request)


def posted_state(request: HttpRequest) -> dict[str, Any] | None:
    """The JSON object in `state`, or else the fields named `state.<field>`, and `state.<field>[]` for a list."""
    if (value := posted_json(request, "state")) is not None:
        if not isinstance(value, dict):
            raise Refused(_("The state must stay an object."), reason="invalid")
        return value
    fields: dict[str, Any] = {}
    for name in filter(lambda name: name.startswith(PREFIX), request.POST):
        field = name.removeprefix(PREFIX)
        if field.endswith("[]"):
            # A blank one lets a form say that the list is empty.
            fields[field.removesuffix("[]")] = list(filter(None, request.POST.getlist(name)))
        else:
            fields[field] = http.posted_text(request, name)
    return fields or None

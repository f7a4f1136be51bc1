import json
from collections.abc import Sequence
from typing import Any

from django import template

from agentenkit.contrib.records.admin_site.sensitive import is_withheld

register = template.Library()

MAX_IDS = 200


@register.inclusion_tag("agentenkit/records/admin_chat.html", takes_context=True)
def agent_admin_chat(context: template.Context, agent: str, *, suggestions: Sequence[str] | str = ()) -> dict[str, Any]:
    """`suggestions` is a list, or a text with "|" between them."""
    # A host's own admin view may lack the admin's context.
    request = getattr(context, "request", None)
    if not (request and context.get("has_permission", request.user.is_staff)) or context.get("is_popup"):
        return {}
    page = _describe_page(context)
    return {
        "agent": agent,
        "suggestions": [*filter(None, suggestions.split("|"))] if isinstance(suggestions, str) else suggestions,
        "page": json.dumps(page, ensure_ascii=False),
        "has_ids": "ids" in page,
        # Reloading the answer to a POST would send its form again.
        "can_reload": request.method == "GET",
    }


def _describe_page(context: template.Context) -> dict[str, Any]:
    """Keys and no values, so that the agent reads only what its tools allow."""
    page: dict[str, Any] = {"title": str(context.get("title") or "")}
    changelist, record = context.get("cl"), context.get("original") or context.get("object")
    model = getattr(context.get("opts"), "model", None)
    if model is None or is_withheld(model):
        return {} if model else page
    # The title of a history page has the record's `str()`.
    page = {"model": model._meta.label_lower}
    if isinstance(record, model):
        return page | {"page": "record", "id": str(record.pk)}
    if changelist and hasattr(changelist, "result_list"):
        ids = [str(each.pk) for each in changelist.result_list][:MAX_IDS]
        filters = changelist.get_filters_params()
        return page | {
            "page": "list",
            "search": changelist.query,
            "filters": filters,
            "total": changelist.result_count,
            "ids": ids,
        }
    return page

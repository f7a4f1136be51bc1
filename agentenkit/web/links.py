"""Links to our pages, for people who are not on one."""

from django.urls import reverse

from agentenkit.models import ToolCall


def card_path(call: ToolCall) -> str:
    """Where those who may answer a call find its card. Raises `NoReverseMatch` if the site does not have our pages."""
    if call.for_owner:
        return reverse("agentenkit:chat", query={"thread": call.thread_id})
    return reverse("agentenkit:inbox", query={"call": call.pk})

from collections.abc import Sequence
from typing import Any

from django import template
from django.core.exceptions import ImproperlyConfigured
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from agentenkit import web
from agentenkit.definitions.agents import registry
from agentenkit.ui import display, icons, markdown
from agentenkit.ui.chats import ChatOptions, render_embedded

register = template.Library()

register.simple_tag(icons.icon, name="agent_icon")
register.filter("agent_markdown", markdown.as_html)
register.filter("agent_value", display.value)
register.filter("agent_label", display.label)


@register.simple_tag
def agent_form(action: str) -> SafeString:
    """The attributes of a form that posts to one of the app's views, through htmx or without JavaScript."""
    attributes = 'method="post" action="{0}" hx-post="{0}" hx-target="this" hx-swap="none" data-ak-form="{1}"'
    # After a reload a browser would otherwise fill in what was typed, whoever is logged in by then.
    attributes += ' autocomplete="off"'
    return format_html(attributes, reverse(f"agentenkit:{action}"), action)


@register.simple_tag
def agent_swap(name: str, target: str, how: str = "outerHTML", sync: str = "drop") -> SafeString:
    """The attributes that go with an `hx-get` or `hx-post` whose response htmx swaps, whatever the host's defaults."""
    attributes = 'data-ak-load="{}" hx-target="{}" hx-swap="{} swap:0 settle:0 transition:false" hx-sync="this:{}"'
    return format_html(attributes, name, target, how, sync)


@register.simple_tag(takes_context=True)
def agent_chat(
    context: template.Context,
    agent: str,
    *,
    subject: Any = None,
    floating: bool = False,
    threads: bool = True,
    url: bool | str = True,
    title: str = "",
    suggestions: Sequence[str] = (),
    usage: bool | None = None,
    cards: bool = True,
) -> SafeString:
    request = getattr(context, "request", None) or context.get("request")
    if request is None:
        raise ImproperlyConfigured("{% agent_chat %} needs the request: use render(request, ...).")
    if agent not in registry:
        raise ImproperlyConfigured(f"{{% agent_chat %}} names the agent {agent!r}, but there are {sorted(registry)}.")
    # A misspelt variable arrives as "", and must not quietly give a chat without a subject.
    if not (subject is None or hasattr(subject, "_meta")):
        raise ImproperlyConfigured(f"The subject of {{% agent_chat %}} must be a model instance, not {subject!r}.")
    parameter = "thread" if url is True else url or ""
    with web.request_on_primary(request):
        return render_embedded(
            request,
            registry[agent],
            subject,
            ChatOptions(title, floating, threads, parameter, suggestions, usage, cards),
        )

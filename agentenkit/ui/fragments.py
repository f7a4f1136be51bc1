"""What the server sends to a page: HTML inside <template> elements that say where it goes. fragments.js applies it."""

from dataclasses import dataclass
from html import escape
from typing import Any, Literal

from django.http import HttpRequest
from django.middleware.csrf import get_token
from django.template import loader
from django.utils.safestring import SafeString

from agentenkit import web
from agentenkit.definitions.context import User
from agentenkit.utils import values

# fragments.js describes each. The first two are htmx's own, and only they go in `hx-swap-oob`.
Swap = Literal["innerHTML", "delete", "upsert", "upsertFirst", "collapse", "expand", "stream"]


@dataclass(frozen=True)
class Viewer:
    """The user for whom HTML is rendered. Templates get no request, since a socket has none."""

    user: User
    # A socket has no token, so the page's script puts its own into each form that is submitted.
    csrf_token: str = "-"  # noqa: S105

    @classmethod
    def of(cls, request: HttpRequest) -> "Viewer":
        return cls(web.user_of(request), get_token(request))

    def render(self, *names: str, **context: Any) -> SafeString:
        """The first of these templates under agentenkit/ that exists. A host's template may query."""
        template = loader.select_template([f"agentenkit/{name}.html" for name in names])
        return SafeString(template.render({"user": self.user, "csrf_token": self.csrf_token, **context}).strip())


def swap(how: Swap, target: str, html: str = "", *, mark: str = "") -> str:
    """`target` is a selector within the element that applies it."""
    extra = f' data-mark="{mark}"' if mark else ""
    attribute = "hx-swap-oob" if how in ("innerHTML", "delete") else "data-ak-swap"
    return f'<template {attribute}="{how}:{target}"{extra}>{html}</template>'


def region(name: str, html: str) -> str:
    return swap("innerHTML", f"[data-ak={name}]", html)


def event(kind: str, swaps: str = "", /, **fields: Any) -> str:
    """An event with its swaps, which a listener on the page may cancel."""
    detail = escape(values.dumps({**fields, "type": kind}), quote=False).replace("'", "&#39;")
    return f"<template data-event='{detail}'>{swaps}</template>"


def data(**attributes: object) -> str:
    """Sets data attributes on the element that applies it."""
    pairs = "".join(f' data-{name}="{escape(str(value))}"' for name, value in attributes.items())
    return f"<template{pairs}></template>"

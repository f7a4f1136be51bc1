"""Inline icons: a sprite or a CSS mask would not load from another host, nor a data: URL under a strict CSP."""

from functools import cache

from django.utils.html import format_html
from django.utils.safestring import SafeString

PATHS = {
    "alert": "M12 4 3 20h18zM12 10v4M12 17v.1",
    "attach": "m19 11-7.5 7.5a4.6 4.6 0 0 1-6.5-6.5l7.5-7.5a3 3 0 0 1 4.3 4.3l-7.3 7.3a1.4 1.4 0 0 1-2-2L14 7.5",
    "chat": "M7 4h10a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4h-5l-5 4v-4a4 4 0 0 1-4-4V8a4 4 0 0 1 4-4z",
    "check": "m5 13 4 4L19 7",
    "chevron": "m7 10 5 5 5-5",
    "close": "M6 6l12 12M18 6 6 18",
    "copy": "M10 8h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8a2 2 0 0 1-2-2v-8a2 2 0 0 1 2-2zM4 15V6a2 2 0 0 1 2-2h9",
    "down": "M12 5v14M6 13l6 6 6-6",
    "edit": "m4 20 1-5L16 4l4 4L9 19zM14 6l4 4",
    "file": "M14 3H6v18h12V7zM13 3v5h5",
    "list": "M4 7h16M4 12h16M4 17h10",
    "lock": "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
    "more": "M4 12a1 1 0 1 0 0-.1zM11 12a1 1 0 1 0 0-.1zM18 12a1 1 0 1 0 0-.1z",
    "plus": "M12 5v14M5 12h14",
    "retry": "M19 9a7.5 7.5 0 1 0 .3 5M20 4v5h-5",
    "search": "M4 11a7 7 0 1 0 0-.1zM16 16l5 5",
    "send": "M12 19V5M6 11l6-6 6 6",
    "stop": "M8 8h8v8H8z",
    "thumb-down": "M17 4v10h3V4zM17 14l-4 7c-2 0-3-1.5-2.5-3.5L11 15H6a2 2 0 0 1-2-2.4l1.4-7A2 2 0 0 1 7.4 4H17z",
    "thumb-up": "M7 20V10H4v10zM7 10l4-7c2 0 3 1.5 2.5 3.5L13 9h5a2 2 0 0 1 2 2.4l-1.4 7a2 2 0 0 1-2 1.6H7z",
    "wait": "M3 12a9 9 0 1 0 0-.1zM12 7v5l3 2",
}


@cache
def icon(name: str) -> SafeString:
    svg = '<svg class="ak-icon ak-icon-{}" viewBox="0 0 24 24" aria-hidden="true"><path d="{}"/></svg>'
    return format_html(svg, name, PATHS[name])

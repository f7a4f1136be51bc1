"""Finds our URLs that an earlier pattern of the host's takes, such as the catch-all of a CMS."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.urls import (
    NoReverseMatch,
    Resolver404,
    ResolverMatch,
    URLPattern,
    URLResolver,
    get_resolver,
    get_script_prefix,
    resolve,
    reverse,
)

# A value that the converters of our paths accept.
SAMPLE = uuid.UUID(int=0)


def check_urls(**kwargs: Any) -> list[CheckMessage]:
    if not getattr(settings, "ROOT_URLCONF", None):
        return []
    errors: dict[str, CheckMessage] = {}
    for urlconf, name, pattern in _our_patterns(get_resolver().url_patterns):
        # A prefix with parameters of its own cannot be reversed here.
        with suppress(NoReverseMatch, Resolver404):
            path = reverse(name, kwargs=dict.fromkeys(pattern.pattern.regex.groupindex, SAMPLE))
            if match := _catch_all_for("/" + unquote(path.removeprefix(get_script_prefix())), name):
                message = f"The URL pattern {match.route!r} takes {path}, so that never reaches agentenkit."
                hint = f'In urlpatterns, move include("{urlconf}") above that pattern.'
                errors.setdefault(urlconf, Error(message, hint=hint, id="agentenkit.E009"))
    return list(errors.values())


def _catch_all_for(path: str, name: str) -> ResolverMatch | None:
    """The catch-all that takes the path. A pattern for just this path is the host's replacement of one view."""
    match = resolve(path)
    if match.view_name != name:
        with suppress(Resolver404):
            other = resolve(f"{path.rstrip('/')}-other{'/' * path.endswith('/')}")
            if other.route == match.route:
                return match
    return None


def _our_patterns(
    patterns: Sequence[URLPattern | URLResolver], namespace: str = "", urlconf: str = ""
) -> Iterator[tuple[str, str, URLPattern]]:
    """Each named pattern in a URLconf of ours, with that module's name and the name to reverse."""
    for each in patterns:
        if isinstance(each, URLResolver):
            module = getattr(each.urlconf_module, "__name__", "")
            inner = f"{namespace}{each.namespace}:" if each.namespace else namespace
            yield from _our_patterns(each.url_patterns, inner, module if module.startswith("agentenkit.") else urlconf)
        elif urlconf and each.name:
            yield urlconf, namespace + each.name, each

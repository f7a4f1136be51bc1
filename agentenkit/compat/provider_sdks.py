"""Changes to the OpenAI and Anthropic clients that pydantic_ai builds for us. The host's own clients are untouched."""

import marshal
import os
from importlib import import_module
from operator import attrgetter
from typing import Any

from django.core.exceptions import ImproperlyConfigured

# For each SDK: the resources whose `create` pydantic_ai calls, and the argument that holds the conversation.
RESOURCES = {
    "openai": {"chat.completions": "messages", "responses": "input"},
    "anthropic": {"beta.messages": "messages"},
}


def configure_client(client: Any, *, own_key: bool) -> None:
    """Turn retries and spans off. With `own_key`, also drop the credentials that the SDK read from the environment."""
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    sdk = type(client).__module__.partition(".")[0]
    if hasattr(client, "_set_open_telemetry"):
        # Anthropic's span has the same tokens as ours, so they would count twice.
        client._set_open_telemetry(False)
    if sdk == "openai" and own_key:
        client.organization = client.project = None
    for path, history in RESOURCES.get(sdk, {}).items():
        headers = _without_site_headers(client, sdk) if own_key else {}
        resource = attrgetter(path)(client)
        _wrap_create(resource, history, headers)
        # If the SDK stops caching its resources, the wrapper is lost. That is only slower, unless it removes headers.
        if headers and attrgetter(path)(client) is not resource:
            raise ImproperlyConfigured(f"This version of {sdk} would send {sdk.upper()}_CUSTOM_HEADERS with API_KEY.")


def configure_embeddings(client: Any, *, own_key: bool) -> None:
    """Put OpenAI's vectors in the order of their `index`, which pydantic_ai ignores, and drop the site's headers."""
    if type(client).__module__.partition(".")[0] != "openai":
        return
    create, headers = client.embeddings.create, _without_site_headers(client, "openai") if own_key else {}

    async def wrapper(**arguments: Any) -> Any:
        response = await create(**arguments | {"extra_headers": headers | (arguments.get("extra_headers") or {})})
        response.data.sort(key=lambda item: item.index or 0)
        return response

    client.embeddings.create = wrapper


def _without_site_headers(client: Any, sdk: str) -> dict[str, Any]:
    """The SDKs send the headers that this variable lists, even in place of the key that they were given."""
    lines = os.environ.get(f"{sdk.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    own = {name.lower(): value for name, value in client.auth_headers.items()}
    return {name: own.get(name.lower(), import_module(sdk).omit) for name in names}


def _wrap_create(resource: Any, history: str, headers: dict[str, Any]) -> None:
    """Make `create` send the conversation and the tools as `extra_body`, and add `headers`.

    The SDK walks every ordinary argument against its type hints, to rename keys and encode files. On plain JSON that
    changes nothing, but takes 0.4 to 3 ms a call, more as the conversation grows. `extra_body` is merged into the
    request without that walk, so the same body is sent.
    """
    create = resource.create

    def wrapper(**arguments: Any) -> Any:
        plain = {name: arguments[name] for name in (history, "tools") if _is_plain_list(arguments.get(name))}
        arguments |= {name: [] for name in plain}
        arguments["extra_body"] = plain | (arguments.get("extra_body") or {})
        arguments["extra_headers"] = headers | (arguments.get("extra_headers") or {})
        return create(**arguments)

    resource.create = wrapper


def _is_plain_list(value: object) -> bool:
    """Whether it holds only built-in types, which the SDK need not convert. marshal is the quickest test of that."""
    try:
        marshal.dumps(value)  # type: ignore[arg-type]
    except ValueError:
        return False
    return isinstance(value, list)

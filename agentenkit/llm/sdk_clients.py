"""Adjusts the SDK clients and models that we build: no retries, no site credentials, and no work done twice."""

import marshal
import os
from typing import Any


def tune_client(client: Any, *, own_key: bool) -> None:
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    match type(client).__module__.partition(".")[0]:
        case "openai":
            from openai import omit

            if own_key:
                client.organization = client.project = None
            headers = _without_site_headers(client, "OPENAI_CUSTOM_HEADERS", omit) if own_key else {}
            _wrap_create(client.chat.completions, "messages", headers)
            _wrap_create(client.responses, "input", headers)
        case "anthropic":
            from anthropic import omit as anthropic_omit

            headers = _without_site_headers(client, "ANTHROPIC_CUSTOM_HEADERS", anthropic_omit) if own_key else {}
            _wrap_create(client.beta.messages, "messages", headers)


def _without_site_headers(client: Any, variable: str, omit: object) -> dict[str, Any]:
    """The SDKs add the headers that this variable lists, even over the key that they were given."""
    names = [line.partition(":")[0].strip() for line in os.environ.get(variable, "").split("\n") if ":" in line]
    own = {name.lower(): value for name, value in client.auth_headers.items()}
    return {name: own.get(name.lower(), omit) for name in names}


def _wrap_create(resource: Any, history: str, headers: dict[str, Any]) -> None:
    """Send the history and the tools as `extra_body`, which the SDK does not walk against its type hints."""
    create = resource.create

    def create_quickly(**arguments: Any) -> Any:
        plain = {name: arguments[name] for name in (history, "tools") if _is_plain(arguments.get(name))}
        arguments |= {name: [] for name in plain}
        arguments["extra_body"] = plain | (arguments.get("extra_body") or {})
        arguments["extra_headers"] = headers | (arguments.get("extra_headers") or {})
        return create(**arguments)

    resource.create = create_quickly


def _is_plain(value: object) -> bool:
    """Whether it is a list with nothing in it for the SDK to convert. marshal is the quickest test of that."""
    try:
        marshal.dumps(value)  # type: ignore[arg-type]
    except ValueError:
        return False
    return isinstance(value, list)

"""Parses a run's input. Only a caller with access to the agent may send a large body."""

from typing import Any

from ag_ui import core
from django.http import HttpRequest
from django.utils.translation import gettext as _
from pydantic import TypeAdapter, ValidationError

from agentenkit import access
from agentenkit.agui.protocol import validate_known
from agentenkit.api.parsers import invalid, read_json
from agentenkit.conf import MIB
from agentenkit.definitions.agents import Agent
from agentenkit.definitions.context import User
from agentenkit.errors import Refused

INPUT = TypeAdapter(core.RunAgentInput)
# An item of each of its lists, under the list's name and its index, so that an error says where it is.
ITEMS: dict[str, TypeAdapter[Any]] = {
    "messages": TypeAdapter(dict[str, dict[int, core.Message]]),
    "tools": TypeAdapter(dict[str, dict[int, core.Tool]]),
    "context": TypeAdapter(dict[str, dict[int, core.Context]]),
    "resume": TypeAdapter(dict[str, dict[int, core.ResumeEntry]]),
}
# A client sends its whole copy of the thread each time.
HISTORY_BYTES = 16 * MIB
MAX_PARTS = 1000


def read_input(request: HttpRequest, user: User, agent: type[Agent]) -> core.RunAgentInput:
    if access.can_start(user, agent) or access.threads(user).filter(agent=agent.name).exists():
        data = read_json(request, extra_bytes=HISTORY_BYTES, uploader=user)
    elif agent.subject_model:
        # The policy may want to see the subject, which is in the body. A first message needs no room for history.
        data = read_json(request, uploader=user)
    else:
        raise access.forbidden()
    try:
        return _validated(data)
    except ValidationError as error:
        raise invalid(error) from None


def _validated(data: dict[str, Any]) -> core.RunAgentInput:
    """Item by item, since pydantic would describe every error of a list."""
    lists = {name: data[name] for name in ITEMS if isinstance(data.get(name), list)}
    given = validate_known(INPUT, data | {name: [] for name in lists})
    for name, items in lists.items():
        for index, item in enumerate(items):
            fields = item.values() if name == "messages" and isinstance(item, dict) else ()
            if any(isinstance(field, list) and len(field) > MAX_PARTS for field in fields):
                raise Refused(_("A message may have %s parts at most.") % MAX_PARTS, reason="too_large")
            if fields and isinstance(item.get("content"), list):
                item["content"] = [_upgraded(part) for part in item["content"]]
            getattr(given, name).extend(validate_known(ITEMS[name], {name: {index: item}})[name].values())
    return given


def _upgraded(part: Any) -> Any:
    """Before version 1 of the protocol, a file was a `binary` part. It would be dropped as unknown."""
    if not (isinstance(part, dict) and part.get("type") == "binary"):
        return part
    kind = "data" if part.get("data") else "url"
    # An `id` alone becomes a link with no address, which is left out with a notice.
    source = {"type": kind, "value": part.get(kind) or "", "mimeType": part.get("mimeType") or ""}
    return {"type": "document", "source": source, "metadata": {"filename": part.get("filename")}}

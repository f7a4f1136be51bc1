"""Corrects the pieces of tool calls in a Chat Completions stream, for servers that do not follow OpenAI's format."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json


@dataclass(slots=True)
class OpenCall:
    # The index that the SDK sees.
    index: int
    id: str = ""
    name: str = ""
    arguments: list[Any] = field(default_factory=list)

    def is_followed_by(self, call_id: str, name: str, arguments: Any) -> bool:
        """Whether a piece starts another call. One without a name never does: some servers give each piece a new id."""
        if not name:
            return False
        if call_id and self.id:
            return call_id != self.id
        if name != self.name:
            return bool(self.name and self.arguments)
        # Equal arguments are the same call, sent again at its end.
        given = _whole([arguments])
        return bool(given and (known := _whole(self.arguments)) and given != known)


class CallDeltas:
    """The SDK joins all pieces that have the same index, and some gateways give every call the same one, or none."""

    def __init__(self) -> None:
        self._renumbered = 0
        # By the server's index.
        self._open: dict[int | None, OpenCall] = {}

    def correct(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        index, name, arguments = piece.get("index"), function.get("name") or "", function.get("arguments")
        call_id = "" if piece.get("id") is None else str(piece["id"])
        call = self._open.get(index)
        if call is None and index is not None:
            # The first call keeps its index, since an event that we cannot parse reaches the SDK unchanged.
            call = OpenCall(index)
        elif call is None or call.is_followed_by(call_id, name, arguments):
            self._renumbered += 1
            call = OpenCall(-self._renumbered)
        self._open[index] = call
        piece["index"], piece["id"] = call.index, None if call.id else call_id or None
        call.id = call.id or call_id
        if name and name == call.name:
            # Some servers repeat the name in each piece, and the SDK would append it each time.
            function["name"] = None
        else:
            call.name += name
        if arguments:
            call.arguments.append(arguments)


def _whole(pieces: list[Any]) -> Any:
    with suppress(TypeError, ValueError):
        value = pieces[0] if len(pieces) == 1 and isinstance(pieces[0], dict) else from_json("".join(pieces))
        return value if isinstance(value, dict) else None
    return None

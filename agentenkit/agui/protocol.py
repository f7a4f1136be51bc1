"""What the server and the client both need of AG-UI's data."""

from collections.abc import Sequence
from typing import Any, TypeVar

from ag_ui import core
from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


def validate_known(shape: TypeAdapter[T], data: Any) -> T:
    """AG-UI's rule for what arrives: what a later version added is dropped, and a wrong value is an error."""
    try:
        return shape.validate_python(data, strict=True)
    except ValidationError as error:
        unknown = {id(each["input"]) for each in error.errors() if each["type"] == "union_tag_invalid"}
        if not unknown:
            raise
        return shape.validate_python(_without(data, unknown), strict=True)


def _without(value: Any, unknown: set[int]) -> Any:
    if isinstance(value, dict):
        return {name: _without(item, unknown) for name, item in value.items() if id(item) not in unknown}
    if isinstance(value, list):
        # A media part is nothing without its source.
        kept = (item for item in value if not (isinstance(item, dict) and id(item.get("source")) in unknown))
        return [_without(item, unknown) for item in kept if id(item) not in unknown]
    return value


def text_in(content: str | Sequence[object]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.text for part in content if isinstance(part, core.TextPart))


def tool_call(id: str, name: str, arguments: str, **fields: Any) -> core.ToolCall:
    return core.ToolCall(id=id, function=core.FunctionCall(name=name, arguments=arguments), **fields)

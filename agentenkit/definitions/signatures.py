"""Reads a tool's schema from its signature and docstring."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo

from agentenkit.definitions import callables, docstrings

Parameter = inspect.Parameter
HINTS: dict[object, str] = {
    Parameter.POSITIONAL_ONLY: "Remove the `/`, or call it from a function of your own: a model passes keywords.",
    Parameter.VAR_POSITIONAL: "Name each parameter, or take a list. If a decorator hides them, use functools.wraps.",
    Parameter.VAR_KEYWORD: "Name each parameter, or take a dict or a pydantic model.",
}
BIND_HINT = "List it from an instance, as in `tools = [Shop().find]`, or `tool(Shop().find)` if it has no @tool."


def bad_tool(name: str, problem: str, hint: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"The tool {name!r} {problem}.\n\tHINT: {hint}")


@dataclass(frozen=True, kw_only=True)
class Signature:
    description: str
    parameters: type[BaseModel]
    takes_context: bool
    needs_self: bool


def read(function: Any, name: str) -> Signature:
    try:
        parameters = callables.open_parameters(function.__func__ if isinstance(function, classmethod) else function)
    except (TypeError, ValueError, NameError) as error:
        hint = "Call it from a function of your own, with annotated parameters."
        raise bad_tool(name, f"has no signature that can be read: {error}", hint) from None
    needs_self = isinstance(function, classmethod) or bool(parameters and _is_self(function, parameters[0]))
    if needs_self and _is_taken_from_its_class(function):
        raise bad_tool(name, "is a method without an instance", BIND_HINT)
    parameters = parameters[needs_self:]
    takes_context = bool(parameters) and _is_context(parameters[0]) and parameters[0].kind < Parameter.VAR_POSITIONAL
    fields = {
        each.name: (_annotation(function, each, name), ... if each.default is each.empty else each.default)
        for each in parameters[takes_context:]
    }
    # Where a Field has a description already, the docstring's entry stays in the tool's.
    described = {key for key, field in fields.items() if FieldInfo.from_annotated_attribute(*field).description}
    written = getattr(callables.layers(function)[-1], "__code__", None)
    hidden = written.co_varnames[: written.co_argcount + written.co_kwonlyargcount] if written else ()
    description, notes = docstrings.split(callables.docstring_of(function), {*fields, *hidden} - described)
    for key, (annotation, default) in fields.items():
        # As in `Annotated[int, "The order's number"]`, which pydantic ignores.
        inline = [each for each in getattr(annotation, "__metadata__", ()) if isinstance(each, str)]
        if key not in described and (note := " ".join([*inline, notes.get(key, "")]).strip()):
            fields[key] = (Annotated[annotation, Field(description=note)], default)
    return Signature(
        description=description, parameters=_model(name, fields), takes_context=takes_context, needs_self=needs_self
    )


def _is_self(function: Any, first: Parameter) -> bool:
    return first.name in ("self", "cls") and (first.annotation is first.empty or bool(_class_path(function)))


def _class_path(function: Any) -> list[str]:
    path: list[str] = getattr(function, "__qualname__", "").split(".")[:-1]
    return [] if inspect.ismethod(function) or path[-1:] == ["<locals>"] else path


def _is_taken_from_its_class(function: Any) -> bool:
    """As in `tool(Shop.find)`. While a decorator runs, the class does not hold the function yet."""
    owner = inspect.getmodule(function)
    for name in _class_path(function):
        owner = getattr(owner, name, None)
    return isinstance(owner, type) and function in vars(owner).values()


def _is_context(parameter: Parameter) -> bool:
    return parameter.name == "ctx" or "RunContext" in str(parameter.annotation)


def _model(name: str, fields: dict[str, Any]) -> type[BaseModel]:
    """Fields are prefixed and aliased, so that `json` or `copy` is a valid name."""
    options = ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("arg_"))
    prefixed: dict[str, Any] = {f"arg_{key}": field for key, field in fields.items()}
    try:
        model: type[BaseModel] = create_model(name, __config__=options, **prefixed)
        model.model_json_schema()
    except PydanticUserError as error:
        problem = f"has a parameter that JSON cannot carry: {error.message.split('. ')[0]}"
        hint = "Use plain types, enums or pydantic models. For a row, take its key. Set others with functools.partial."
        raise bad_tool(name, problem, hint) from None
    return model


def _annotation(function: Callable[..., Any], parameter: Parameter, name: str) -> Any:
    written = callables.layers(function)[-1]
    if hint := HINTS.get(parameter.kind):
        raise bad_tool(name, f"takes {parameter} other than by name", hint)
    if _is_context(parameter):
        raise bad_tool(name, f"takes {parameter.name} after another parameter or a `*`", f"Put {parameter.name} first.")
    if parameter.name == "request" and (parameter.annotation is parameter.empty or "HttpRequest" in str(parameter)):
        raise bad_tool(name, "takes a request, but runs in a worker", "Take `ctx` first, and use `ctx.user`.")
    if parameter.annotation is parameter.empty:
        start = "Write the lambda with `def`, and annotate" if callables.name_of(written) == "<lambda>" else "Annotate"
        raise bad_tool(name, f"has no type for {parameter.name}", f"{start} it, as in `{parameter.name}: str`.")
    # Resolve only this annotation: the return type and that of ctx may be imported only for type checking.
    holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    names = getattr(written, "__globals__", {}), callables.local_names(function)
    try:
        return get_type_hints(holder, *names, include_extras=True)[parameter.name]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        hint = "Import or define it above the tool, and not under `if TYPE_CHECKING`."
        raise bad_tool(name, f"has an unknown type for {parameter.name}: {error}", hint) from None

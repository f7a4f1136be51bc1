"""Reads a tool's schema from its signature and docstring."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model

NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def bad_tool(name: str, problem: str, hint: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"The tool {name!r} {problem}.\n\tHINT: {hint}")


def description_of(function: Callable[..., Any]) -> str:
    return (docstring_parser.parse(inspect.getdoc(function) or "").description or "").strip()


def takes_context(function: Callable[..., Any]) -> bool:
    first = next(iter(inspect.signature(function).parameters.values()), None)
    return first is not None and (first.name == "ctx" or "RunContext" in str(first.annotation))


def parameters_of(function: Callable[..., Any], name: str) -> type[BaseModel]:
    """A pydantic model of the parameters. Fields are prefixed and aliased, so that `json` or `copy` is a valid name."""
    parameters = list(inspect.signature(function).parameters.values())[takes_context(function) :]
    notes = {note.arg_name: note.description for note in docstring_parser.parse(inspect.getdoc(function) or "").params}
    fields: dict[str, Any] = {}
    for parameter in parameters:
        annotation: Any = _annotation(function, parameter, name)
        if note := notes.get(parameter.name):
            annotation = Annotated[annotation, Field(description=note)]
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"arg_{parameter.name}"] = (annotation, default)
    options = ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("arg_"))
    try:
        model: type[BaseModel] = create_model(name, __config__=options, **fields)
        model.model_json_schema()
    except PydanticUserError as error:
        problem = f"has a parameter that JSON cannot carry: {error.message.split('. ')[0]}"
        raise bad_tool(name, problem, "Use plain types, enums or pydantic models. For a row, take its key.") from None
    return model


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter, name: str) -> Any:
    if parameter.kind not in NAMED:
        raise bad_tool(name, f"takes {parameter}", "Name each parameter: a model passes them by keyword.")
    if parameter.name == "ctx":
        raise bad_tool(name, "takes ctx after another parameter", "Put ctx first.")
    if parameter.annotation is parameter.empty:
        raise bad_tool(name, f"has no type for {parameter.name}", f"Annotate it, as in `{parameter.name}: str`.")
    # Resolve only this annotation: the return type and that of ctx may be imported only for type checking.
    holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
    try:
        return get_type_hints(holder, inspect.unwrap(function).__globals__, include_extras=True)[parameter.name]
    except NameError as error:
        raise bad_tool(name, f"has an unknown type: {error}", "Import or define it above the tool.") from None

import inspect
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from types import MethodType
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload, runtime_checkable

from asgiref.sync import async_to_sync
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from pydantic import BaseModel, ValidationError

from agentenkit.conf import describe
from agentenkit.definitions import callables, signatures
from agentenkit.definitions.context import RunContext
from agentenkit.definitions.previews import Preview
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.signatures import bad_tool
from agentenkit.definitions.tool_results import DEFAULT_WAIT, is_permission, is_timeout
from agentenkit.errors import Refused
from agentenkit.utils import values

# The tool names that every provider accepts.
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# An atomic tool's timeout is also set in PostgreSQL, whose maximum is 24 days.
MAX_TIMEOUT = timedelta(weeks=1)

Approval = bool | str | Callable[..., bool | str | None]
Guarantee = Literal["plain", "atomic", "idempotent"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    function: Callable[..., Any]
    # What people see in place of the name. The model is not sent it.
    label: str | Promise = ""
    # Validates the arguments. A subclass with a schema from elsewhere overrides `validate`.
    parameters: type[BaseModel] | None = None
    takes_context: bool = False
    guarantee: Guarantee = "plain"
    # It changes nothing. MCP clients are told so.
    read_only: bool = False
    permission: str = ""
    approval: Approval = False
    approval_timeout: timedelta = DEFAULT_WAIT
    preview: Callable[..., Preview | None] | None = None
    timeout: float = 30
    retries: int = 0
    # The origin of a tool that is not defined in code, such as "mcp". Such a tool may disappear between steps.
    source: str = ""
    # A method that has no instance yet.
    needs_self: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        if self.needs_self and isinstance(self.function, classmethod):
            return replace(self, function=self.function.__get__(instance, owner), needs_self=False)
        if self.needs_self and instance is not None:
            return replace(self, function=MethodType(self.function, instance), needs_self=False)
        return self

    def is_method_of(self, cls: type) -> bool:
        return any(self is value for base in cls.__mro__ for value in vars(base).values())

    @property
    def reading_schema(self) -> Schema:
        """The schema by which a call's arguments are read."""
        return Schema.of_model(self.parameters) if self.parameters else Schema.of(self.schema)

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, or `Refused` with what is wrong in each."""
        if self.parameters is None:
            return arguments
        try:
            valid = self.parameters.model_validate_json(values.dumps(arguments))
        except ValidationError as error:
            fields: dict[str, list[str]] = {}
            for problem in error.errors():
                fields.setdefault(str(problem["loc"][0]) if problem["loc"] else "", []).append(problem["msg"])
            raise Refused(describe(error), reason="invalid", fields=fields) from None
        # A default need not be of its parameter's type, as in `limit: int = None`.
        dumped = valid.model_dump(warnings=False)
        if wrong := [name.removeprefix("arg_") for name, value in dumped.items() if not _finite(value)]:
            # Every comparison with NaN is false, so it would slip past a rule such as `amount > 100`.
            message = _("Input should be a finite number")
            raise Refused(f"{wrong[0]}: {message}", reason="invalid", fields={wrong[0]: [message]})
        return {name.removeprefix("arg_"): value for name, value in valid}

    def invoke(self, ctx: RunContext, arguments: dict[str, Any]) -> Any:
        keywords = self.validate(arguments)
        value = self.function(ctx, **keywords) if self.takes_context else self.function(**keywords)
        # Check the result and not the function, since a decorator can hide that a function is async.
        return async_to_sync(_awaited)(value) if inspect.isawaitable(value) else value


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _finite(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return all(map(_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


@runtime_checkable
class Toolset(Protocol):
    """An item of an agent's `tools` that provides tools at run time."""

    def list_tools(self, ctx: RunContext) -> Sequence[Tool]: ...


class Options(TypedDict, total=False):
    name: str
    label: str | Promise
    atomic: bool
    idempotent: bool
    read_only: bool
    permission: str
    approval: Approval
    approval_timeout: timedelta
    preview: Callable[..., Preview | None] | None
    timeout: float | timedelta
    retries: int


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a function, a method or any other callable a tool. Its signature and docstring are the schema."""
    if function is None:
        return partial(tool, **options)
    _check_callable(function)
    name = options.get("name") or callables.name_of(function)
    _check_options(name, function, options)
    signature = signatures.read(function, name)
    return Tool(
        name=name,
        label=options.get("label", ""),
        description=signature.description,
        schema=signature.parameters.model_json_schema(),
        function=function,
        parameters=signature.parameters,
        takes_context=signature.takes_context,
        needs_self=signature.needs_self,
        guarantee=_guarantee(options),
        read_only=options.get("read_only", False),
        permission=options.get("permission", ""),
        approval=options.get("approval", False),
        approval_timeout=options.get("approval_timeout", DEFAULT_WAIT),
        preview=options.get("preview"),
        timeout=_timeout(options),
        retries=options.get("retries", 0),
    )


def _check_callable(function: object) -> None:
    if isinstance(function, Tool):
        raise bad_tool(function.name, "is a tool already", "Use @tool once. For other options, pass its `.function`.")
    if isinstance(function, type):
        raise bad_tool(function.__name__, "is a class", "Pass an instance that has `__call__`, or one of its methods.")
    if not (callable(function) or isinstance(function, classmethod)):
        raise bad_tool(str(function), "is no function", 'Put @tool or @tool(name="…") above a `def`.')


def _guarantee(options: Options) -> Guarantee:
    if options.get("atomic"):
        return "atomic"
    return "idempotent" if options.get("idempotent") or options.get("read_only") else "plain"


def _timeout(options: Options) -> float:
    given = options.get("timeout", Tool.timeout)
    return given.total_seconds() if isinstance(given, timedelta) else given


def _check_options(name: str, function: Callable[..., Any], options: Options) -> None:
    approval, retries = options.get("approval", False), options.get("retries", 0)
    if unknown := options.keys() - Options.__annotations__.keys():
        raise bad_tool(name, f"has no option {min(unknown)}", f"Choose from {', '.join(Options.__annotations__)}.")
    if name == "<lambda>":
        raise bad_tool(name, "has no name", 'Write it with `def`, or give tool(…, name="…").')
    if not NAME.fullmatch(name):
        raise bad_tool(
            name, "has a name that providers refuse", "Use up to 64 ASCII letters, digits, _ and -, or give name=."
        )
    if not isinstance(options.get("label", ""), str | Promise):
        raise bad_tool(name, f"has label={options['label']!r}", 'Give a text, such as gettext_lazy("Find an order").')
    if callables.is_generator(function):
        raise bad_tool(name, "is a generator", "Return the result, and report along the way with ctx.progress().")
    if options.get("atomic") and callables.is_async(function):
        raise bad_tool(name, "is both atomic and async", "Write it with `def`: Django's transactions are sync.")
    if retries and _guarantee(options) == "plain":
        raise bad_tool(name, "has retries but may not run twice", "Declare it atomic=True or idempotent=True.")
    if not (isinstance(approval, bool) or callable(approval) or is_permission(approval)):
        raise bad_tool(name, f"has approval={approval!r}", 'Give True, a permission ("app.codename") or a function.')
    if inspect.iscoroutinefunction(callables.outermost(approval)):
        raise bad_tool(name, "has an async approval rule", "Write the rule with `def`.")
    preview = options.get("preview")
    if preview is not None and (not callable(preview) or inspect.iscoroutinefunction(callables.outermost(preview))):
        raise bad_tool(
            name, f"has preview={preview!r}", "Give a `def describe(ctx, **arguments)` that returns a Preview."
        )
    if not (isinstance(retries, int) and retries >= 0):
        raise bad_tool(name, f"has retries={retries!r}", "Give a whole number.")
    if not (isinstance(seconds := _timeout(options), int | float) and 0 < seconds <= MAX_TIMEOUT.total_seconds()):
        hint = "Give seconds or a timedelta, of up to a week. For longer work, return a Wait."
        raise bad_tool(name, f"has timeout={options['timeout']!r}", hint)
    if "permission" in options and not is_permission(options["permission"]):
        raise bad_tool(name, f"has permission={options['permission']!r}", 'Write it as "app.codename".')
    if not is_timeout(options.get("approval_timeout", DEFAULT_WAIT)):
        problem = "has an approval_timeout that is no timedelta of up to ten years"
        raise bad_tool(name, problem, "Write timedelta(hours=4).")

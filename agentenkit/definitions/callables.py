"""Looks through partials, decorators, bound methods and callable objects to the function that an author wrote."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

# A `__wrapped__` may be circular.
MAX_LAYERS = 32


def layers(function: Any) -> list[Any]:
    """From the callable itself to the innermost function."""
    found = [function]
    while len(found) < MAX_LAYERS:
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif callable(function) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            break
        found.append(function)
    return found


def is_async(function: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, layers(function)))


def outermost(function: Any) -> Any:
    """The function whose result the caller gets."""
    return next(filter(inspect.isfunction, layers(function)), None)


def is_generator(function: Any) -> bool:
    """Only the outermost function counts, since a decorator may collect what a generator yields."""
    return inspect.isgeneratorfunction(outermost(function)) or inspect.isasyncgenfunction(outermost(function))


def name_of(function: Any) -> str:
    """A callable object is named after its class."""
    named = _named(function)
    return getattr(named, "__name__", "") or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(named).__name__).lower()


def docstring_of(function: Any) -> str:
    if isinstance(function, partial) and "__doc__" in vars(function):
        return inspect.getdoc(function) or ""
    if hasattr(named := _named(function), "__name__"):
        return inspect.getdoc(named) or ""
    texts = [inspect.cleandoc(str(each.__doc__ or "")) for each in (named, type(named).__call__)]
    # A dataclass without a docstring gets its signature as one.
    return "\n\n".join(text for text in texts if text and not text.startswith(f"{type(named).__name__}("))


def _named(function: Any) -> Any:
    for each in layers(function):
        if hasattr(each, "__name__") or not (isinstance(each, partial) or hasattr(each, "__wrapped__")):
            break
    return each


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without those that a partial has set, which a model must not be able to override."""
    inner = inspect.unwrap(function, stop=lambda each: isinstance(each, partial) or inspect.ismethod(each))
    if isinstance(inner, partial):
        # After `update_wrapper`, a partial has the signature of its function.
        function = partial(inner.func, *inner.args, **inner.keywords)
    fixed = {name for each in layers(function) if isinstance(each, partial) for name in each.keywords}
    return [each for each in inspect.signature(function).parameters.values() if each.name not in fixed]


def local_names(function: Any) -> dict[str, Any]:
    """The names in the functions and classes around the definition, which postponed annotations may use."""
    written, names = layers(function)[-1], dict[str, Any]()
    frame = inspect.currentframe()
    while frame:
        is_around = getattr(written, "__qualname__", "").startswith(f"{frame.f_code.co_qualname}.")
        if is_around and frame.f_globals is getattr(written, "__globals__", None):
            names = dict(frame.f_locals) | names
        frame = frame.f_back
    for each in layers(function):
        owner = getattr(each, "__self__", each)
        for base in (owner if isinstance(owner, type) else type(owner)).__mro__:
            names = {name: value for name, value in vars(base).items() if _is_nested_class(name, value)} | names
    return names


def _is_nested_class(name: str, value: Any) -> bool:
    return isinstance(value, type) and not name.startswith("__")

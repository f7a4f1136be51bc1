"""The Python functions that a case may name. A name is only ever looked up here, and never imported."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from django.utils.module_loading import autodiscover_modules

Function = TypeVar("Function", bound=Callable[..., Any])

_registry: dict[str, Callable[..., Any]] = {}


def expectation(function: Function) -> Function:
    """Let cases name this function. Define it in an app's `evals.py` or `agents.py`."""
    known = _registry.get(function.__name__, function)
    if (known.__module__, known.__qualname__) != (function.__module__, function.__qualname__):
        raise TypeError(f"{known.__module__} already has an expectation named {function.__name__!r}. Rename one.")
    _registry[function.__name__] = function
    return function


def registered() -> Mapping[str, Callable[..., Any]]:
    autodiscover_modules("evals")
    return _registry

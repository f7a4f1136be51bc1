"""Learns what a `ModelAdmin`'s code does where running it could have effects, or would take a call for each row."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any

from django.db.models import CharField, Model

PAGE = re.compile(r"Response(Redirect)?$|^(render|redirect|as_view)$|_view$")
MARKER = "\x00label"


class Touched(BaseException):
    """Not an `Exception`, which the inspected code might catch."""


def _touch(*args: Any, **kwargs: Any) -> Any:
    raise Touched


class AnyRecord:
    """Stands for every record. Code that gets a result without looking at it gets that result for all of them."""

    __getattribute__ = __setattr__ = __eq__ = __hash__ = __str__ = __repr__ = _touch


def for_any_record(function: Callable[[Any], Any]) -> Any:
    """What `function` gives for every record, or None if that may depend on the record."""
    try:
        return function(AnyRecord())
    except (Touched, Exception):
        return None


@cache
def label_field(model: type[Model]) -> str:
    """The field that `str()` returns as it is, without reading any other, or "" if there is none."""
    fields = model._meta.concrete_fields
    for field in (each for each in fields if isinstance(each, CharField)):
        instance = model.from_db(None, [field.attname], [MARKER])
        # Every other field is deferred, so reading one calls this.
        instance.refresh_from_db = _touch  # type: ignore[method-assign]
        if for_any_record(lambda _, instance=instance: str(instance)) == MARKER:  # type: ignore[misc]
            return field.name
    return ""


@cache
def _nodes(function: Any) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return []


def _with_helpers(function: Any, owner: type, depth: int = 2) -> list[ast.AST]:
    """Its nodes, and those of the functions of its module and class that it names."""
    nodes, scope = [*_nodes(function)], getattr(inspect.unwrap(function), "__globals__", {})
    for name in set(map(_name, nodes)) if depth else ():
        helper = scope.get(name) or inspect.getattr_static(owner, name, None)
        if inspect.isfunction(helper) and not helper.__module__.startswith("django."):
            nodes += _with_helpers(helper, owner, depth - 1)
    return nodes


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _names(function: Any, owner: type) -> set[str]:
    return set(map(_name, _with_helpers(function, owner)))


def may_grant(action: Any, owner: type) -> bool:
    """Whether an action seems to give someone a rank, a group or a permission."""
    for node in _with_helpers(action, owner):
        match node:
            case (
                ast.Attribute(attr="is_staff" | "is_superuser", ctx=ast.Store())
                | ast.Attribute(
                    ast.Attribute(attr="groups" | "user_permissions" | "permissions" | "user_set"), "add" | "set"
                )
                | ast.Name("assign_perm")
            ):
                return True
            case ast.Call(func, _, keywords) if _name(func) not in ("filter", "exclude", "get", "Q"):
                if {"is_staff", "is_superuser"} & {each.arg for each in keywords}:
                    return True
    return False


def has_page(action: Any, owner: type) -> bool:
    """Whether an action seems to return a response. One that does so unexpectedly is rolled back."""
    returns = any(isinstance(node, ast.Return) and node.value for node in _nodes(action))
    return returns and any(map(PAGE.search, _names(action, owner)))


def reads_form(action: Any, owner: type) -> bool:
    return bool({"POST", "FILES"} & _names(action, owner))


@cache
def has_own_rules(owner: type, view: str) -> bool:
    """Whether an override of a view may refuse or change a request, and not merely add to its page's context."""
    overrides = [vars(cls)[view] for cls in owner.__mro__ if view in vars(cls) and cls.__module__[:7] != "django."]
    return not all(map(_only_adds_context, overrides))


def _only_adds_context(view: Any) -> bool:
    nodes = _nodes(view)
    if len(nodes) < 2 or getattr(nodes[1], "decorator_list", True):
        return False
    responses = {
        ast.unparse(node.targets[0]) for node in nodes if isinstance(node, ast.Assign) and _is_super(node.value)
    }
    for node in nodes:
        match node:
            case ast.Raise() | ast.Assert() | ast.Attribute(value=ast.Name("self" | "request"), ctx=ast.Store()):
                return False
            case ast.Return(value) if not (value and (_is_super(value) or ast.unparse(value) in responses)):
                return False
            # A call whose result is not used, as in `self.check_access(request)`, is there to raise.
            case ast.Expr(ast.Call(func, args)) if "message" not in ast.unparse(func):
                if any(ast.unparse(each) in ("request", "request.user") for each in args):
                    return False
    return True


def _is_super(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).startswith("super(")


def request_attributes(owner: type) -> set[str]:
    """The public attributes that the methods of a class read from `request`, and do not set themselves."""
    classes = [cls for cls in owner.__mro__ if not cls.__module__.startswith("django.")]
    read, written = set(), set()
    for method in (each for cls in classes for each in vars(cls).values() if inspect.isfunction(each)):
        for node in _nodes(method):
            match node:
                case ast.Attribute(ast.Name("request"), name, ast.Store()):
                    written.add(name)
                case ast.Attribute(ast.Name("request"), name):
                    read.add(name)
                case ast.Call(ast.Name("getattr" | "hasattr"), [ast.Name("request"), ast.Constant(str(name)), *_]):
                    read.add(name)
    return {name for name in read - written if not name.startswith("_")}

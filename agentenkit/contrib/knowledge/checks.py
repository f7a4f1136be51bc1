"""System checks of the `Knowledge` classes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from inspect import iscoroutinefunction
from typing import Any, get_args

from django.apps import apps
from django.core.checks import Error, Warning
from django.db import connection

from agentenkit.contrib.knowledge.base import Format, Knowledge, declared, registry
from agentenkit.db.sqlite import defers_locks

LIBRARIES = ("markdown_it", "markdownify", "semantic_text_splitter")
HOOKS = ("get_queryset", "get_indexed_queryset", "get_title", "get_url", "get_language", "rerank")
# A check's number, what is wrong, and the hint.
Problem = tuple[int, str, str]


def check_knowledge(**kwargs: Any) -> list[Error]:
    if declared and not all(map(find_spec, LIBRARIES)):
        hint = 'Run pip install "agentenkit[knowledge]".'
        return [Error("Knowledge needs packages that are not installed.", hint=hint, id="agentenkit.E306")]
    return [
        Error(message, hint=hint, obj=f"{kind.__module__}.{kind.__qualname__}", id=f"agentenkit.E{number}")
        for kind in declared
        for number, message, hint in _problems(kind)
    ]


def check_sqlite(databases: Sequence[str] | None = None, **kwargs: Any) -> list[Warning]:
    if not (declared and defers_locks()):
        return []
    commands = connection.settings_dict["OPTIONS"].get("init_command", "").lower()
    in_wal = bool(re.search(r"journal_mode\W+wal", commands))
    # The file remembers the mode. A check may ask it only if it is given the database, as by `migrate`.
    if not in_wal and "default" in (databases or ()):
        with connection.cursor() as cursor:
            in_wal = cursor.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    message = (
        "In SQLite's WAL mode, a write of the indexer's can fail a transaction of yours that reads and then writes."
    )
    hint = 'Set "transaction_mode": "IMMEDIATE" in the OPTIONS of the default database.'
    return [Warning(message, hint=hint, id="agentenkit.W307")] if in_wal else []


def _problems(kind: type[Knowledge]) -> Iterator[Problem]:
    if not (isinstance(kind.name, str) and re.fullmatch(r"[a-zA-Z0-9_-]{1,50}", kind.name)):
        yield 301, f"{kind.name!r} cannot be a name.", "Use up to 50 letters, digits, hyphens and underscores."
    elif registry[kind.name] is not kind:
        yield 301, f"Two Knowledge classes are named {kind.name!r}.", "Give each a name of its own."
    if kind.get_queryset is Knowledge.get_queryset:
        yield 302, "It does not say who may find what.", "Define get_queryset(self, user)."
    if (model := getattr(kind, "model", None)) not in apps.get_models():
        yield 302, "Its model is not an installed model.", "Set model to the class, as in model = Article."
    elif len(model._meta.pk_fields) > 1:
        yield 302, "Its model has a composite primary key.", "Index a model whose primary key is one column."
    else:
        yield from _field_problems(kind)
    yield from _attribute_problems(kind)
    try:
        knowledge = kind()
    except TypeError:
        yield 304, "The workers cannot make an instance of it.", "Give each argument of __init__ a default."
        return
    from agentenkit.contrib.knowledge.embedders import embedder_of

    if (embedder := embedder_of(knowledge)) and (problem := embedder.problem()):
        yield 305, *problem


def _field_problems(kind: type[Knowledge]) -> Iterator[Problem]:
    from agentenkit.contrib.knowledge.sources import related_field

    fields = kind.fields
    if not (fields and isinstance(fields, list | tuple) and all(isinstance(each, str) for each in fields)):
        yield 303, "Its fields are not a list of names.", 'Write, for instance, fields = ["title", "text"].'
        return
    for path in fields:
        model: Any = kind.model
        for name in path.split("__"):
            if model and not hasattr(model, name) and not related_field(model, name):
                names = ", ".join(each.name for each in model._meta.fields)
                yield 303, f"{model.__name__} has no field, property or method {name!r}.", f"Its fields are: {names}."
                break
            model = model and getattr(related_field(model, name), "related_model", None)
    formats = kind.formats
    if not isinstance(formats, Mapping) or any(
        k not in fields or v not in get_args(Format) for k, v in formats.items()
    ):
        yield 303, "Its formats are wrong.", 'Map names from fields to "text", "markdown" or "html".'


def _attribute_problems(kind: type[Knowledge]) -> Iterator[Problem]:
    for name, least, most in (("passage_chars", 100, 4000), ("max_hits", 1, 50)):
        if not (isinstance(value := getattr(kind, name), int) and least <= value <= most):
            yield 304, f"Its {name} is {value!r}.", f"Use a whole number from {least} to {most}."
    if not isinstance(kind.language, str):
        yield 304, "Its language is not a code.", 'Write, for instance, language = "de", or define get_language.'
    for name in HOOKS:
        if iscoroutinefunction(getattr(kind, name)):
            yield 304, f"Its {name} is async.", "Define it with def. It runs on a thread."

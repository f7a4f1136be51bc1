"""What a language model is told about the site's models."""

from collections.abc import Sequence
from typing import Any

from agentenkit import RunContext
from agentenkit.contrib.records import values
from agentenkit.contrib.records.access import WRITES, ModelAccess
from agentenkit.contrib.records.columns import Column
from agentenkit.contrib.records.table import Table

# Above this, a tool's description only names the models.
MAX_CHARS = 6_000
HELP_CHARS = 300
CHOICES = 20


def describe_all(ctx: RunContext, accesses: Sequence[ModelAccess]) -> str:
    text = "The models and their fields:"
    for access in accesses:
        found = describe(Table(access, ctx))
        about = [found["name"], found.get("description"), found["allowed"] and f"you may {', '.join(found['allowed'])}"]
        text += f"\n\n{access.label} ({'; '.join(filter(None, about))})"
        text += "".join(f"\n- {name}: {line}" for name, line in found["fields"].items())
        text += "".join(f"\n- action {name}: {line}" for name, line in found.get("actions", {}).items())
        if len(text) > MAX_CHARS:
            names = ", ".join(map(_named, accesses))
            return f"Before you use a model, call this with limit 0 to learn its fields. The models: {names}."
    return text


def _named(access: ModelAccess) -> str:
    name = str(access.model._meta.verbose_name)
    return (
        access.label if name.replace(" ", "").lower() == access.model._meta.model_name else f"{access.label} ({name})"
    )


def describe(table: Table) -> dict[str, Any]:
    access, ctx, options = table.access, table.ctx, table.model._meta
    allowed = [action for action in WRITES if access.allows(ctx, action)]
    fields = {column.name: _describe_column(column) for column in table.columns}
    own = table.own_fields
    for name in access.get_writable(ctx) if {"add", "change"} & {*allowed} else ():
        if name not in fields:
            fields[name] = (_describe_column(Column.of_field(own[name])) + "; " if name in own else "") + "not readable"
        required = "add" in allowed and name in own and not (own[name].blank or own[name].has_default())
        fields[name] += "; writable" + ", and required to add" * required
    optional = {"description": str(access.description), "actions": access.get_actions(ctx)}
    about = {name: value for name, value in optional.items() if value}
    return {"name": str(options.verbose_name), **about, "allowed": allowed, "fields": fields}


def _describe_column(column: Column) -> str:
    kind = column.kind
    if column.field.is_relation:
        kind = f"id of {column.field.related_model._meta.label_lower}"
    elif kind == "composite key":
        kind = f"[{', '.join(key.name for key in column.target.fields)}]"
    parts = [f"list of {kind}" if column.many else kind + " or null" * column.nullable]
    if column.label.lower() != column.name.replace("__", " ").replace("_", " ").lower():
        parts.append(f'"{column.label}"')
    if column.choices:
        parts.append(f"one of {values.list_choices(column, CHOICES)}")
    if help_text := str(getattr(column.field, "help_text", "")):
        parts.append(" ".join(help_text.split())[:HELP_CHARS].removesuffix("."))
    return "; ".join(parts)

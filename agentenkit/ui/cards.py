"""The card of a tool call that waits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django import forms
from django.http import QueryDict

from agentenkit import actions, web
from agentenkit.definitions.argument_defaults import with_shown_defaults
from agentenkit.definitions.schemas import Schema
from agentenkit.definitions.tools import Tool
from agentenkit.models import ToolCall
from agentenkit.ui.arguments import Row, rows_of
from agentenkit.ui.arguments_form import ArgumentsForm
from agentenkit.ui.previews import table_of

# Keeps a question's fields, which may have any name, apart from the card's own.
ANSWER = "answer"


@dataclass
class Card:
    """What the templates show of a call. `data` is what was typed into its form."""

    call: ToolCall
    data: QueryDict | None = None
    # False for someone who only watches, and is not shown a private preview.
    can_respond: bool = True

    @property
    def id(self) -> str:
        """It changes with the call, so that a page replaces a form that is out of date."""
        return f"ak-card-{self.call.pk}-{self.call.seq}"

    @cached_property
    def tool(self) -> Tool | None:
        """A Tool is callable, so a template would call it. Templates use the properties below."""
        return web.form_or_none(lambda: actions.tool_of(self.call))

    @property
    def has_tool(self) -> bool:
        return self.tool is not None

    @property
    def description(self) -> str:
        return self.tool.description if self.tool else ""

    @property
    def schema(self) -> Schema:
        return Schema.of(self.tool.schema if self.tool else {})

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """What would run."""
        return with_shown_defaults(self.schema, self.call.arguments, self.call.defaults)

    @cached_property
    def rows(self) -> list[Row]:
        return rows_of(self.arguments, self.schema)

    @cached_property
    def preview(self) -> dict[str, Any] | None:
        return table_of(self.call.shown_preview(can_respond=self.can_respond))

    @property
    def proposed_rows(self) -> list[Row]:
        return rows_of(self.call.proposed_arguments, self.schema)

    @cached_property
    def form(self) -> forms.BaseForm | None:
        """A question's form, or the editor of an approval's arguments."""
        options = {"auto_id": f"{self.id}-%s", "label_suffix": ""}
        if self.call.reason == ToolCall.Reason.QUESTION:
            return web.form_or_none(lambda: self._question_form(options))
        if self.call.reason == ToolCall.Reason.APPROVAL and self.tool and self.rows:
            return ArgumentsForm(self.schema, self.arguments, self.data, **options)
        return None

    def _question_form(self, options: dict[str, str]) -> forms.BaseForm:
        own = actions.question_form(self.call).prefix
        return actions.question_form(self.call, self.data, prefix=f"{ANSWER}-{own}" if own else ANSWER, **options)

    @property
    def faulty(self) -> list[str]:
        """The labels of the fields that have errors."""
        return [str(field.label) for field in self.form.visible_fields() if field.errors] if self.form else []

"""The tools that write."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from django.utils.translation import gettext_lazy as _
from pydantic import Field

from agentenkit import Preview, RunContext, tool
from agentenkit.contrib.records import deleting, saving
from agentenkit.contrib.records.access import Action
from agentenkit.contrib.records.table import Table
from agentenkit.contrib.records.values import Id

if TYPE_CHECKING:
    from agentenkit.contrib.records.toolset import Records

Ids = Annotated[list[Id], Field(min_length=1)]


class Writes:
    def __init__(self, records: "Records") -> None:
        self.records = records
        self.tools: dict[Action, Any] = {
            "add": self._tool("add", self.add_record, self.preview_add, _("Add a record")),
            "change": self._tool("change", self.change_records, self.preview_change, _("Change records")),
            "delete": self._tool("delete", self.delete_records, self.preview_delete, _("Delete records")),
        }

    def _tool(self, action: Action, function: Callable[..., Any], preview: Callable[..., Preview], label: Any) -> Any:
        def approval(ctx: RunContext, **arguments: Any) -> Any:
            return self.records.get_access(ctx, arguments["model"], action).get_approval(ctx, **arguments)

        return tool(
            function, label=label, atomic=True, approval=approval, preview=preview, timeout=self.records.timeout
        )

    def _table(self, ctx: RunContext, model: str, action: Action) -> Table:
        table = Table(self.records.get_access(ctx, model, action), ctx)
        table.check_database()
        return table

    def add_record(self, ctx: RunContext, model: str, values: dict[str, Any]) -> dict[str, Any]:
        """Add a record. It asks for any approval itself.

        Args:
            model: One of those that find_records lists.
            values: Writable fields by name. A relation takes an id, or a list of ids.
        """
        table = self._table(ctx, model, "add")
        return announced(table, saving.add(table, values))

    def preview_add(self, ctx: RunContext, model: str, values: dict[str, Any]) -> Preview:
        return saving.preview_add(self._table(ctx, model, "add"), values)

    def change_records(
        self, ctx: RunContext, model: str, ids: Ids, values: Annotated[dict[str, Any], Field(min_length=1)]
    ) -> dict[str, Any]:
        """Set the same values in all of these records, or in none if one fails. It asks for any approval itself.

        Args:
            model: One of those that find_records lists.
            ids: As find_records gave them.
            values: Only the writable fields that are to change. A relation takes an id, or its whole new list of ids.
        """
        table = self._table(ctx, model, "change")
        return announced(table, saving.change(table, table.load(ids, "change"), values))

    def preview_change(self, ctx: RunContext, model: str, ids: list[Id], values: dict[str, Any]) -> Preview:
        table = self._table(ctx, model, "change")
        return saving.preview_change(table, table.load(ids, "change"), values)

    def delete_records(self, ctx: RunContext, model: str, ids: Ids) -> dict[str, Any]:
        """Delete all of these records and what depends on them, or none if one fails. It asks for any approval itself.

        Args:
            model: One of those that find_records lists.
            ids: As find_records gave them.
        """
        table = self._table(ctx, model, "delete")
        return announced(table, deleting.delete(table, table.load(ids, "delete")))

    def preview_delete(self, ctx: RunContext, model: str, ids: list[Id]) -> Preview:
        table = self._table(ctx, model, "delete")
        return deleting.preview_delete(table, table.load(ids, "delete"))


def announced(table: Table, result: dict[str, Any]) -> dict[str, Any]:
    table.ctx.emit("records-changed", {"model": table.access.label}, durable=True)
    messages = table.access.get_messages(table.ctx)
    return result | {"messages": messages} if messages else result

"""One model as one run sees it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connection, router
from django.db.models import Exists, F, Manager, Q, QuerySet, Subquery
from django.utils.translation import gettext as _

from agentenkit import RunContext, ToolError
from agentenkit.contrib.records import values
from agentenkit.contrib.records.columns import Column, PathError, follow, same_row
from agentenkit.contrib.records.filters import Filter, condition
from agentenkit.db.querysets import annotation_source, distinct_rows

if TYPE_CHECKING:
    from agentenkit.contrib.records.access import Action, ModelAccess

MAX_WORDS = 20
KEYS_PER_QUERY = 500


class Table:
    def __init__(self, access: "ModelAccess", ctx: RunContext) -> None:
        self.access, self.ctx, self.model = access, ctx, access.model
        self.key = Column(
            name="id", label="ID", field=self.model._meta.pk, source=F("pk"), steps=(self.model._meta.pk,)
        )
        self._columns = {"id": self.key}
        self._guards: dict[str, Exists | None] = {}

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(["id", *self.access.get_fields(self.ctx)]))

    @cached_property
    def own_fields(self) -> dict[str, Any]:
        return {field.name: field for field in (*self.model._meta.fields, *self.model._meta.many_to_many)}

    @property
    def columns(self) -> list[Column]:
        return [self.column(name) for name in self.names]

    def column(self, name: str) -> Column:
        """The only way from a name that a model wrote to SQL."""
        name = "id" if name == "pk" else name
        if name not in self.names:
            raise ToolError(f"{self.access.label} has no field {name!r}. Its fields are: {', '.join(self.names)}.")
        if name not in self._columns:
            self._columns[name] = self._build(name)
        return self._columns[name]

    def _build(self, name: str) -> Column:
        where = self.access.get_field_filter(self.ctx, name)
        guards = [] if where is None else [Exists(same_row(self.model._base_manager.filter(where)))]
        try:
            steps = follow(self.model, name)
        except PathError as error:
            if not (found := annotation_source(self.access.get_queryset(self.ctx), name)):
                problem = f"{type(self.access).__name__} cannot read {name!r}. {error}"
                hint = "An annotation can be a field too, but not a window function or one of a combined queryset."
                raise ImproperlyConfigured(f"{problem}\n\tHINT: {hint}") from None
            rows, field = found
            source = Subquery(same_row(rows).values(name)[:1], output_field=field)
            return Column(name=name, label=name.replace("_", " "), field=field, source=source, guards=tuple(guards))
        for depth, step in enumerate(steps, 1):
            if step.is_relation and (guard := self._guard("__".join(each.name for each in steps[:depth]), step)):
                guards.append(guard)
        label = " ".join(str(getattr(step, "verbose_name", step.name)) for step in steps)
        return Column(name=name, label=label, field=steps[-1], source=F(name), steps=tuple(steps), guards=tuple(guards))

    def _guard(self, path: str, relation: Any) -> Exists | None:
        if path not in self._guards:
            related = self.access.get_related_queryset(self.ctx, relation)
            if related is None and (relation.one_to_many or relation.many_to_many):
                # As `ticket.comments.all()` does. A join would include rows that are marked as deleted, for example.
                manager = relation.related_model._default_manager
                related = None if type(manager).get_queryset is Manager.get_queryset else manager.all()
            self._guards[path] = None if related is None else Exists(same_row(distinct_rows(related), f"{path}__"))
        return self._guards[path]

    def search_condition(self, text: str) -> Q:
        columns = [each for each in self.columns if each.kind == "text" and not each.field.is_relation]
        if not columns:
            raise ToolError(f"{self.access.label} has no text to search. Use filters.")
        if len(words := text.split()) > MAX_WORDS:
            raise ToolError(f"Search for at most {MAX_WORDS} words.")
        found = Q()
        for word in words:
            found &= Q(*(condition(self.model, each, "icontains", word) for each in columns), _connector=Q.OR)
        return found

    def matching(self, filters: list[Filter] | None, search: str | None) -> QuerySet[Any]:
        """Each matching row once, in no order: the queryset's own order may be by a field that is not declared."""
        rows = self.access.rows(self.ctx)
        if search and search.strip():
            rows = distinct_rows(self.access.search(self.ctx, rows, search.strip()))
        for each in filters or ():
            column = self.column(each.field)
            if not self.access.can_filter(self.ctx, column.name, each.op, each.value):
                raise ToolError(f"{self.access.label} may not be filtered by {column.name} with {each.op}.")
            rows = rows.filter(condition(self.model, column, each.op, each.value, exclude=each.exclude))
        return rows.order_by()

    def is_open(self, name: str) -> bool:
        """Whether a field can be read in every row."""
        return name in self.names and self.access.get_field_filter(self.ctx, name) is None

    def is_readable(self, obj: Any, name: str) -> bool:
        """A relation counts as readable if a path through it is."""
        declared = [each for each in self.names if each.partition("__")[0] == name]
        filters = (self.access.get_field_filter(self.ctx, each) for each in declared)
        return any(where is None or self.model._base_manager.filter(where, pk=obj.pk).exists() for where in filters)

    def visible(self, objects: list[Any]) -> list[Any]:
        """Those of the instances that are among the run's rows now."""
        rows, keys = self.access.rows(self.ctx).order_by().values_list("pk", flat=True), [obj.pk for obj in objects]
        starts = range(0, len(keys), KEYS_PER_QUERY)
        found = {key for start in starts for key in rows.filter(pk__in=keys[start : start + KEYS_PER_QUERY])}
        return [obj for obj in objects if obj.pk in found]

    def load(self, ids: list[values.Id], action: "Action") -> list[Any]:
        """The instances to write to, which in a transaction are locked. Raises `ToolError` unless all may be."""
        keys = list(dict.fromkeys(values.parse(self.key, each) for each in ids))
        if len(keys) > self.access.max_rows:
            raise ToolError(f"The row limit of one call is {self.access.max_rows} records.")
        rows = self.access.rows(self.ctx).filter(pk__in=keys)
        if connection.in_atomic_block:
            # In a query of its own, since FOR UPDATE refuses outer joins. In order, so that two calls cannot deadlock.
            locked = self.model._base_manager.filter(pk__in=rows.values("pk")).order_by("pk").select_for_update()
            list(locked.values_list("pk"))
        # Read after the lock, for which another writer may have kept us waiting.
        found = {obj.pk: obj for obj in rows.defer(None)}
        if missing := [values.as_json(key) for key in keys if key not in found]:
            raise ToolError(f"There is no {self.access.label} with these ids: {values.dumps(missing)}.")
        for obj in found.values():
            if not self.access.has_permission(self.ctx, action, obj):
                raise ToolError(_("This user may not do that with %s.") % self.access.get_label(self.ctx, obj))
        return [found[key] for key in keys]

    def check_database(self) -> None:
        if router.db_for_write(self.model) != DEFAULT_DB_ALIAS:
            raise ImproperlyConfigured(f"{self.access.label} is not in the default database, so a write is not atomic.")

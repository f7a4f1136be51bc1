"""A declared field as an SQL expression, which is null wherever the run may not see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import models
from django.db.models import Case, Exists, F, Model, OuterRef, Q, QuerySet, When

# A subclass comes before its base.
KINDS: dict[type[Any], str] = {
    models.BooleanField: "boolean",
    models.IntegerField: "integer",
    models.DecimalField: "decimal",
    models.FloatField: "float",
    models.DateTimeField: "datetime",
    models.DateField: "date",
    models.TimeField: "time",
    models.DurationField: "duration",
    models.UUIDField: "uuid",
    models.GenericIPAddressField: "ip address",
    models.CharField: "text",
    models.TextField: "text",
    models.FileField: "text",
    models.CompositePrimaryKey: "composite key",
}
NUMBERS = {"integer", "decimal", "float"}
ORDERED = {*NUMBERS, "datetime", "date", "time", "duration", "text"}


class PathError(Exception):
    pass


def follow(model: type[Model], path: str) -> list[Any]:
    """The fields along a path such as "queue__name"."""
    steps: list[Any] = []
    for name in path.split("__"):
        if steps and not (model := steps[-1].related_model):
            raise PathError(f"{steps[-1].name} is no relation.")
        try:
            steps.append(model._meta.pk if name == "pk" else model._meta.get_field(name))
        except FieldDoesNotExist:
            names = ", ".join(each.name for each in model._meta.get_fields())
            raise PathError(f"{model._meta.label} has no field {name!r}. It has {names}.") from None
        if steps[-1].is_relation and not steps[-1].related_model:
            raise PathError(f"{name} is a generic foreign key. Declare the two fields that it is made of.")
    return steps


def same_row(rows: QuerySet[Any], prefix: str = "") -> QuerySet[Any]:
    """For a subquery: the one of `rows` that is the outer query's row, or is at the relation `prefix` from it."""
    return rows.filter(**{key.attname: OuterRef(prefix + key.attname) for key in rows.model._meta.pk_fields})


@dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    name: str
    label: str
    # A model's field or relation, or an annotation's output field.
    field: Any
    # The value without regard to `guards`.
    source: Any
    # The fields along its path. An annotation has none.
    steps: tuple[Any, ...] = ()
    # What must hold for the value to be visible.
    guards: tuple[Exists, ...] = ()

    @classmethod
    def of_field(cls, field: Any) -> "Column":
        return cls(name=field.name, label=str(field.verbose_name), field=field, source=F(field.name), steps=(field,))

    @cached_property
    def target(self) -> Any:
        """The field that gives the value its type."""
        field = self.field
        while field.is_relation:
            field = field.target_field if isinstance(field, models.ForeignKey) else field.related_model._meta.pk
        return field.output_field if isinstance(field, models.GeneratedField) else field

    @cached_property
    def kind(self) -> str:
        return next((kind for cls, kind in KINDS.items() if isinstance(self.target, cls)), "data")

    @cached_property
    def choices(self) -> dict[Any, str]:
        choices = () if self.field.is_relation or self.kind == "data" else self.target.flatchoices
        return {self.target.to_python(value): str(label) for value, label in choices if value is not None}

    @property
    def many(self) -> bool:
        """Whether a row has a list of these values."""
        return any(step.many_to_many or step.one_to_many for step in self.steps)

    @property
    def shared(self) -> bool:
        """Whether it is stored in a related row that several rows may point to."""
        return any(step.many_to_one for step in self.steps[:-1])

    @property
    def nullable(self) -> bool:
        return bool(self.guards) or not self.steps or any(step.null for step in self.steps)

    @property
    def comparable(self) -> bool:
        """Whether every database can sort and group by it."""
        return self.kind not in ("data", "composite key")

    @property
    def expression(self) -> Any:
        return Case(When(Q(*self.guards), then=self.source)) if self.guards else self.source

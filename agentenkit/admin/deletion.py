"""What the admin lists before it deletes a user or a subject: each thread, and nothing from inside it."""

from collections.abc import Iterator, Sequence

from django.db.models import Model

from agentenkit.actions import cascades
from agentenkit.compat.django_admin import extend_delete_confirmation
from agentenkit.db.routers import on_primary
from agentenkit.models import Thread

# SQLite limits the parameters of a query.
SUBJECTS_PER_QUERY = 200


def install() -> None:
    extend_delete_confirmation(_threads_about, _is_part_of_thread, reading=on_primary)


def _threads_about(rows: Sequence[Model]) -> Iterator[tuple[Model, Thread]]:
    if not rows or rows[0]._meta.label_lower not in cascades.connected_labels:
        return
    for start in range(0, len(rows), SUBJECTS_PER_QUERY):
        subjects = {str(row.pk): row for row in rows[start : start + SUBJECTS_PER_QUERY]}
        for thread in cascades.threads_about(type(rows[0]), subjects.values()).only("subject"):
            yield subjects[thread.subject.partition(":")[2]], thread


def _is_part_of_thread(model: type[Model], referrer: type[Model]) -> bool:
    """Rows that a host's model refers to are listed, since they may take its rows along or be protected by them."""
    relations = [each for each in referrer._meta.get_fields(include_hidden=True) if each.auto_created]
    models = [referrer, *(each.related_model for each in relations if each.related_model)]
    return model is Thread and all(each.__module__.startswith("agentenkit.") for each in models)

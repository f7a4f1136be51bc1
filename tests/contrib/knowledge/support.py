from django.db.models import Q
from django.utils import timezone

from agentenkit.background import on_primary
from agentenkit.contrib.knowledge import Knowledge
from agentenkit.contrib.knowledge.models import Index, Passage, VectorSet
from agentenkit.contrib.knowledge.updating import work
from tests.contrib.library.models import Article


class Articles(Knowledge):
    """It has no name, so it is not registered. Subclass it in a test, which forgets the subclass afterwards."""

    model = Article
    fields = ["title", "text", "file"]

    def get_queryset(self, user):
        return Article.objects.filter(Q(owner="") | Q(owner=user.username if user else ""), published=True)


def make_knowledge(name="handbook", **attributes):
    return type("Handbook", (Articles,), {"name": name, **attributes})()


def passages(*columns):
    found = Passage.objects.order_by("document", "position")
    return list(found.values_list(*columns) if columns else found.values_list("text", flat=True))


@on_primary()
def catch_up():
    """What a worker does, until it has nothing left."""
    while work():
        pass


def scan():
    """As if the time for the next scan, and for the embedder's next attempt, had come."""
    Index.objects.update(scan_at=timezone.now())
    VectorSet.objects.update(retry_at=None)
    catch_up()

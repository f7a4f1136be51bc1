from django.db.models import Q

from agentenkit.contrib.knowledge import Knowledge
from agentenkit.contrib.knowledge.models import Passage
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

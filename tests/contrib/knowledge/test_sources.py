import pytest

from tests.contrib.knowledge.support import make_knowledge, passages
from tests.contrib.library.models import Article

pytestmark = [pytest.mark.django_db, pytest.mark.once]


def test_a_passage_knows_its_section():
    Article.objects.create(title="Returns", text="Intro\n\n# Refunds\n\n## Cards\n\nFive days.\n\n```\n# code\n```")
    make_knowledge().update_index()
    assert passages("section", "text") == [("", "Intro"), ("Refunds › Cards", "Five days.\n\n```\n# code\n```")]

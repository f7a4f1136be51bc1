"""Text is embedded once, whatever fails or changes."""

import threading

import pytest
from django.db import connections

from agentenkit.contrib.knowledge import embedders
from agentenkit.contrib.knowledge.models import VectorSet
from agentenkit.contrib.knowledge.status import status_of
from agentenkit.embeddings import Embedder, EmbeddingFailed
from tests.contrib.knowledge.support import catch_up, make_knowledge, passages, scan
from tests.contrib.library.models import Article

pytestmark = pytest.mark.django_db


class Recorder:
    """An embedder that raises for a text with `refuses` in it."""

    def __init__(self, version="1"):
        self.version, self.texts, self.refuses = version, [], None

    def __call__(self, texts):
        if self.refuses is not None and any(self.refuses in text for text in texts):
            raise RuntimeError("The embedder is down.")
        self.texts += [text for text in texts if text != "Hello"]
        return [[1, len(text)] for text in texts]


def old(texts):
    return [[1, 2]] * len(texts)


new = Recorder()


@pytest.fixture(autouse=True)
def _no_pauses(configure):
    configure(RETRY_SECONDS=0.001)


def query_vector(knowledge):
    return embedders.embed_query(knowledge, VectorSet.objects.get(active=True), "four", None)


def test_only_new_text_is_embedded():
    paragraphs = [f"Paragraph {number}. " + "Some words. " * 30 + "End." for number in range(12)]
    article = Article.objects.create(text="\n\n".join(paragraphs))
    knowledge = make_knowledge(embedder=(embed := Recorder()))
    knowledge.update_index()
    assert embed.texts == passages()
    embed.texts.clear()
    Article.objects.create(text=article.text)
    Article.objects.filter(pk=article.pk).update(text=f"{'New words. ' * 30}End.\n\n{article.text}", owner="ann")
    knowledge.update_index()
    knowledge.update_index()
    assert embed.texts == ["New words. " * 30 + "End."]


def test_another_language_changes_the_keywords_and_embeds_nothing(user):
    Article.objects.create(text="Häuser")
    make_knowledge(embedder=(embed := Recorder()), language="en").update_index()
    make_knowledge(embedder=embed, language="de").update_index()
    assert embed.texts == ["Häuser"]
    assert [hit.text for hit in make_knowledge().search("Haus", user=user)] == ["Häuser"]


def test_keywords_stay_current_while_the_embedder_is_down(user):
    Article.objects.create(text="Returns")
    knowledge = make_knowledge(embedder=(embed := Recorder()))
    embed.refuses = ""
    with pytest.raises(EmbeddingFailed):
        knowledge.update_index()
    Article.objects.update(text="Refunds")
    scan()
    assert [hit.text for hit in knowledge.search("refund", user=user)] == ["Refunds"]
    assert "is down" in status_of(knowledge).errors[0]
    embed.refuses = None
    catch_up()
    assert embed.texts == []
    scan()
    status = status_of(knowledge)
    assert (embed.texts, status.unembedded, status.errors) == (["Refunds"], 0, [])


def test_a_text_that_the_embedder_will_not_take_fails_alone():
    Article.objects.bulk_create(Article(text=text) for text in "abXde")
    knowledge = make_knowledge(embedder=(embed := Recorder()))
    embed.refuses = "X"
    for _ in range(4):
        scan()
    assert (embed.texts, status_of(knowledge).failed) == (list("abde"), 1)
    embed.refuses = None
    knowledge.update_index()
    assert (embed.texts, status_of(knowledge).failed) == (list("abdeX"), 0)


@pytest.mark.parametrize("how", ["the alias's model", "the alias", "the function"])
def test_the_old_embedder_answers_until_the_new_one_has_caught_up(how, configure, monkeypatch):
    monkeypatch.setattr(new, "refuses", "")
    Article.objects.create(text="Returns")
    configure(MODELS={"one": old})
    make_knowledge(embedder=old if how == "the function" else "one").update_index()
    configure(MODELS={"one": new} if how == "the alias's model" else {"one": old, "two": new})
    knowledge = make_knowledge(embedder={"the alias's model": "one", "the alias": "two"}.get(how, new))
    catch_up()
    assert (status_of(knowledge).rebuilding, query_vector(knowledge)) == (True, [1, 2])
    new.refuses = None
    scan()
    assert (status_of(knowledge).rebuilding, query_vector(knowledge), VectorSet.objects.count()) == (False, [1, 4], 1)
    make_knowledge()
    catch_up()
    assert not VectorSet.objects.exists()


def test_the_old_models_key_is_not_stored_and_goes_only_to_its_server(configure):
    entry = {"MODEL": "openai:small", "BASE_URL": "http://127.0.0.1:9/a", "API_KEY": "secret"}
    configure(MODELS={"embed": entry | {"OPTIONS": {"extra_headers": {"X": "secret"}}}})
    knowledge = make_knowledge(embedder="embed")
    stored = VectorSet(key=Embedder("embed").identity, embedder=embedders.description_of(knowledge))
    assert "secret" not in str(stored.embedder)
    configure(MODELS={"embed": entry | {"MODEL": "openai:large"}})
    assert embedders._embedder_for(knowledge, stored).model.items() >= entry.items()
    configure(MODELS={"embed": entry | {"BASE_URL": "http://127.0.0.1:9/b"}})
    assert "API_KEY" not in embedders._embedder_for(knowledge, stored).model


@pytest.mark.django_db(transaction=True)
def test_two_workers_and_the_command_at_once_embed_each_text_once():
    texts = [f"Text {number:03}" for number in range(300)]
    Article.objects.bulk_create(Article(text=text) for text in texts)
    knowledge, barrier = make_knowledge(embedder=(embed := Recorder())), threading.Barrier(3)

    def run(work):
        barrier.wait()
        work()
        connections.close_all()

    threads = [threading.Thread(target=run, args=[work]) for work in (catch_up, catch_up, knowledge.update_index)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert passages() == embed.texts == texts

import random

import pytest

from agentenkit.contrib.knowledge.models import Keywords
from agentenkit.contrib.knowledge.search import keywords, scope
from tests.contrib.knowledge.support import make_knowledge
from tests.contrib.library.models import Article

pytestmark = pytest.mark.django_db


def indexed(*texts, **attributes):
    Article.objects.bulk_create(Article(text=text) for text in texts)
    knowledge = make_knowledge(**attributes)
    knowledge.update_index()
    return knowledge


def found(knowledge, query, **options):
    return [hit.text for hit in knowledge.search(query, user=None, **options)]


def test_a_rare_word_outweighs_common_ones():
    knowledge = indexed(*(f"order delivery order delivery {n}" for n in range(12)), "a warranty")
    assert found(knowledge, "order delivery warranty")[0] == "a warranty"
    assert len(found(knowledge, "order")) == 10
    assert found(knowledge, "order", limit=0) == found(knowledge, "giraffe") == []


def test_more_mentions_and_shorter_passages_come_first():
    texts = ["refund refund policy", "refund policy rules", "refund" + " padding" * 30]
    assert found(indexed(*reversed(texts)), "refunds") == texts


LANGUAGES = {
    "We returned the parcels.": ["returning", "PARCEL"],
    "Die Häuser werden in der Straße verkauft.": ["Haus", "strasse", "Wo ist das Haus?"],
    "Les chevaux sont dans une écurie pour la sécurité.": ["cheval", "ecuries", "securite"],
    "Las canciones que se cantan en el pueblo.": ["canción"],
    "Мы читали книги в библиотеках.": ["книга", "библиотека"],
    "如果商品有问题，可以申请退款。猫也可以。": ["退款", "怎么申请退款", "猫"],
    "東京でiPhoneケースの返品を受け付けます。犬は不可。": ["返品", "ｹｰｽ", "犬が好き", "iphone", "東京"],
    "환불은 고객센터에서 가능합니다": ["환불"],
    "สามารถคืนสินค้าได้ภายในเจ็ดวัน": ["คืนสินค้า"],
    "यह किताब अच्छी है": ["किताब"],
    "Ask IT about error_code XK-4471 or ver\u00adsions.": ["IT access", "xk-4471", "4471", "code", "version"],
}


def test_each_passage_is_stemmed_in_its_own_language():
    knowledge = indexed(*LANGUAGES, "北京的天气")
    expected = {query: [text] for text, queries in LANGUAGES.items() for query in queries}
    assert {query: found(knowledge, query) for query in expected} == expected


@pytest.mark.parametrize(("language", "text", "query"), [("de-at", "Häuser", "Haus"), ("nb", "bilene", "bil")])
def test_a_text_too_short_to_tell_is_in_the_given_language(language, text, query):
    assert found(indexed(text, language=language), query) == [text]


def test_stop_words_count_only_in_a_query_that_has_nothing_else():
    knowledge = indexed("To be or not to be", "What is the price?", "Shipping")
    assert found(knowledge, "what is the shipping") == ["Shipping"]
    assert found(knowledge, "to be or not to be") == ["To be or not to be"]


def test_a_word_that_is_a_stop_word_in_another_language_still_counts():
    knowledge = indexed("The war ended in the spring.", "Das ist nicht der Rede wert, sagt The Times.")
    assert found(knowledge, "what is the price") == []
    assert found(knowledge, "was war declared") == ["The war ended in the spring."]


def test_any_text_is_a_query():
    knowledge = indexed("needle", " ".join(f"w{n}" for n in range(200)))
    odd = [
        "",
        " ",
        "\0",
        "\ud800",
        "'",
        '"',
        "\\",
        "%s %(a)s %",
        "*",
        "a:* & !(",
        "NEAR(x y) OR AND",
        "🙂",
        "\u0301",
        "x" * 5000,
    ]
    for text in odd:
        assert found(knowledge, text) == []
        assert found(knowledge, f"{text} needle {text}") == ["needle"]
    assert len(found(knowledge, " ".join(f"w{n}" for n in range(100_000)))) == 1


def test_another_index_changes_no_score():
    knowledge = indexed("red apple", "green apple")
    before = [hit.score for hit in knowledge.search("red apple", user=None)]
    Article.objects.bulk_create(Article(text="red", title="Other") for _ in range(20))
    make_knowledge("other").update_index()
    assert [hit.score for hit in knowledge.search("red apple", user=None)] == before


def test_a_large_index_finds_what_scoring_every_passage_finds(monkeypatch):
    rng, words = random.Random(1), [f"w{n}" for n in range(300)]

    def text(length):
        return " ".join(rng.choices(words, [1 / (n + 3) for n in range(300)], k=length))

    knowledge = indexed(*(text(rng.randint(10, 30)) for _ in range(1500)), "unique")
    queries = ["unique w0", "w0", *(text(length) for length in (2, 3, 5, 8, 12, 40))]
    monkeypatch.setattr(scope, "FEW_ROWS", 1)
    monkeypatch.setattr(keywords, "SAMPLE", 300)
    monkeypatch.setattr(keywords, "CANDIDATES", 100)
    pruned = [found(knowledge, query) for query in queries]
    monkeypatch.setattr(scope, "FEW_ROWS", 2000)
    assert pruned == [found(knowledge, query) for query in queries]
    assert pruned[0][0] == "unique"


def test_few_passages_are_scored_for_a_common_word_or_a_long_query(monkeypatch):
    rare = [f"r{n}" for n in range(keywords.MAX_COMBINED)]
    texts = [f"{'order ' * (1 if n % 3 else 4)}{'late ' * (n % 2)}{'word ' * 30}" for n in range(1800)]
    knowledge = indexed(*texts, *rare)
    monkeypatch.setattr(scope, "FEW_ROWS", 1)
    monkeypatch.setattr(keywords, "CANDIDATES", 10)
    matched, matching = [], keywords._matching

    def counting(expression):
        matched.append(Keywords.objects.extra(where=[matching(expression)]).count())
        return matching(expression)

    monkeypatch.setattr(keywords, "_matching", counting)
    assert {text.count("order") for text in found(knowledge, "order")} == {4}
    assert found(knowledge, " ".join([*rare, "late order"]))[: len(rare)] == rare
    assert max(matched) < 1000


def test_a_removed_row_leaves_no_terms():
    knowledge = indexed("needle")
    assert "needl" not in Keywords.objects.get().terms
    Article.objects.all().delete()
    knowledge.update_index()
    assert not Keywords.objects.exists()

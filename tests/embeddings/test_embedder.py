import threading
from functools import partial

import pytest
from django.core.checks import run_checks

from agentenkit import Agent
from agentenkit.conf import config
from agentenkit.embeddings import Embedder, EmbeddingFailed
from agentenkit.health import probes
from agentenkit.testing import ScriptedModel, block_real_models
from tests.embeddings.conftest import error
from tests.llm.provider import KEY, Answer

pytestmark = [pytest.mark.django_db, pytest.mark.once]
embedder = Embedder("embed")


def lengths(texts, extra=1):
    return [[len(text), extra] for text in texts]


def failure_of(call, *arguments, **options):
    with pytest.raises(EmbeddingFailed) as raised:
        call(*arguments, **options)
    return raised.value


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("openai:x", [32, 32, 32, 14]),
        ("openai-chat:x", [32, 32, 32, 14]),
        ("ollama:x", [32, 32, 32, 14]),
        ("google:x", [100, 10]),
    ],
)
def test_texts_go_in_batches_and_come_back_in_order(server, model, sizes):
    server.use(model)
    texts = ["x" * size for size in range(1, 111)]
    assert embedder.embed_documents(texts) == lengths(texts)
    assert list(map(len, server.batches)) == sizes


def test_a_batch_stays_within_the_limit_on_tokens(server):
    embedder.embed_documents(["語" * 10_000] * 4)
    assert list(map(len, server.batches)) == [3, 1]


def test_queries_and_documents_are_told_apart(server):
    server.use("google:gemini-embedding-001", OPTIONS={"query_prefix": "query: ", "dimensions": 2})
    embedder.embed_query("a")
    assert ("RETRIEVAL_QUERY" in server.sent, '"outputDimensionality": 2' in server.sent) == (True, True)
    embedder.embed_documents(["a"])
    assert "RETRIEVAL_DOCUMENT" in server.sent
    assert server.batches == [["query: a"], ["a"]]
    by_kind = Embedder(lambda texts, kind: [[len(kind)]])
    assert (by_kind.embed_query("a"), by_kind.embed_documents(["a"])) == ([5], [[8]])


def test_any_text_is_embedded(server):
    too_long = error(400, "This model's maximum context length is 8192 tokens")
    server.refuse = lambda texts: too_long if max(map(len, texts)) > 20_000 else None
    vectors = embedder.embed_documents(["", "a\0\ud800", "x" * 1_000_000, "last"])
    assert (len(vectors), vectors[0][0], vectors[2][0], vectors[3][0]) == (4, 1, 16_384, 4)
    assert embedder.embed_documents([]) == []


def test_documents_are_retried_and_a_failure_keeps_what_was_paid_for(server):
    server.use(OPTIONS={"batch_size": 1})
    answers = iter([error(429, **{"Retry-After": "0"}), error(503), None, *[error(500, f"Bad {KEY}")] * 3])
    server.refuse = lambda texts: next(answers)
    failure = failure_of(embedder.embed_documents, ["a", "b", "c"])
    assert (failure.code, failure.retryable, failure.vectors) == ("unavailable", True, [[1, 1]])
    assert KEY not in str(failure)
    assert server.batches == [["a"]] * 3 + [["b"]] * 3


@pytest.mark.parametrize(("answer", "code"), [(error(503), "unavailable"), (Answer(then="silent"), "timeout")])
def test_a_query_fails_fast(server, answer, code):
    embedder.embed_query("loads the SDK")
    server.refuse = lambda texts: answer
    assert failure_of(embedder.embed_query, "a", timeout=1).code == code
    assert server.batches[1:] == [["a"]]


def test_a_function_that_hangs_does_not_hold_up_a_query():
    released = threading.Event()
    assert failure_of(Embedder(lambda texts: released.wait()).embed_query, "a", timeout=0.01).code == "timeout"
    released.set()


@pytest.mark.parametrize(
    "result", [None, [], [[1]], [[1], []], [[1], [float("nan")]], [[1], ["a"]], [[1], [1, 2]], [1, 2]]
)
def test_wrong_vectors_are_a_failure(configure, result):
    configure(RETRY_SECONDS=0.001)
    failure_of(Embedder(lambda texts: result).embed_documents, ["a", "b"])


def test_a_function_may_be_async_or_an_alias(server):
    async def embed(texts):
        return lengths(texts)

    assert Embedder(embed).embed_documents(["ab"]) == [Embedder(embed).embed_query("ab")] == [[2, 1]]
    for model in (lengths, f"python:{__name__}.lengths"):
        server.use(model)
        assert (embedder.embed_query("ab"), embedder.problem(), run_checks()) == ([2, 1], None, [])
        assert "answered" in probes.try_model("embed", config().models["embed"])


def test_the_identity_changes_only_with_the_vectors(server, monkeypatch):
    def identity(*model, **keys):
        server.use(*model, **keys)
        return embedder.identity

    same = [
        identity("openai:a"),
        identity("openai-chat:a", API_KEY="new", OPTIONS={"batch_size": 2}, PRICES={"INPUT": 1}),
    ]
    others = [
        identity("openai:b"),
        identity("openai:a", OPTIONS={"dimensions": 2}),
        identity("openai:a", BASE_URL=None),
    ]
    others += [Embedder(each).identity for each in (lengths, partial(lengths, extra=2), partial(lengths, extra=3))]
    monkeypatch.setattr(lengths, "version", 2, raising=False)
    others.append(Embedder(lengths).identity)
    assert (len(set(same)), len({*same, *others})) == (1, 8)


def test_the_doctor_finds_out_that_an_alias_embeds(server):
    server.use("openai-chat:minilm")
    assert run_checks() == []
    assert "answered" in probes.try_model("embed", config().models["embed"])
    server.refuse = lambda texts: error(401)
    with pytest.raises(probes.ProbeFailed):
        probes.try_model("embed", config().models["embed"])


@pytest.mark.parametrize("keys", [{"model": lengths}, {"model": "onnx:a/b"}, {"PRICES": {"INPUT": 1}}])
def test_an_agent_cannot_chat_with_an_embedder(server, keys):
    class Mistaken(Agent):
        name = "mistaken_embedder"
        model = "embed"

    server.use(**keys)
    assert [each.id for each in run_checks()] == ["agentenkit.E105"]


def test_a_wrong_embedder_has_a_problem(server):
    server.use("anthropic:claude-sonnet-4-6")
    assert "no embeddings" in embedder.problem()[0]
    assert "neither an alias" in Embedder("missing").problem()[0]


def test_a_test_can_block_the_provider(server):
    with pytest.raises(AssertionError), block_real_models():
        failure_of(embedder.embed_query, "a")
    assert server.received == []


@pytest.mark.parametrize("model", ["openai:text-embedding-3-small", lengths, f"python:{__name__}.lengths"])
def test_a_scripted_model_leaves_an_embedder_as_it_is(server, model):
    server.use(model)
    identity = embedder.identity
    # As with a test's own script inside a fixture's.
    with ScriptedModel(), ScriptedModel():
        assert (embedder.identity, embedder.problem()) == (identity, None)
        assert embedder.embed_documents(["tea"]) == [embedder.embed_query("mug")] == [[3, 1]]

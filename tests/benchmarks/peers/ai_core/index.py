"""django-ai-core's side of the indexing benchmark, with its default chunks and its pgvector storage."""

from tests.benchmarks.indexing_trial import embed, run

APPS = ["django.contrib.contenttypes", "django_ai_core.contrib.index", "django_ai_core.contrib.index.storage.pgvector"]


def prepare(model):
    from django_ai_core.contrib.index import ModelSource, VectorIndex
    from django_ai_core.contrib.index.embedding import EmbeddingTransformer
    from django_ai_core.contrib.index.storage.pgvector import PgVectorProvider

    class Instant(EmbeddingTransformer):
        def embed_string(self, text):
            return embed([text])[0]

        def embed_documents(self, documents, *, batch_size=100):
            vectors = embed([each.content for each in documents])
            return [each.add_embedding(vector) for each, vector in zip(documents, vectors, strict=True)]

    class Articles(VectorIndex):
        sources = [ModelSource(model=model, content_fields=["title", "text"])]
        embedding_transformer = Instant()
        storage_provider = PgVectorProvider()

    return Articles().build, Articles.storage_provider.model.objects.count


if __name__ == "__main__":
    run(APPS, prepare)

import json
import threading

import pytest
from django.conf import settings

from tests.llm.provider import KEY, Answer, Provider

JSON = {"Content-Type": "application/json"}


class EmbeddingServer(Provider):
    """Answers as OpenAI or Gemini. A text's vector is its length and 1, and each text costs ten tokens."""

    # Given the texts, it may return an answer to send instead.
    refuse = staticmethod(lambda texts: None)

    @property
    def batches(self):
        return [texts_in(each.body) for each in self.received if "mbed" in each.path]

    @property
    def answer(self):
        request = self.received[-1]
        if "mbed" not in request.path:
            return error(400, "This is no chat model.")
        texts = texts_in(request.body)
        vectors = [[float(len(text)), 1.0] for text in texts]
        data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(vectors)]
        usage = {"prompt_tokens": 10 * len(texts), "total_tokens": 10 * len(texts)}
        body = {"model": request.body.get("model"), "data": data[::-1], "usage": usage}
        if "requests" in request.body:
            body = {"embeddings": [{"values": each} for each in vectors]}
        return self.refuse(texts) or Answer(json.dumps(body).encode(), headers=JSON)

    @answer.setter
    def answer(self, value):
        pass


def texts_in(body):
    return body.get("input") or [each["content"]["parts"][0]["text"] for each in body["requests"]]


def error(status, message="No.", **headers):
    return Answer(json.dumps({"error": {"message": message}}).encode(), status, headers)


@pytest.fixture
def server(configure):
    """`server.use(...)` configures the alias "embed" again."""
    with EmbeddingServer() as server:

        def use(model="openai:text-embedding-3-small", budgets=(), **keys):
            alias = {"MODEL": model, "BASE_URL": server.url, "API_KEY": KEY, **keys}
            configure(
                MODELS=settings.AGENTENKIT["MODELS"] | {"embed": alias}, BUDGETS=list(budgets), RETRY_SECONDS=0.001
            )

        server.use = use
        use()
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()

"""Runs MiniLM, which is downloaded from Hugging Face, so only `make onnx` collects this file."""

import math

from agentenkit.embeddings import Embedder


def test_minilm_finds_by_meaning(configure):
    configure(MODELS={"embed": "onnx:Xenova/all-MiniLM-L6-v2"})
    embedder = Embedder("embed")
    texts = ["Parcels arrive within three days. " * 200, "You can get your money back for 30 days.", "", "We sell tea."]
    vectors, query = embedder.embed_documents(texts), embedder.embed_query("refund policy")
    assert min(vectors, key=lambda vector: math.dist(vector, query)) is vectors[1]
    assert (len(query), round(math.hypot(*query), 3)) == (384, 1)
    # Padding does not change a vector.
    assert math.dist(vectors[3], embedder.embed_query(texts[3])) < 0.001

"""An embedder for the tests of search, whose only notion of meaning is a few synonyms."""

import zlib

import numpy as np

SYNONYMS = {"car": "automobile", "money": "refund"}


def embed(texts):
    def vector(word):
        return np.random.default_rng(zlib.crc32(SYNONYMS.get(word, word).encode())).normal(size=64)

    return [sum(map(vector, text.lower().split()), np.zeros(64)) for text in texts]

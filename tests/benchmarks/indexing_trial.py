"""One contender's turn in `indexing.py`. The peer's environment imports it too, so it needs only Django and NumPy."""

import json
import re
import sys
import time
from pathlib import Path

import django
import numpy as np
from django.conf import settings
from django.core.management import call_command

DIMENSIONS = 384
VOCABULARY = 30_000
# About 750 characters, so that each row is one passage for both contenders.
WORDS = 100
BATCH = 500
APPS = ["django.contrib.auth", "django.contrib.contenttypes", "agentenkit", "agentenkit.contrib.knowledge"]

random = np.random.default_rng(0)


def embed(texts):
    """Lists of floats, as a provider's client returns them."""
    return random.standard_normal((len(texts), DIMENSIONS)).tolist()


def seed(model, rows):
    """Made-up words, whose frequencies follow Zipf's law."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = ["".join(random.choice(letters, length)) for length in random.integers(3, 11, VOCABULARY)]
    weights = 1 / np.arange(1, VOCABULARY + 1)
    for start in range(0, rows, BATCH):
        drawn = random.choice(VOCABULARY, (min(BATCH, rows - start), WORDS), p=weights / weights.sum())
        texts = ([words[at] for at in each] for each in drawn.tolist())
        model.objects.bulk_create(model(title=" ".join(each[:5]), text=" ".join(each[5:])) for each in texts)


def peak_megabytes():
    # `getrusage` would count the parent's memory too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def run(apps, prepare):
    """`prepare(model)` gives a function that indexes, and one that counts the stored vectors."""
    database, rows = json.loads(sys.argv[1]), int(sys.argv[2])
    settings.configure(
        INSTALLED_APPS=[*apps, "tests.contrib.library"],
        DATABASES={"default": database},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        SECRET_KEY="benchmark",
    )
    django.setup()
    call_command("migrate", verbosity=0)
    from tests.contrib.library.models import Article

    seed(Article, rows)
    index, count = prepare(Article)
    began = time.perf_counter()
    index()
    result = {"seconds": time.perf_counter() - began, "megabytes": peak_megabytes()}
    assert count() == rows, f"{count()} vectors for {rows} rows"
    print(json.dumps(result))


def prepare(article):
    from agentenkit.contrib.knowledge import Knowledge
    from agentenkit.contrib.knowledge.models import Vector

    class Articles(Knowledge):
        name = "articles"
        model = article
        fields = ["title", "text"]
        embedder = embed

        def get_queryset(self, user):
            return article.objects.all()

    return Articles().update_index, Vector.objects.count


if __name__ == "__main__":
    run(APPS, prepare)

"""What the benchmarks of search share: collections with known answers, MiniLM, and a database."""

import gzip
import json
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
import zlib
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import django
import numpy as np

from tests.support.services import Postgres

MINILM = {"MODEL": "onnx:Xenova/all-MiniLM-L6-v2", "OPTIONS": {"threads": 1}}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "agentenkit", "search")


@dataclass
class Collection:
    # A title and a text for each number.
    documents: dict[int, tuple[str, str]]
    # Each question, and the numbers of the documents that answer it.
    questions: list[tuple[str, set[int]]]


def beir(folder):
    """A folder in BEIR's layout. Any grade above 0 counts as relevant."""
    with gzip.open(folder / "corpus.jsonl.gz", "rt") as lines:
        rows = list(map(json.loads, lines))
    numbers = {row["_id"]: number for number, row in enumerate(rows, 1)}
    relevant = defaultdict(set)
    for line in (folder / "qrels.tsv").read_text().splitlines()[1:]:
        question, document, grade = line.split("\t")
        if int(grade) > 0:
            relevant[question].add(numbers[document])
    questions = map(json.loads, (folder / "queries.jsonl").read_text().splitlines())
    return Collection(
        {numbers[row["_id"]]: (row["title"], row["text"]) for row in rows},
        [(each["text"], relevant[each["_id"]]) for each in questions if relevant[each["_id"]]],
    )


def debian_faq(folder, language, *, chapters=False):
    """The headings are the questions, and are not indexed. A document is one answer, or all those of a chapter."""
    from bs4 import BeautifulSoup

    answers, questions = defaultdict(str), []
    for chapter, file in enumerate(sorted(folder.rglob(f"*.{language}.html")), 1):
        for section in BeautifulSoup(file.read_text(), "html.parser").select("div.section"):
            heading = section.select_one(".title").get_text()
            # A cross-reference quotes another question.
            for link in section.select("a.xref"):
                link.decompose()
            own = section.select(":scope > :not(.section, .titlepage)")
            if text := "\n\n".join(filter(None, (" ".join(each.get_text().split()) for each in own))):
                number = chapter if chapters else len(questions) + 1
                answers[number] += f"{text}\n\n"
                questions.append((re.sub(r"^[\d.]+\s", "", heading), {number}))
    return Collection({number: ("", text) for number, text in answers.items()}, questions)


def minilm(texts):
    """The documented local model, with its vectors kept on disk."""
    from agentenkit.conf import ModelConfig
    from agentenkit.llm import onnx

    CACHE.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(CACHE / "minilm.sqlite3")) as cache, cache:
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (text PRIMARY KEY, vector)")
        found = {text: cache.execute("SELECT vector FROM vectors WHERE text = ?", [text]).fetchone() for text in texts}
        if missing := [text for text, row in found.items() if not row]:
            for text, vector in zip(missing, onnx.load(ModelConfig.model_validate(MINILM)).embed(missing), strict=True):
                found[text] = [vector.astype(np.float32).tobytes()]
                cache.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", [text, *found[text]])
    return [np.frombuffer(found[text][0], np.float32) for text in texts]


@contextmanager
def database(kind, fill=lambda: None, *, keep="", shared_buffers=""):
    """Sets Django up on a "sqlite", "postgres" or "pgvector" database.

    With a name to `keep` it under, a copy is made after `fill`, and used until a migration changes.
    """
    from django.core.management import call_command
    from django.db import connection

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = None if kind == "sqlite" else stack.enter_context(Postgres(directory, pgvector=kind == "pgvector"))
        url, data = (server.url, server.data) if server else (f"sqlite:///{directory}/db.sqlite3", directory)
        os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", TEST_DATABASE_URL=url)
        django.setup()

        def copy(source, target):
            connection.close()
            if server:
                server.stop()
            shutil.rmtree(target, ignore_errors=True)
            # Unlike `copytree`, this keeps the files' owner.
            subprocess.run(["cp", "--archive", source, target], check=True)
            if server:
                server.start()

        files = sorted(Path("agentenkit/contrib/knowledge/migrations").glob("0*.py"))
        kept = CACHE / f"{keep}-{kind}-{zlib.crc32(b''.join(map(Path.read_bytes, files))):x}"
        if keep and kept.exists():
            copy(kept, data)
        else:
            call_command("migrate", verbosity=0)
            fill()
            if keep:
                copy(data, partial := kept.with_suffix(".partial"))
                partial.rename(kept)
        if shared_buffers:
            connection.cursor().execute(f"ALTER SYSTEM SET shared_buffers = '{shared_buffers}'")
            connection.close()
            server.restart()
        yield
        connection.close()

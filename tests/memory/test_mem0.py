"""Runs the adapter of docs/memory.md against the real package. Only the embeddings are ours."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from agentenkit import memory
from agentenkit.models import Memory
from agentenkit.testing import ScriptedModel, call, crash, resume
from tests.memory.using import recall, use
from tests.support.processes import missing
from tests.support.users import make_user

pytestmark = [pytest.mark.django_db, pytest.mark.once]

DOC = Path(__file__).parents[2] / "docs/memory.md"
MEANINGS = ["tea|coffee|beverage", "bicycle|vehicle"]


class Embeddings(BaseHTTPRequestHandler):
    """OpenAI's endpoint, with one dimension for each meaning."""

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        vectors = [[float(bool(re.search(meaning, text))) for meaning in MEANINGS] for text in texts]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        data = [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        self.wfile.write(json.dumps({"data": data}).encode())


@pytest.fixture
def companion(settings, monkeypatch, tmp_path):
    if not find_spec("mem0"):
        missing("mem0ai", "install the dev extra")
    monkeypatch.setenv("MEM0_TELEMETRY", "False")
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        local = {"api_key": "none", "openai_base_url": f"http://127.0.0.1:{server.server_port}"}
        vectors = {"path": str(tmp_path / "vectors"), "embedding_model_dims": len(MEANINGS)}
        settings.MEM0 = {
            "llm": {"provider": "openai", "config": local},
            "embedder": {"provider": "openai", "config": local},
            "vector_store": {"provider": "qdrant", "config": vectors},
            "history_db_path": ":memory:",
        }
        [example] = [block for block in DOC.read_text().split("```") if "class Mem0Store" in block]
        defined = {"__name__": "example"}
        exec(example.removeprefix("python"), defined)
        yield defined["Companion"]
        server.shutdown()
    defined["Companion"].tools.pop().store.mem0.vector_store.client.close()


def test_the_documented_adapter_finds_by_meaning_and_forgets(companion, user, django_capture_on_commit_callbacks):
    mem0 = companion.tools[0].store.mem0

    def held():
        return sorted(each["memory"] for each in mem0.get_all(filters={"user_id": str(user.pk)})["results"])

    with ScriptedModel(call("remember", text="Likes tea"), "Noted"):
        resume(crash(companion.enqueue("I like tea", user=user), at="tool_returned"))
    use(companion, user, "remember", text="Rides a bicycle")
    use(companion, user, "remember", scope="acme", text="Orders coffee at work")
    use(companion, make_user(), "remember", text="Hates coffee")
    assert held() == ["Likes tea", "Orders coffee at work", "Rides a bicycle"]
    assert recall(companion, user, "beverage") == ["Likes tea"]
    assert recall(companion, user, "beverage", "acme") == ["Orders coffee at work"]

    with django_capture_on_commit_callbacks(execute=True):
        use(companion, user, "forget", memory_id=str(Memory.objects.get(text="Likes tea").pk))
    assert held() == ["Orders coffee at work", "Rides a bicycle"]
    with django_capture_on_commit_callbacks(execute=True):
        memory.forget_all(user)
    assert held() == []

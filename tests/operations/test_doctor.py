"""The doctor and the health URL in this process. test_deployment.py tries them on real services."""

import asyncio
import io
import socket

import pytest
from django.core.management import CommandError, call_command
from django.db.migrations.recorder import MigrationRecorder

from agentenkit import Agent, tool
from agentenkit.db.clock import database_time
from agentenkit.definitions.agents import registry
from agentenkit.health import probes, views
from agentenkit.llm.types import ModelFailure
from agentenkit.models import Worker
from agentenkit.testing import FunctionModel, block_real_models

pytestmark = pytest.mark.django_db(transaction=True)


def doctor(*arguments, fails=""):
    out = io.StringIO()
    if fails:
        with pytest.raises(CommandError, match=f"Not working: {fails}.$"):
            call_command("agentenkit_doctor", *arguments, stdout=out)
    else:
        call_command("agentenkit_doctor", *arguments, stdout=out)
    return out.getvalue()


def test_a_site_with_no_broker_is_healthy_with_no_worker(rf):
    assert "model default: openai-chat:mock answered" in doctor("--timeout=60")
    assert views.health(rf.get("/")).status_code == 200


def test_models_can_be_skipped():
    with block_real_models():
        assert "model" not in doctor("--skip-models")


def test_a_missing_migration_is_found():
    recorded = MigrationRecorder.Migration.objects.filter(app="testapp")
    rows = list(recorded)
    recorded.delete()
    try:
        assert "Run: manage.py migrate" in doctor("--skip-models", fails="database")
    finally:
        MigrationRecorder.Migration.objects.bulk_create(rows)


def test_a_missing_key_is_named(configure, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        configure(MODELS={"default": {"MODEL": "anthropic:claude-sonnet-4-6", "BASE_URL": url}})
        said = doctor(fails="model default")
    assert "ANTHROPIC_API_KEY" in said
    assert "Set the provider's key" in said


def test_a_model_is_offered_a_tool_only_if_its_agents_have_any(configure):
    def without_tools(request):
        return ModelFailure("rejected", "It takes no tools.") if request.tools else "OK"

    @tool
    def probe() -> str:
        """Look."""

    class Equipped(Agent):
        name = "equipped"
        model = "working"
        tools = [probe]

    model = FunctionModel(without_tools)
    configure(MODELS={"default": FunctionModel(lambda request: "OK"), "talking": model, "working": model})
    assert "It takes no tools." in doctor(fails="model working")


def test_each_fallback_is_tried_once(configure):
    works, broke = FunctionModel(lambda request: "OK"), FunctionModel(lambda request: ModelFailure("quota", "Spent"))
    configure(MODELS={"default": {"MODEL": works, "FALLBACKS": ["spare", {"MODEL": broke}]}, "spare": works})
    said = doctor(fails="fallback of default")
    assert said.count("answered") == 2
    assert "Spent\n      Add credit" in said


def test_a_silent_model_is_given_up_on(configure):
    release = asyncio.Event()

    class Silent:
        async def complete(self, request, listener):
            await release.wait()

    configure(MODELS={"default": Silent()})
    assert "model default: No answer within 2 s." in doctor("--timeout=2", fails="model default")


def test_every_agents_queue_needs_a_living_worker(monkeypatch):
    monkeypatch.setattr(probes, "is_embedded", lambda: False)
    others = sorted({agent.queue for agent in registry.values()})

    class Yearly(Agent):
        name = "yearly"
        queue = "yearly"

    Worker.objects.create(name="general", threads=1, busy=0, queues=others, seen_at=database_time(600))
    Worker.objects.create(name="dead", threads=1, busy=0, queues=["yearly"], seen_at=database_time(-600))
    with pytest.raises(probes.ProbeFailed, match="from: yearly") as raised:
        probes.try_workers()
    assert raised.value.hint == "Run: manage.py agentenkit_worker --queues yearly"
    Worker.objects.update(seen_at=database_time(600))
    assert probes.try_workers().startswith("2 alive")
